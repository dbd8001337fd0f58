"""Random choices that are the same on every machine.

Each is a hash of the case's key and the choice's own name, so a new choice leaves the others as they were.
"""

import hashlib
import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class PinError(ValueError):
    """A choice was pinned to something that it cannot be."""


class Draw:
    def __init__(self, key: str, pins: Mapping[str, str]) -> None:
        """`pins` narrows choices by name: to options "a,b", to a number, or to a range "low:high"."""
        self._key, self._pins = key, pins
        self.names: set[str] = set()
        """Of the choices made so far that can be pinned."""

    def fraction(self, name: str) -> float:
        """Uniform in [0, 1)."""
        digest = hashlib.sha256(f"{self._key}/{name}".encode()).digest()
        return int.from_bytes(digest[:6]) / 2**48

    def choice(self, name: str, options: Iterable[T] | Mapping[T, int]) -> T:
        """A mapping gives each option a weight."""
        self.names.add(name)
        weights: Mapping[T, int] = options if isinstance(options, Mapping) else dict.fromkeys(options, 1)
        tickets = [option for option, weight in weights.items() for _ in range(weight)]
        if name in self._pins:
            tickets = [option for option in tickets if str(option) in self._pins[name].split(",")]
            if not tickets:
                raise PinError(f"{name} is {self._pins[name]}; use {', '.join(map(str, weights))}")
        return tickets[int(self.fraction(name) * len(tickets))]

    def chance(self, name: str, percent: int) -> bool:
        return self.choice(name, {False: 100 - percent, True: percent})

    def size(self, name: str, low: float, high: float) -> int:
        """Uniform in its logarithm. A pin replaces the range."""
        self.names.add(name)
        if name in self._pins:
            first, _, last = self._pins[name].partition(":")
            try:
                low, high = float(first), float(last or first)
            except ValueError:
                low = 0
            if not 1 <= low <= high < math.inf:
                raise PinError(f"{name} is {self._pins[name]}; use a number from 1 up, or LOW:HIGH")
        return round(low * math.pow(max(high, low) / low, self.fraction(name)))

    def shape(self, size: int, rank: int, least: int = 2, skew: float = math.inf) -> tuple[int, ...]:
        """Of about `size` elements, with extents of `least` or more that differ by `skew` times at most."""
        shares = [-math.log(1 - self.fraction(f"share {axis}")) for axis in range(rank)]
        free = max(math.log(size / least**rank), 0)
        uneven = min(free, math.log(skew))
        logs = [(free - uneven) / rank + uneven * share / sum(shares) for share in shares]
        return tuple(round(least * math.exp(each)) for each in logs)

    def rounded(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        """As people choose sizes: powers of two, numbers like 1,500 and 384, or whatever the data has."""
        kind = self.choice("extents", ("any", "round", "binary"))
        if kind == "any":
            return shape
        factors = (1,) if kind == "binary" else (1, 3, 5, 25, 125, 375, 625)
        nice = [factor << power for factor in factors for power in range(32)]
        return tuple(min(nice, key=lambda each: max(each / extent, extent / each)) for extent in shape)
