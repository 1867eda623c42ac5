"""Small pieces of the commands' messages."""

_RATIOS = {"log odds": "odds ratio", "log of the mean": "rate ratio"}


def printable(text: str) -> str:
    """The text, with any character that could steer a terminal spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def counted(number: int, noun: str) -> str:
    """As in "1 row" and "1,000 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def ratio_name(predictor_name: str) -> str | None:
    """The usual name, if there is one, for the exponential of a change in this predictor."""
    return _RATIOS.get(predictor_name)


def rounded(number: float) -> str:
    """Four significant digits, or all the whole ones of a number that people write out."""
    return f"{number:,.0f}" if 1000 <= abs(number) < 1e9 else f"{number:.4g}"
