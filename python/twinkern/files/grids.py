"""What the formats share whose grids run x, y, z: that order, and the notes that undo it."""

import json
from dataclasses import replace
from typing import Any

import numpy as np

from .data import Axis, Data, widened

NOTES = "twinkern"


def x_first(data: Data) -> tuple[Data, list[int]]:
    """With space first, from x on, then time and then channels; and which of its own axes those are."""
    space = data.find("space", "unknown")
    is_named = {data.all_axes[axis].name for axis in space} <= set("xyz")
    space = sorted(space, key=lambda axis: data.all_axes[axis].name) if is_named else space[::-1]
    order = list(range(data.values.ndim)) if data.affine else space + data.find("time") + data.find("channel")
    axes = tuple(data.all_axes[axis] for axis in order)
    return replace(data, values=data.values.transpose(order), axes=axes), order


def padded(data: Data, least: int, most: int) -> tuple[Any, list[Axis], bool]:
    """Of x-first data: real values with so many axes, those axes, and whether channels follow them."""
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
    """Between DICOM's frame, LPS, whose x and y point left and back, and NIfTI's."""
    rows: list[list[float]] = (np.diag([-1, -1, 1, 1]) @ np.asarray(affine, float) + 0.0).tolist()
    return rows


def notes_of(given: Data, order: list[int], lps: bool = False) -> str:
    """The header holds the affine, which another program may change. `lps` says that it is flipped."""
    notes = {**given.notes(without=["affine"]), "shape": given.values.shape, "order": order}
    return json.dumps(notes | {"has_affine": given.affine is not None, "lps": lps})


def restored(data: Data, notes: str | bytes | None) -> Data | None:
    """X-first data as it was before it was written, unless it has since got another shape."""
    if not notes:
        return None
    said = json.loads(notes)
    shape = [said["shape"][axis] for axis in said["order"]]
    if [each for each in shape if each != 1] != [each for each in data.values.shape if each != 1]:
        return None
    values = data.values.reshape(shape).transpose(np.argsort(said["order"]))
    affine = data.affine if said.get("has_affine") else None
    if affine and said["lps"]:
        return Data(values, affine=flipped(affine), native={"lps": True}).with_notes(said)
    return Data(values, affine=affine).with_notes(said)
