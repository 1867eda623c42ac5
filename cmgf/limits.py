"""What the estimators and the commands refuse, and what they warn of. See docs/limits.md."""

# A dense covariance of this many weights is 128 MiB, and retuning its prior takes seconds.
MAX_WEIGHTS = 4096
# covariance="auto" groups a column of more than FEW_LEVELS, or where that costs more accuracy, of
# more than MANY_LEVELS over the classes. It also groups the largest until there are MANY_WEIGHTS.
FEW_LEVELS, MANY_LEVELS, MANY_WEIGHTS = 64, 512, 1024
# From this many classes, or MANY_WEIGHTS in all of them, each has a covariance of its own.
MANY_CLASSES = 20
# Sparse rows are so cheap for a diagonal belief that covariance="auto" turns to it sooner.
MAX_SPARSE_WEIGHTS = 1024
# Each new column copies a dense covariance, so covariance="auto" turns diagonal past this many.
MAX_LATE_COLUMNS = 256
# A compact model names this many levels. Later ones are hashed into about HASHED_WEIGHTS weights.
# The first number is part of the file format.
MAX_NAMED_LEVELS, HASHED_WEIGHTS = 4096, 2**20
# A row costs the weights times the square of the rank, which past this is no saving.
MAX_RANK = 1024
# The summary of a compact model of an array lists this many terms, the commonest.
MAX_LISTED = 1000
# Every remembered row holds a site of classes x classes numbers.
MAX_CLASSES = 100
# Squares of numbers past this, summed over many rows, would overflow.
MAX_MAGNITUDE = 1e140

# A table in a file.
MAX_COLUMNS, MAX_ROW_CHARACTERS = 5000, 2**20


class OrderWarning(UserWarning):
    """The warning that a classifier without drift is learning rows that are sorted by label.

    One pass in that order is less exact, and only a dense model widens its intervals for it.
    Shuffle the rows, or use `fit`, `fit_batches` or `partial_fit_batches`.
    """


class ColumnWarning(UserWarning):
    """The warning that `fit` has left out a column, such as an id or a saved index.

    The estimator's `left_out_` names each such column too.
    """
