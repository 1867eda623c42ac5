"""The mirror of `refimpl.tilted`. Each function takes one row."""
