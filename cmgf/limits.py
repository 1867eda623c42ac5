"""What the estimators refuse, and what they warn of."""

# A dense covariance of this many weights is 128 MiB, and retuning its prior takes seconds.
MAX_WEIGHTS = 4096
# Every remembered row holds a site of classes x classes numbers.
MAX_CLASSES = 100
# Squares of numbers past this, summed over many rows, would overflow.
MAX_MAGNITUDE = 1e140


class OrderWarning(UserWarning):
    """A stream is sorted by its label, which no single pass can make up for."""
