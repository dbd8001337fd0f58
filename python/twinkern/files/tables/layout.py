"""How a table is written, as far as is needed to split its lines into cells."""

import csv
import re
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from .syntax import BLANK, is_word

csv.field_size_limit(2**31 - 1)


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    delimiter: str
    width: int = 0
    numeric: tuple[int, ...] = ()
    """Columns count from 0."""
    empty: tuple[int, ...] = ()
    """Those with no name and nothing in them, with which spreadsheets pad a table."""
    indices: tuple[int, ...] = ()
    """The numeric ones that only tell the time or number the rows."""
    labelled: tuple[bool, bool] = (False, False)
    """Whether rows begin and end with a label that has blanks in it, though blanks are the delimiter."""
    names: list[str] | None = None
    units: list[str] | None = None
    commented: bool = False
    """Whether the names come from a comment, which may only happen to have a word for each column."""
    titled: bool = False
    first_line: int = 1

    def split(self, text: str, first_line: int = 1) -> list[Row]:
        """Slowly, but with line numbers. `text` has no comments."""
        lines = text.split("\n")
        if self.delimiter == BLANK:
            return [Row(at, self._words(line)) for at, line in enumerate(lines, first_line) if line.strip()]
        reader = csv.reader((line + "\n" for line in lines), delimiter=self.delimiter, skipinitialspace=True)
        rows, done = [], 0
        for cells in reader:
            if lines[done].strip(" "):
                rows.append(Row(first_line + done, [cell.strip() for cell in cells]))
            done = reader.line_num
        return rows

    def _words(self, line: str) -> list[str]:
        words = [
            word.strip('"') for word in re.findall(r'"[^"]*"|\S+(?:\s+[(\[][^\d)\]][^)\]]*[)\]])?', line)
        ]
        before, after = self.labelled
        start = len(list(takewhile(is_word, words))) if before else 0
        end = start + self.width - before - after
        if not (before or after) or end > len(words) or not all(map(is_word, words[end : end + 1])):
            return words
        if all(map(is_word, words)) or (words[end:] and not after):
            return words
        return [" ".join(words[:start])] * before + words[start:end] + [" ".join(words[end:])] * after
