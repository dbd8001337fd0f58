"""For formats whose axes run x, y, z: transposing into that order, and the notes that restore it."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from .data import Axis, Data, squeezed, widened


def x_first(data: Data) -> tuple[Data, list[int]]:
    """The data transposed to x, y, z, time, channels, and the permutation that does it."""
    space = data.find("space", "unknown")
    is_named = {data.all_axes[axis].name for axis in space} <= set("xyz")
    space = sorted(space, key=lambda axis: data.all_axes[axis].name) if is_named else space[::-1]
    order = list(range(data.values.ndim)) if data.affine else space + data.find("time") + data.find("channel")
    axes = tuple(data.all_axes[axis] for axis in order)
    return replace(data, values=data.values.transpose(order), axes=axes), order


def padded(data: Data, least: int, most: int) -> tuple[Any, list[Axis], bool]:
    """X-first values padded to `least` axes, those axes, and whether an axis of channels follows."""
    values, axes = data.values, list(data.axes)
    has_channels = len(axes) > 1 and axes[-1].kind == "channel"
    rank = len(axes) - has_channels
    if rank > most or values.dtype.kind == "c" or not values.size:
        raise ValueError(
            f"this format holds real numbers on up to {most} axes and one of channels, none empty; use .npy"
        )
    values = np.expand_dims(widened(values), tuple(range(rank, least)))
    return values, axes[:rank] + [Axis()] * (least - rank), has_channels


def flipped(affine: Any) -> list[list[float]]:
    """Converts an affine between DICOM's LPS frame and NIfTI's RAS, in either direction."""
    rows: list[list[float]] = (np.diag([-1, -1, 1, 1]) @ np.asarray(affine, float) + 0.0).tolist()
    return rows


def notes_of(given: Data, order: list[int], lps: bool = False) -> str:
    """Without the affine, which is in the header, where others may edit it. `lps` names its frame."""
    notes = {**given.notes(without=["affine"]), "shape": given.values.shape, "order": order}
    return json.dumps(notes | {"has_affine": given.affine is not None, "lps": lps})


def restored(data: Data, notes: str | bytes | None) -> Data | None:
    """X-first data as it was before it was written, unless it has since got another shape."""
    if not notes:
        return None
    said = json.loads(notes)
    shape = [said["shape"][axis] for axis in said["order"]]
    if squeezed(shape) != squeezed(data.values.shape):
        return None
    values = data.values.reshape(shape).transpose(np.argsort(said["order"]))
    affine = data.affine if said.get("has_affine") else None
    if affine and said["lps"]:
        return Data(values, affine=flipped(affine), native={"lps": True}).with_notes(said)
    return Data(values, affine=affine).with_notes(said)
