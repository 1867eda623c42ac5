"""Mixes the members of a bank of drift rates, as `refimpl.model.rates` has it."""

import math

from cmgf.kernel.layout import NEAR, NEAR_SHARE, NO_DENSITY, SCORE, Model, Records
from refimpl.model.rates import RETENTION


def weigh_members(model: Model, records: Records, t: int, mode: int) -> int:
    """Record each member's share of row t and, if scoring, the row's log probability."""
    scores, shares, log_z = model.near_scores, records.shares[t], records.log_z[t]
    power = 0.0 if mode & NO_DENSITY else 1.0
    best = best_after = -math.inf
    for m in range(len(scores)):
        is_near = mode & (SCORE | NEAR)
        shares[m] = scores[m] if is_near else model.far_scores[m] + NEAR_SHARE * scores[m]
        best = max(best, shares[m])
        best_after = max(best_after, scores[m] + power * log_z[m])
    total = total_after = 0.0
    for m in range(len(scores)):
        shares[m] = math.exp(shares[m] - best)
        total += shares[m]
        if mode & SCORE:
            total_after += math.exp(scores[m] + power * log_z[m] - best_after)
            scores[m] = RETENTION * scores[m] + power * records.trusts[t] * log_z[m]
    for m in range(len(scores)):
        shares[m] /= total
    if mode & SCORE:
        records.log_probabilities[t] = best_after - best + math.log(total_after / total)
    return t
