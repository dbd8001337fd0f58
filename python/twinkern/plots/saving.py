"""The formats of pictures. Each writer takes a function that makes the figure, or a film's frames."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from ..files.arrays import Writer
from . import figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Matplotlib puts its name near the start of a PNG or SVG file, and these bytes in a PDF's second line.
_MARKS = b"Matplotlib", b"%PDF-1.4\n%\xac\xdc \xab\xba"


def _obstacle(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(2048)
    is_one_page = not start.startswith(b"%PDF") or b"/Count 1 " in path.read_bytes()
    return None if is_one_page and any(mark in start for mark in _MARKS) else "something other than a plot"


def drawn(draw: Callable[[Axes], None]) -> Figure:
    draw((picture := figure()).subplots())
    return picture


def _write(file: IO[bytes], make: Callable[[], Figure], format: str) -> None:
    options: dict[str, Any] = {"pil_kwargs": {"comment": _MARKS[0]}} if format == "jpg" else {}
    make().savefig(file, format=format, **options)


def _write_film(file: IO[bytes], make: Callable[[], list[Any]]) -> None:
    from PIL import Image

    first, *rest = map(Image.fromarray, make())
    first.save(file, "GIF", save_all=True, append_images=rest, duration=80, loop=0, comment=_MARKS[0])


WRITERS = {
    f".{name}": Writer(_obstacle, partial(_write, format=name)) for name in ("png", "jpg", "svg", "pdf")
}
FILM_WRITERS = WRITERS | {".gif": Writer(_obstacle, _write_film)}
