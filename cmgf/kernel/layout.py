"""What the kernel reads and writes.

A model has one or more members, each a belief with its own rate of drift. A belief has `blocks`
sets of weights: one, or one for each class of a softmax. Within a block, each weight has a place.
"""

from dataclasses import dataclass
from typing import Final

from cmgf.arrays import Array3, Array4, Indices, Matrix, Vector
from cmgf.kernel.structs import Struct

# What the loop does with each row besides projecting it. A mode is a sum of these.
ABSORB: Final = 1  # update the beliefs
SCORE: Final = 2  # record the row's log probability, and update the members' scores
WATCH: Final = 4  # stop at a row that is past a limit of the `Encoding`
NO_DENSITY: Final = 8  # while scoring, count every log probability as 0
NEAR: Final = 16  # mix the members for a row whose y will be the next that is learnt
# Otherwise the members are mixed by their far scores, plus this share of their near ones, which
# are the first to show a sudden change.
NEAR_SHARE: Final = 0.1

# Why the loop stopped before its last row.
UNUSUAL: Final = 1  # the row is past a limit, has no term, or holds a value that is not allowed
IMPRECISE: Final = 2  # a covariance would lose half its digits, and has to become a square root
BREAKDOWN: Final = 3  # the row has no finite log probability

# What stands in for a place.
UNSEEN: Final = -1  # a term that the model lacks
CATEGORY: Final = -2  # a column whose cells are the places of their levels
GROUPED: Final = -3  # a column whose cells are rows of a grouped belief's table

# The columns of a compact belief's table. A mean and a variance follow for each member and block.
MAGNITUDE: Final = 0
COUNT: Final = 1
FIRST_MEAN: Final = 2
# Those of a grouped belief's table. For each block there follow a mean and a variance for each
# member, and then the first member's couplings if it stays still.
FREQUENCY: Final = 0  # the total weight of the level's rows
FIRST_SEEN: Final = 1  # the time of its first row, or NaN
LAST_SEEN: Final = 2
SHARED: Final = 3  # the variance that it shares with its partners, which their sum does not have
FIRST_EFFECT: Final = 4


@dataclass(eq=False)
class Cells(Struct):
    """Rows of coded cells: `width` a row if `starts` is empty, and otherwise compressed."""

    width: int
    values: Vector
    columns: Indices
    starts: Indices


@dataclass(eq=False)
class Encoding(Struct):
    """How cells become inputs. An input is (value - centre) * inverse."""

    has_intercept: int
    size: int  # the places in a block
    number_places: Indices  # by column; empty for an array, whose columns follow the intercept
    missing_places: Indices  # from `first_late` on, the place that a present number also has
    first_late: int  # from this column on, a missing cell adds nothing
    late_origins: Vector  # by late column, what a compact belief takes from its numbers
    grouped: Indices  # the columns that are GROUPED
    unseen: Vector  # by column, a new level's variance over that of any other new weight
    centred: Indices  # the places of `centres`, for a compact belief; a dense one has them all
    centres: Vector
    inverses: Vector
    origins: Vector  # from which a value's distance is taken
    inverse_reaches: Vector  # a value is wild if its distance times this is over 1
    sentinels: Vector  # by place, for a dense belief: a wild value whose input is 0
    limits: Vector  # by place, for a dense belief: WATCH stops at a greater distance
    divides: int  # whether a compact belief's values are divided by their magnitudes
    counts: int  # whether absorbed values count toward those magnitudes


@dataclass(eq=False)
class Design(Struct):
    """A dense belief's inputs for some rows."""

    inputs: Matrix  # (rows, places)
    trusts: Vector  # as in `Records`


@dataclass(eq=False)
class SparseDesign(Struct):
    """A compact belief's inputs for some rows, compressed, given its `table`."""

    table: Matrix
    inputs: Cells  # whose columns are places
    trusts: Vector


@dataclass(eq=False)
class Sorting(Struct):
    """Numeric cells, and each column's least and greatest distinct values, which they may join."""

    cells: Matrix  # (rows, any columns)
    columns: Indices  # those to read
    weights: Matrix  # (rows, 1), or one for each cell
    extremes: Array3  # (2, columns, room): the values in rising order, and the weight of each
    lengths: Indices  # how much of its room each column has used
    between: Matrix  # (4, columns), of all other values: an origin, and their moments about it


