"""The options that several commands share."""

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass, replace
from enum import StrEnum
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

from ..files.requests import Dialect, Raw, Request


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
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Replace an output even if it holds more than an earlier result.")
]
Verify = Annotated[bool, typer.Option("--verify", help="Run on the other device too, and compare every bit.")]
Plot = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Draw the result (.png, .jpg, .svg or .pdf).")
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary as JSON.")]

_DELIMITERS = {"comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "blank": " ", "space": " "}


@dataclass(frozen=True)
class Running:
    """What every job takes."""

    device: DeviceOption = DeviceName.auto
    threads: Threads = None
    verify: Verify = False
    plot: Plot = None
    overwrite: Overwrite = False
    as_json: Json = False


@dataclass(frozen=True)
class Pieces:
    """For arrays that may not fit in memory."""

    max_memory: Annotated[
        str | None,
        typer.Option(
            metavar="SIZE",
            help="Such as 500M or 8G; half the machine's by default. Larger files go in pieces.",
        ),
    ] = None
    scheduler: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run on a Dask cluster whose workers see the same files."),
    ] = None


@dataclass(frozen=True)
class Reading:
    """How to read inputs that do not describe themselves."""

    format: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="Of an input whose extension does not tell: csv, h5, npy, tif..."),
    ] = None
    delimiter: Annotated[
        str | None,
        typer.Option(metavar="C", help="Of a table: a character, tab, or blank for any run of blanks."),
    ] = None
    decimal: Annotated[
        str | None,
        typer.Option(metavar=".|,", help="Of a table: the decimal mark. The other marks thousands."),
    ] = None
    header: Annotated[
        bool | None,
        typer.Option(help="Of a table: whether its first row names the columns.", show_default=False),
    ] = None
    skip: Annotated[
        str | None,
        typer.Option(metavar="N[,M]", help="Of a table: lines to skip at its start, and at its end."),
    ] = None

    def request(self) -> Request:
        delimiter = _DELIMITERS.get(self.delimiter or "", self.delimiter)
        if delimiter is not None and not re.fullmatch(r"[\t !$-*,/:-@[-`{-~]", delimiter):
            raise ValueError(
                f"--delimiter is {self.delimiter!r}; give one mark such as , or ; or tab or blank"
            )
        decimal = {"point": ".", "comma": ","}.get(self.decimal or "", self.decimal)
        if decimal not in (None, ".", ","):
            raise ValueError(f"--decimal is {self.decimal!r}; give . or ,")
        skipped = numbers("--skip", self.skip or "0", int)
        if len(skipped) > 2 or min(skipped) < 0:
            raise ValueError(f"--skip is {self.skip!r}; give the lines to skip at the start, as in 3 or 3,1")
        return Request(self.format, dialect=Dialect(delimiter, decimal, self.header, *skipped))


@dataclass(frozen=True)
class ReadingArrays(Reading):
    dtype: Annotated[
        str | None, typer.Option(metavar="TYPE", help="Of raw binary: int16, float32, >i2 if big-endian...")
    ] = None
    shape: Annotated[
        str | None, typer.Option(metavar="N[,N...]", help="Of raw binary, slowest axis first; one may be -1.")
    ] = None
    offset: Annotated[
        int, typer.Option(min=0, metavar="BYTES", help="Of raw binary: the header to skip.")
    ] = 0
    record_header: Annotated[
        int,
        typer.Option(min=0, metavar="BYTES", help="Of raw binary: the header before each trace or frame."),
    ] = 0
    as_stored: Annotated[
        bool,
        typer.Option(
            "--as-stored", help="Apply no scaling, missing value or orientation that a file states."
        ),
    ] = False

    def request(self) -> Request:
        raw = None
        if self.dtype and self.shape:
            raw = Raw(
                self.dtype,
                tuple(numbers("--shape", self.shape.replace("x", ","), int)),
                self.offset,
                self.record_header,
            )
        elif self.dtype or self.shape or self.offset or self.record_header:
            raise ValueError("raw binary needs both --dtype and --shape")
        return replace(super().request(), raw=raw, as_stored=self.as_stored)


def flattened(function: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the fields of each dataclass among the parameters as options of their own."""
    parameters = inspect.signature(function, eval_str=True).parameters.values()
    groups: dict[str, Any] = {
        each.name: each.annotation for each in parameters if is_dataclass(each.annotation)
    }

    @wraps(function)
    def run(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{each.name: arguments.pop(each.name) for each in fields(group)})
        function(**arguments)

    shown = [each for each in parameters if each.name not in groups]
    shown += [each for group in groups.values() for each in inspect.signature(group).parameters.values()]
    run.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in shown])  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in shown}
    return run


def numbers(option: str, text: str, kind: type) -> list[Any]:
    """From "13" or "1,5,5"."""
    try:
        return [kind(part) for part in text.split(",")]
    except ValueError:
        raise ValueError(
            f"{option} is {text!r}; give {'whole ' * (kind is int)}numbers separated by commas"
        ) from None


def memory_size(text: str) -> int:
    parts = re.fullmatch(r"(\d+\.?\d*) ?(?:([KMGT])(i?))?B?", text, re.IGNORECASE)
    power = " KMGT".index((parts[2] or " ").upper()) if parts else 0
    size = int(float(parts[1]) * (1024 if parts[3] else 1000) ** power) if parts else 0
    if size < 4e6:
        raise ValueError(f"--max-memory is {text!r}; give 4M or more, as in 500M or 8G")
    return size
