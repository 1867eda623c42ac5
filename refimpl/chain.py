"""The backward pass: the posterior over whole paths, as a Markov chain that runs back in time."""

from typing import NamedTuple

import numpy as np

from refimpl.gaussian import Gaussian, Linearisation
from refimpl.linalg import cholesky, symmetrised, whitener
from refimpl.model.arrays import NUMPY, Array, as_matrix


class Chain(NamedTuple):
    """The last state, and a link for each earlier row: its state given the next one."""

    last: Gaussian
    links: list[Linearisation]

    def marginals(self) -> list[Gaussian]:
        """The smoothed belief at each row. This is the Rauch-Tung-Striebel recursion."""
        path = [self.last]
        for link in reversed(self.links):
            path.append(path[-1].drift(link))
        return path[::-1]

    def sample(self, random: np.random.Generator, count: int) -> Array:
        """Whole paths, (count, rows, d)."""
        states = [self.last.sample(random, count)]
        for slope, offset, noise in reversed(self.links):
            scatter = Gaussian(offset, noise).sample(random, count)
            states.append(states[-1] @ slope.T + scatter)
        return np.stack(states[::-1], axis=1)


def reverse(filtered: Gaussian, transition: Linearisation) -> Linearisation:
    """The state given the next one: condition on the transition as if it were an observation.

    G = P A' (A P A' + Q)^-1,  z = m + G (next z - A m - b) + N(0, (I - G A) P (I - G A)' + G Q G')
    """
    slope, noise = transition.slope, as_matrix(NUMPY, transition.noise)
    identity = np.eye(len(noise))
    predicted = filtered.drift(transition)
    whiten = whitener(cholesky(predicted.covariance))
    if np.ndim(slope) == 0 and slope == 1:
        # P (P + Q)^-1 = I - Q (P + Q)^-1, which is exact for a weight that does not drift.
        gain = identity - (whiten @ noise).T @ whiten
    else:
        gain = (whiten @ np.dot(slope, filtered.covariance)).T @ whiten
    rest = identity - np.dot(gain, slope)
    covariance = rest @ filtered.covariance @ rest.T + gain @ noise @ gain.T
    return Linearisation(gain, filtered.mean - gain @ predicted.mean, symmetrised(covariance))
