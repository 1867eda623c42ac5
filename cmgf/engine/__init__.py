"""What the estimators run: the schedule of filtering, tuning and rereading, on NumPy arrays."""
