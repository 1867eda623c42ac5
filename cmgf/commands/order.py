"""Whether a table's rows are ordered by their target, which would lead a single pass astray."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Order:
    """Sums over the target, from its first value. Any distinct numbers can stand for labels."""

    count: int = 0
    first: float = 0.0
    last: float = 0.0
    total: float = 0.0
    squares: float = 0.0
    squared_steps: float = 0.0

    def add(self, y: np.ndarray) -> None:
        """Take in one or more rows."""
        self.first = self.first if self.count else float(y[0])
        y = y - self.first
        self.squared_steps += float(np.sum(np.diff(y, prepend=self.last) ** 2))
        self.count, self.last = self.count + len(y), float(y[-1])
        self.total, self.squares = self.total + float(y.sum()), self.squares + float(y @ y)

    @property
    def matters(self) -> bool:
        """Whether the squared steps are under half of what a random order would give."""
        return self.squared_steps < self.squares - self.total * (self.total / max(self.count, 1))
