import re
from fractions import Fraction

from hardpoint.model.errors import UsageError

_QUANTITY = re.compile(
    r"\+?([0-9]{1,30}(?:\.[0-9]{0,30})?|\.[0-9]{1,30})(?:[eE]([-+]?[0-9]{1,2})|([KMGTPE]i|[mkMGTPE]))?"
)
_SUFFIXES = {
    "m": Fraction(1, 1000),
    **{letter: Fraction(1000**power) for power, letter in enumerate("kMGTPE", 1)},
    **{f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", 1)},
}


def device_count(text: str) -> int:
    """A Kubernetes quantity, which for devices must be whole: 2, "2", 2000m, 1Ki."""
    match = _QUANTITY.fullmatch(text.strip())
    if match:
        value = Fraction(match[1]) * Fraction(10) ** int(match[2] or 0) * _SUFFIXES.get(match[3], 1)
        if value.denominator == 1:
            return int(value)
    raise UsageError(f"{text!r:.60} is not a whole number of devices, 0 or more")
