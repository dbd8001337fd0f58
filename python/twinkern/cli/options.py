"""The options that several commands share."""

import re
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ..files.data import Raw


class DeviceName(StrEnum):
    auto = "auto"
    cpu = "cpu"
    gpu = "gpu"


Input = Annotated[Path, typer.Argument(metavar="IN", show_default=False)]
Output = Annotated[
    Path,
    typer.Option("-o", "--output", metavar="OUT", help="The file to write; its extension sets the format."),
]
OptionalOutput = Annotated[
    Path | None,
    typer.Option(
        "-o", "--output", metavar="OUT", help="The file to write; without it the result is printed."
    ),
]
DeviceOption = Annotated[DeviceName, typer.Option(help="auto takes whichever is faster.")]
Threads = Annotated[int | None, typer.Option(min=1, metavar="N", help="CPU threads; all cores by default.")]
Verify = Annotated[bool, typer.Option("--verify", help="Run on the other device too, and compare every bit.")]
Plot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw the result (.png, .jpg, .svg or .pdf).")
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]
RawType = Annotated[
    str | None,
    typer.Option("--dtype", metavar="TYPE", help="Of raw binary: int16, float32, >i2 if big-endian..."),
]
RawShape = Annotated[
    str | None,
    typer.Option("--shape", metavar="N[,N...]", help="Of raw binary, slowest axis first; one may be -1."),
]
RawOffset = Annotated[
    int, typer.Option("--offset", min=0, metavar="BYTES", help="Of raw binary: the header to skip.")
]
MaxMemory = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE", help="Such as 500M or 8G; half the machine's by default. Larger files go in pieces."
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on a Dask cluster whose workers see the same files."),
]


def numbers(option: str, text: str, kind: type) -> list[Any]:
    """From "13" or "1,5,5"."""
    try:
        return [kind(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(
            f"{option} is {text!r}; give {'whole ' * (kind is int)}numbers separated by commas"
        ) from None


def raw_layout(dtype: str | None, shape: str | None, offset: int) -> Raw | None:
    if dtype and shape:
        return Raw(dtype, tuple(numbers("--shape", shape.replace("x", ","), int)), offset)
    if dtype or shape or offset:
        raise ValueError("raw binary needs both --dtype and --shape")
    return None


def memory_size(text: str) -> int:
    parts = re.fullmatch(r"(\d+\.?\d*) ?(?:([KMGT])(i?))?B?", text, re.IGNORECASE)
    power = " KMGT".index((parts[2] or " ").upper()) if parts else 0
    size = int(float(parts[1]) * (1024 if parts[3] else 1000) ** power) if parts else 0
    if size < 4e6:
        raise ValueError(f"--max-memory is {text!r}; give 4M or more, as in 500M or 8G")
    return size
