"""Validation, for both back ends. A call is checked once, at the door, and trusted after that."""
