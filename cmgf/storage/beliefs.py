"""The `beliefs` of a document. The kernel trusts the shapes of its arrays, so each is checked."""

from cmgf.features.encoder import Encoder
from cmgf.kernel.layout import FIRST_EFFECT, FIRST_MEAN
from cmgf.learning.beliefs import Beliefs, DenseBeliefs
from cmgf.learning.compact import DiagonalBeliefs, LowRankBeliefs
from cmgf.learning.grouped.beliefs import GroupedBeliefs
from cmgf.learning.options import Options
from cmgf.storage.archive import Document
from cmgf.storage.checking import floats, places


def described(beliefs: Beliefs) -> Document:
    if isinstance(beliefs, DenseBeliefs):
        return {
            "means": beliefs.means,
            "roots" if beliefs.is_root else "covariances": beliefs.matrices,
        }
    if isinstance(beliefs, GroupedBeliefs):
        return {
            "means": beliefs.means,
            "matrices": beliefs.matrices,
            "table": beliefs.table,
            "elapsed": beliefs.elapsed,
        }
    if isinstance(beliefs, DiagonalBeliefs):
        joint = {"listed": beliefs.listed, "inflations": beliefs.inflations.ravel()}
        return {"table": beliefs.table, "drifted": beliefs.drifted} | joint
    assert isinstance(beliefs, LowRankBeliefs)
    return {
        "table": beliefs.table,
        "means": beliefs.means,
        "drifted": beliefs.drifted,
        "diagonals": beliefs.matrices[:, 0],
        "factors": beliefs.matrices[:, 1 : 1 + beliefs.rank],
    }


def restored(document: Document, options: Options, blocks: int, encoder: Encoder) -> Beliefs:
    members, size = options.members, encoder.size
    if encoder.groups:
        return _grouped(document, options, blocks, size, encoder.groups.size)
    weights = blocks * size
    if "table" in document and not options.rank:
        table = floats(document["table"], size, FIRST_MEAN + 2 * members * blocks)
        drifted, listed = floats(document["drifted"], members), places(document["listed"], size)
        inflations = floats(document["inflations"], blocks * len(listed)).reshape(
            blocks, len(listed)
        )
        return DiagonalBeliefs(blocks, table, drifted, False, listed, inflations).copy()
    means = floats(document["means"], members, weights)
    if "table" not in document:
        key = "roots" if "roots" in document else "covariances"
        matrices = floats(document[key], members, weights, weights)
        return DenseBeliefs(blocks, means, matrices, is_root=key == "roots")
    table, by_block = floats(document["table"], size, FIRST_MEAN), (members, blocks, size)
    diagonals = floats(document["diagonals"], members, weights).reshape(by_block)
    beliefs = LowRankBeliefs.of(table, means.reshape(by_block), diagonals, options.rank)
    factors = floats(document["factors"], members, options.rank, weights)
    beliefs.matrices[:, 1 : 1 + options.rank] = factors
    beliefs.drifted = floats(document.get("drifted", beliefs.drifted), members)
    return beliefs


def _grouped(
    document: Document, options: Options, blocks: int, size: int, levels: int
) -> GroupedBeliefs:
    members, is_coupled = options.members, options.has_static_member
    return GroupedBeliefs(
        blocks,
        floats(document["means"], members, blocks, size),
        floats(document["matrices"], members, blocks, size, size),
        floats(
            document["table"], levels, FIRST_EFFECT + blocks * (2 * members + is_coupled * size)
        ),
        levels,
        is_coupled,
        floats(document["elapsed"], 1),
    )
