"""NIfTI and Analyze volumes, whose axes are x, y, z and then time."""

import json
import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from . import grids
from .data import CHANNEL, MARKER, Axis, Data, widened
from .flat import inflated, most_inflated
from .pictures import luminance
from .requests import Request, check_holds

_MARKER = MARKER.encode()
_UNITS = {"meter": "m", "mm": "mm", "micron": "µm", "sec": "s", "msec": "ms", "usec": "µs"}


def pair(path: Path) -> dict[str, Path]:
    """The two files of a header and an image, whichever is given and in whatever case."""
    found = {each.suffix.lower(): each for each in path.parent.iterdir() if each.stem == path.stem}
    found[path.suffix.lower()] = path
    roles = {"header": ".hdr", "image": ".img", "mat": ".mat"}
    return {role: found.get(suffix, path.with_suffix(suffix)) for role, suffix in roles.items()}


def _open(path: Path, stack: ExitStack) -> tuple[Any, Path]:
    """Passes nibabel streams. Given a name, it would change the extension's case and open another file."""
    import nibabel

    is_pair = path.suffix.lower() in (".hdr", ".img")
    paths = pair(path) if is_pair else {"image": path}
    kinds: list[Any] = [nibabel.Nifti1Image, nibabel.Nifti2Image]
    kinds = [nibabel.Nifti1Pair, nibabel.Nifti2Pair, nibabel.Spm2AnalyzeImage] if is_pair else kinds
    with inflated(paths.get("header", path)) as file:
        start = file.read(540)
    for kind in kinds:
        if kind.header_class.may_contain_header(start):
            given = {
                role: str(each) if role == "mat" else stack.enter_context(inflated(each))
                for role, each in paths.items()
            }
            return kind.from_file_map(kind.make_file_map(given), mmap=False), paths["image"]
    raise ValueError("it lacks the header of a NIfTI file")


def _axes(header: Any) -> tuple[Axis, ...]:
    length, time = header.get_xyzt_units() if hasattr(header, "get_xyzt_units") else ("mm", "")
    # The header's float32 is taken for the decimal that it was meant to be.
    sizes = [float(str(size)) or None for size in header.get_zooms()]
    space = [Axis(name, "space", size, _UNITS.get(length)) for name, size in zip("xyz", sizes, strict=False)]
    series = [Axis("t", "time", size, _UNITS.get(time)) for size in sizes[3:4]]
    return *space, *series, *[CHANNEL] * (len(sizes) - 4)


def read(path: Path, request: Request) -> Data:
    with ExitStack() as stack:
        image, holder = _open(path, stack)
        stored = image.dataobj
        size = math.prod(stored.shape)
        check_holds(most_inflated(holder) - stored.offset, size * stored.dtype.itemsize)
        request.check_fits(size * (stored.dtype.itemsize if (stored.slope, stored.inter) == (1, 0) else 8))
        values = stored.get_unscaled() if request.as_stored else np.asarray(stored)
    data = Data(
        values.reshape(stored.shape),
        _axes(image.header),
        affine=image.affine.tolist(),
        native={"nifti": image.header},
    )
    if values.dtype.names:
        colours = np.stack([values[name] for name in "RGB"], axis=-1)
        data = replace(data, values=luminance(colours)).remarking("colour turned to luminance")
    for extension in getattr(image.header, "extensions", ()):
        if extension.get_code() == 6 and (content := extension.content).startswith(_MARKER):
            data = grids.restored(data, content[len(_MARKER) :].rstrip(b"\0")) or data
    return data


def obstacle(path: Path) -> str | None:
    with ExitStack() as stack:
        _open(path, stack)
    return None


def _x_first(data: Data) -> tuple[Data, list[int]]:
    """An image with named axes transposed to NIfTI's order, and the permutation that does it."""
    space, time = data.find("space"), data.find("time")
    if data.affine is not None or data.find("unknown") or len(space) not in (2, 3) or len(time) > 1:
        return data, list(range(data.values.ndim))
    data, order = grids.x_first(data)
    values, axes = data.values, list(data.axes)
    for place, is_absent in enumerate((len(space) == 2, not time), 2):
        if is_absent and len(axes) > place:
            values = np.expand_dims(values, place)
            axes.insert(place, Axis())
    return replace(data, values=values, axes=tuple(axes)), order


def write(file: IO[bytes], data: Data) -> None:
    import nibabel

    given, (data, order) = data, _x_first(data)
    if data.values.ndim > 7:
        raise ValueError(f"the result has {data.values.ndim} axes and this format holds seven; use .npy")
    if not data.values.size:
        raise ValueError("the result is empty, which a NIfTI file cannot be; use .npy")
    values, source = widened(np.atleast_1d(data.values)), data.native.get("nifti")
    sizes = [abs(axis.spacing or 1) for axis in data.all_axes] or [1]
    affine = np.diag([*[*sizes, 1, 1][:3], 1.0])
    affine[: min(len(data.axes), 3), 3] = [axis.origin for axis in data.axes[:3]]
    wide = isinstance(source, nibabel.Nifti2Header) or max(values.shape) >= 2**15
    kind: Any = nibabel.Nifti2Image if wide else nibabel.Nifti1Image
    image = kind(values, affine if data.affine is None else np.array(data.affine), dtype=values.dtype)
    if isinstance(source, nibabel.Nifti1Header):
        # Where the voxels are carries over; what their values mean does not.
        original: Any = source
        image.set_qform(*original.get_qform(coded=True))
        image.set_sform(*original.get_sform(coded=True))
        image.header["toffset"] = original["toffset"]
    image.header.set_zooms(sizes)
    names = {symbol: name for name, symbol in _UNITS.items()}
    units = [next((data.axes[axis].unit for axis in data.find(kind)), None) for kind in ("space", "time")]
    image.header.set_xyzt_units(*(names.get(unit or "") for unit in units))
    said = Data(values, _axes(image.header), affine=data.affine).notes()
    if (notes := given.notes()) != said and (notes or data.values.ndim > 3):
        content = _MARKER + json.dumps({**notes, "shape": given.values.shape, "order": order}).encode()
        image.header.extensions.append(nibabel.nifti1.Nifti1Extension(6, content))
    image.to_stream(file)
