"""How much a row counts for when one of its values lies far outside its column's usual range."""


def trust_at(distance: float) -> float:
    """What a row's site is multiplied by, if its furthest value is so many reaches away.

    The precision that a row gives a weight grows with the square of its value. So the trust must
    fall faster than that, or a sentinel would always count for as much as a value at the reach.
    """
    return 1.0 if distance <= 1 else (1 / distance) ** 8
