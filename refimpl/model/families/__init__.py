"""Families: the laws of y given its linear predictor, as formulas that every back end runs."""
