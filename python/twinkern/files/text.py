"""Bytes as text."""

from pathlib import Path
from typing import TextIO

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def open_text(path: Path) -> TextIO:
    """UTF-8, UTF-16 or Windows-1252, with any line ends. The first block that is not ASCII tells which."""
    from charset_normalizer import from_bytes

    with path.open("rb") as file:
        blocks = iter(lambda: file.read(1 << 16) + file.readline(1 << 20), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
    # In UTF-16 the line end has a second byte.
    matches = from_bytes(
        sample + bytes(len(sample) % 2), cp_isolation=_ENCODINGS, threshold=1e9, preemptive_behaviour=False
    )
    if not matches:
        raise ValueError("it is not text; give --format, or --dtype and --shape if it is raw binary")
    encoding = min((match.encoding for match in matches), key=_ENCODINGS.index)
    return path.open(encoding=encoding.replace("utf_8", "utf_8_sig"))


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()
