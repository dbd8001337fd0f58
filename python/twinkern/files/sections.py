"""The tables of a TOML file, read so that every mistake is named by its place."""

from __future__ import annotations

import difflib
import math
from collections.abc import Sequence
from typing import Any


class Section:
    """Refuses keys that are not `known`."""

    def __init__(self, place: str, entries: Any, known: Sequence[str]) -> None:
        if not isinstance(entries, dict):
            raise ValueError(f"{place} is {entries!r}; it must be a table with the keys {', '.join(known)}")
        self.place, self.entries = place, entries
        for key in entries:
            if key not in known:
                close = difflib.get_close_matches(key.lower(), known, 1)
                remedy = f"did you mean {close[0]!r}?" if close else f"the keys are {', '.join(known)}"
                raise ValueError(f"{place} has the unknown key {key!r}; {remedy}")

    def __contains__(self, key: str) -> bool:
        return key in self.entries

    def get(self, key: str, default: Any = None) -> Any:
        """Without a default the key must be there."""
        if key not in self and default is None:
            raise ValueError(f"{self.place} lacks {key!r}")
        return self.entries.get(key, default)

    def refusal(self, key: str, wanted: str) -> ValueError:
        return ValueError(f"{key} in {self.place} is {self.entries[key]!r}; it must be {wanted}")

    def one_of(self, keys: Sequence[str]) -> str:
        given = [key for key in keys if key in self]
        if len(given) != 1:
            raise ValueError(f"{self.place} needs exactly one of {', '.join(keys)}")
        return given[0]

    def typed(self, key: str, kind: type, wanted: str, default: Any = None) -> Any:
        if type(value := self.get(key, default)) is not kind:
            raise self.refusal(key, wanted)
        return value

    def number(self, key: str, default: float | None = None, positive: bool = False) -> float:
        if not _is_number(value := self.get(key, default), positive):
            raise self.refusal(key, f"a {'positive' if positive else 'finite'} number")
        return float(value)

    def numbers(self, key: str, count: int, default: Any = None, positive: bool = False) -> list[float]:
        values = self.get(key, default)
        if not isinstance(values, list) or [_is_number(each, positive) for each in values] != [True] * count:
            raise self.refusal(key, f"a list of {count} {'positive' if positive else 'finite'} numbers")
        return [float(each) for each in values]

    def pairs(self, key: str) -> list[list[float]]:
        values = self.get(key)
        if not isinstance(values, list) or not all(
            isinstance(pair, list) and [_is_number(each, False) for each in pair] == [True, True]
            for pair in values
        ):
            raise self.refusal(key, "a list of [x, y] pairs of finite numbers")
        return [[float(x), float(y)] for x, y in values]

    def word(self, key: str, choices: Sequence[str]) -> str:
        """The first choice is the default."""
        if (value := self.get(key, choices[0])) not in choices:
            raise self.refusal(key, " or ".join(map(repr, choices)))
        return str(value)

    def table(self, key: str, known: Sequence[str]) -> Section:
        return Section(f"{key} in {self.place}", self.get(key), known)

    def tables(self, key: str, known: Sequence[str]) -> list[Section]:
        listed = self.typed(key, list, f"headed [[{key}]], with double brackets", [])
        return [Section(f"[[{key}]] {number}", each, known) for number, each in enumerate(listed, 1)]


def _is_number(value: Any, positive: bool) -> bool:
    return type(value) in (int, float) and math.isfinite(value) and (value > 0 or not positive)