@dataclass(eq=False)
class Beliefs(Struct):
    """Every member's belief. Each form uses some of the arrays, and leaves the others empty."""

    means: Matrix  # (members, weights)
    matrices: Array3  # covariances or their roots; for a low rank, the diagonal and the factor
    table: Matrix  # (places, ...), so that all that a sparse entry needs is in one cache line
    # For a compact belief, each member's variance to add to every one in the table. For a grouped
    # belief, the time since its first row.
    drifted: Vector


@dataclass(eq=False)
class Model(Struct):
    """The members' beliefs, and how fast their weights move. Every rate is per unit of time."""

    encoding: Encoding
    beliefs: Beliefs
    drift: Array3  # by member, the covariance that a dense block gains; one row is a diagonal
    drift_root: Array3  # G, with G G' = drift, if the beliefs are square roots
    rates: Vector  # by member, the variance that every weight of a compact belief gains
    intercept_rates: Vector  # and what its intercept gains besides
    level_rates: Matrix  # (members, grouped columns), the variance that a level gains
    is_coupled: int  # whether a grouped belief's first member has couplings and square roots
    unseen_variances: Vector  # by member, of a weight that the model lacks
    far_scores: Vector
    near_scores: Vector
    wild_allowance: Indices  # how many more wild rows may be absorbed before WATCH stops at one
    weigh_members: int  # the address of that loop, for a bank
    joint_gains: int  # and of this one, for a softmax


@dataclass(eq=False)
class Records(Struct):
    """Each row's y and options, and what the kernel makes of it. k is the number of blocks."""

    y: Vector
    offsets: Vector
    weights: Vector
    trials: Vector
    gaps: Vector  # the time since the row before or, unless absorbing, since the last one learnt
    noises: Vector  # by member: a Normal's variance, or a negative binomial's dispersion
    means: Array3  # of the predictors, (rows, members, k)
    variances: Array4  # (rows, members, k, k), or (rows, members, k, 1) for independent classes
    shifts: Array3  # of the sites
    precisions: Array4
    trusts: Vector  # what the row's site was multiplied by: under 1 if the row is wild
    log_z: Matrix  # (rows, members)
    shares: Matrix  # each member's part in the row's prediction
    log_probabilities: Vector
    expected: Matrix  # E[y], (rows, k)
    points: Matrix  # (points, k), over which to average a softmax of many classes
    scratch: Array3  # for a softmax


@dataclass(eq=False)
class Workspace(Struct):
    """Room for the loop's intermediate results. Nothing in it outlives a call."""

    blocks: int
    members: int
    status: Indices  # why the loop stopped
    length: Indices  # how many inputs are listed for a compact belief's row
    places: Indices
    inputs: Vector
    magnitudes: Vector  # what each was divided by, or 0 for a centred column that the row lacks
    growths: Vector  # the factor by which each of those is to follow its value
    design: Matrix  # a dense belief's inputs for a block of rows
    unseen: Vector  # the variance of each row's terms that the model lacks, in new weights
    trusts: Vector
    ages: Vector  # the time from the start of the block to each row
    drifted: Vector  # drift times the row's inputs
    cross: Array3  # Cov[predictor, weights], (members, block's rows * k, weights)
    whitened: Array3  # the inputs times a square root
    left: Array3  # the block takes left' right off a covariance or its root
    right: Array3
    slopes: Matrix  # (2, k); the first is alpha
    gains: Array3  # (5, k, k); the first two are the gains of a covariance and of its root
    grams: Array3  # small matrices of a low rank
    stack: Matrix  # what is factorised, and LAPACK's own room
    lapack: Matrix


@dataclass(eq=False)
class Reader(Struct):
    """How to read a dict into `cells`. Apart from the cursor, these are objects' addresses."""

    cells: Cells  # of one row
    keys: Indices  # by column
    columns: int  # a dict of each key's column
    levels: Indices  # by column, a dict of each level's place, or 0
    key_types: Indices
    text_types: Indices
    number_types: Indices
    float_type: int
    int_type: int
    none: int
    cursor: Indices  # room for the position in the dict, a key, a cell and a flag of overflow


@dataclass(eq=False)
class Events(Struct):
    """All that one event needs. Those that were learnt wait here for the learner's bookkeeping."""

    filter_rows: int  # the addresses of compiled loops
    match_rows: int
    expect_rows: int
    reader: Reader
    model: Model
    workspace: Workspace
    usual: float  # what a doubtful predictor is restrained toward, or NaN
    horizon: Indices  # NEAR or 0, for the next prediction
    foreseen: Records  # of the one event that is being predicted
    cells: Cells  # of the events that were learnt
    records: Records
    times: Vector
    count: Indices  # how many those are
    room: int  # and how many they may be
