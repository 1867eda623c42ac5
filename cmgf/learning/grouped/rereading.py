"""EP under a grouped belief, on rows that are read again."""

from collections.abc import Iterator

import numpy as np

from cmgf.learning.grouped.factors import Grouped
from cmgf.learning.settling import LENIENCE, LENIENT_PASSES, MAX_PASSES, Rereading
from refimpl.model.arrays import NUMPY
from refimpl.model.damping import Damping

# Two rival classes each correct the whole of an error that is between them.
_CLASSES_SHARE = 0.5


class GroupedRereading(Rereading):
    """A pass's `distance` is the most that it moved any one weight, or the noise."""

    def settle(self, tolerance: float) -> bool:
        """Make passes from the prior, and say whether they came to rest."""
        for _ in self.sweeps(Grouped.of(self.state.law(), self.state.encoder.size)):
            is_late = self.passes > MAX_PASSES - LENIENT_PASSES
            if self.passes > 1 and self.distance <= tolerance * (LENIENCE if is_late else 1):
                return True
        return False

    def sweeps(self, belief: Grouped) -> Iterator[Grouped]:
        """The belief after each pass. The first finds every site against this one."""
        damping = Damping.none(NUMPY, np.ones(belief.means.size))
        most = _CLASSES_SHARE if self.state.response.blocks > 1 else 1.0
        while self.passes < MAX_PASSES:
            share, noise_before = float(damping.share), self.state.noises[0]
            self.read(belief, share)
            before, belief = belief, self.exchange.product.belief
            variances = belief.variances.ravel()
            moves = (belief.means - before.means).ravel() / np.sqrt(variances)
            shrinkages = np.log(before.variances.ravel() / variances)
            if self.passes > 1:
                damping = damping.after(NUMPY, shrinkages, moves)
            damping = damping._replace(share=np.minimum(damping.share, most))
            noise_move = abs(np.log(self.state.noises[0] / noise_before))
            self.distance = max(abs(moves).max(), abs(shrinkages).max() / 2, noise_move) / share
            yield belief

    def log_volume(self) -> float:
        """The belief's part in EP's log evidence."""
        base, law = self.exchange.rows.base, self.exchange.law
        assert isinstance(base, Grouped)
        distance = np.sum((law.inverse_sds * (base.means - law.means)) ** 2)
        prior = Grouped.of(law, self.state.encoder.size)
        return base.log_volume() - prior.log_volume() - float(distance) / 2
