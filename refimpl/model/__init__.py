"""Definitions that `refimpl`, `accel` and the estimators share. No filter lives here.

Each exists once: the families' formulas, quadrature tables, validation, results and bookkeeping.
"""
