"""Gadget's binary snapshots, and snapshots in several files. Each becomes one HDF5 snapshot in memory."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .requests import check_fits

_HEADER = [
    ("NumPart_ThisFile", "u4", 6),
    ("MassTable", "f8", 6),
    ("Time", "f8"),
    ("Redshift", "f8"),
    ("flags", "i4", 2),
    ("NumPart_Total", "u4", 6),
    ("cooling", "i4"),
    ("NumFilesPerSnapshot", "i4"),
    ("BoxSize", "f8"),
    ("Omega0", "f8"),
    ("OmegaLambda", "f8"),
    ("HubbleParam", "f8"),
]
# In format 1's order, with format 2's labels.
_BLOCKS = {b"POS ": "Coordinates", b"VEL ": "Velocities", b"ID  ": "ParticleIDs", b"MASS": "Masses"}
_JOINED = (*_BLOCKS.values(), "DynamicalMasses", "Softenings")
_NUMBERED = re.compile(r"(.*\.)\d+(\.[a-z]\w*)?", re.IGNORECASE)


def _in_memory() -> Any:
    import h5py

    return h5py.File(io.BytesIO(), "w")


def _from_binary(path: Path) -> Any:
    from scipy.io import FortranEOFError, FortranFile, FortranFormattingError

    with path.open("rb") as file:
        start = file.read(4)
    order: Any = next(
        (each for each in "<>" if start in (struct.pack(f"{each}I", size) for size in (8, 256))), None
    )
    if order is None:
        raise ValueError("it lacks the header of a Gadget snapshot")
    check_fits("it", 3 * path.stat().st_size)
    is_labelled, usual = start == struct.pack(f"{order}I", 8), iter([b"HEAD", *_BLOCKS])
    with FortranFile(path, "r", f"{order}u4") as file:

        def block(wanted: bytes) -> Any:
            try:
                while True:
                    label = file.read_record("u1")[:4].tobytes() if is_labelled else next(usual)
                    content = file.read_record("u1")
                    if label == wanted:
                        return content
            except (FortranEOFError, FortranFormattingError):
                raise ValueError(f"its block {wanted.decode().strip()} is missing or cut short") from None

        header = np.frombuffer(block(b"HEAD"), np.dtype(_HEADER).newbyteorder(order), 1)[0]
        snapshot = _in_memory()
        snapshot.create_group("Header").attrs.update({name: header[name] for name, *_ in _HEADER})
        for label, name in _BLOCKS.items():
            # Only types with no mass in the header are in the block of masses.
            counts = header["NumPart_ThisFile"].astype(int) * (name != "Masses" or header["MassTable"] == 0)
            if not counts.any():
                continue
            content, width = block(label), 3 if label in (b"POS ", b"VEL ") else 1
            if (size := len(content) / counts.sum() / width) not in (4, 8):
                raise ValueError(f"its {name} take {len(content)} bytes, which {counts.sum()} bodies do not")
            kind = f"{'u' if name == 'ParticleIDs' else 'f'}{size:.0f}"
            values = content.view(order + kind).astype(kind).reshape((-1, 3) if width == 3 else -1)
            for number, part in enumerate(np.split(values, np.cumsum(counts)[:-1])):
                if len(part):
                    snapshot[f"PartType{number}/{name}"] = part
    return snapshot


def parts_of(path: Path) -> list[Path]:
    """The files that may be parts of the same snapshot, as snap.0.hdf5 and snap.1.hdf5 are, in order."""
    parts: list[Path] = []
    named = _NUMBERED.fullmatch(path.name)
    while named and (part := path.with_name(f"{named[1]}{len(parts)}{named[2] or ''}")).is_file():
        parts.append(part)
    return parts


def _joined(parts: list[Any]) -> Any:
    whole = _in_memory()
    for name in parts[0]:
        if not name.startswith("PartType"):
            whole.create_group(name).attrs.update(parts[0][name].attrs)
    header = whole["Header"].attrs
    if len({float(np.ravel(part["Header"].attrs.get("Time", 0))[0]) for part in parts}) > 1:
        raise ValueError("its files are of different times")
    header["NumFilesPerSnapshot"] = 1
    header["NumPart_ThisFile"] = sum(
        np.array(part["Header"].attrs["NumPart_ThisFile"], int) for part in parts
    )
    check_fits(f"{header['NumPart_ThisFile'].sum()} bodies", 256 * header["NumPart_ThisFile"].sum())
    for group in {name for part in parts for name in part if name.startswith("PartType")}:
        for path in (f"{group}/{name}" for name in _JOINED):
            if found := [part[path] for part in parts if path in part]:
                whole[path] = np.concatenate([each[()] for each in found])
                whole[path].attrs.update(found[0].attrs)
    return whole


@contextmanager
def opened(path: Path, is_binary: bool) -> Iterator[Any]:
    """The whole snapshot that a file is, or is part of."""
    import h5py

    open_part = _from_binary if is_binary else h5py.File
    with ExitStack() as stack:
        file = stack.enter_context(open_part(path))
        header = file["Header"].attrs if "Header" in file else {}
        count = int(np.ravel(header.get("NumFilesPerSnapshot", 1))[0])
        if count <= 1 or np.any(header.get("Virtual", 0)) or is_virtual(file):
            yield file
            return
        if len(parts := parts_of(path)[:count]) < count or path not in parts:
            raise ValueError(
                f"it is one of {count} files of a snapshot, numbered from .0, and .{len(parts)} is missing"
            )
        yield stack.enter_context(_joined([stack.enter_context(open_part(part)) for part in parts]))


def is_virtual(file: Any) -> bool:
    """Whether the file only points to the several files that hold the bodies, as SWIFT's can."""
    held = [
        file[name]["Coordinates"]
        for name in file
        if name.startswith("PartType") and "Coordinates" in file[name]
    ]
    return bool(held) and all(each.is_virtual for each in held)
