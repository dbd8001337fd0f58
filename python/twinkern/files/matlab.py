"""MATLAB's files. A result is the variable `data`, and its notes, if any, the text `twinkern`."""

import json
import math
from pathlib import Path
from typing import IO, Any

import numpy as np

from .attributes import plain
from .data import NOTES, Data, in_noted_shape
from .requests import Request, choose

_NOT_NUMERIC = ("char", "cell", "struct", "object", "function", "opaque", "function_handle")


def _joined(values: Any) -> Any:
    if not values.dtype.names:
        return values
    joined = values["real"].astype(np.result_type(values["real"], np.complex64))
    joined.imag = values["imag"]
    return joined


def _sparse(group: Any, request: Request) -> Any:
    """A sparse matrix is stored by compressed columns, and one of zeros has only their starts."""
    from scipy.sparse import csc_array

    shape = int(group.attrs["MATLAB_sparse"]), len(group["jc"]) - 1
    values = _joined(group["data"][()]) if "data" in group else np.zeros(0)
    rows = group["ir"][()] if "ir" in group else np.zeros(0)
    return request.sparse_or_dense(
        csc_array((values, rows.astype(np.int64), group["jc"][()].astype(np.int64)), shape)
    )


def _read_7_3(path: Path, request: Request) -> Any:
    """It is HDF5, with the axes reversed."""
    import h5py

    with h5py.File(path) as file:
        held = {
            name: item
            for name, item in file.items()
            if (isinstance(item, h5py.Dataset) or "MATLAB_sparse" in item.attrs)
            and plain(item.attrs.get("MATLAB_class")) not in _NOT_NUMERIC
            and not {"MATLAB_empty", "MATLAB_object_decode"} & set(item.attrs)
        }
        item = held[name := choose(list(held), request.name, path)]
        if isinstance(item, h5py.Group):
            return name, _sparse(item, request)
        request.check_fits(item.nbytes)
        return name, _joined(item[()].T)


def read(path: Path, request: Request) -> Data:
    """MATLAB has no vectors, so a matrix of one row or one column is read as one."""
    import scipy.io

    notes: dict[str, Any] = {}
    with path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            name, values = _read_7_3(path, request)
        else:
            listed = {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(file)}
            name = choose(
                [name for name in listed if listed[name][1] not in _NOT_NUMERIC], request.name, path
            )
            shape, kind = listed[name]
            dtype = np.dtype({"sparse": float, "logical": bool}.get(kind, kind))
            request.check_fits(0 if kind == "sparse" else math.prod(shape) * dtype.itemsize)
            loaded = scipy.io.loadmat(file, variable_names=[name, NOTES])
            values = (
                request.sparse_or_dense(loaded[name]) if hasattr(loaded[name], "toarray") else loaded[name]
            )
            # Whole numbers are stored in the smallest type that holds them, whatever their class.
            values = values.astype(dtype, copy=False) if values.dtype.kind in "iu" else values
            if name == "data" and listed.get(NOTES, ((), ""))[1] == "char":
                notes = json.loads(loaded[NOTES].item())
    if not isinstance(values, np.ndarray):
        return Data(values)
    if values.ndim == 2 and 1 in values.shape:
        values = values.ravel()
    data = Data(in_noted_shape(values, notes)).with_notes(notes)
    return data if request.name or name == "data" else data.remarking(f"the variable {name}")


def obstacle(path: Path) -> str | None:
    import scipy.io

    with path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            return "a workspace of version 7.3"
        for name, _, kind in scipy.io.whosmat(file):
            if (name, kind in _NOT_NUMERIC) not in (("data", False), (NOTES, True)):
                return str(name)
    return None


def write(file: IO[bytes], data: Data) -> None:
    import scipy.io

    values, notes = np.asarray(data.values), data.notes()
    if notes or (values.ndim == 2 and 1 in values.shape) or not values.size:
        notes["shape"] = values.shape
    variables = {"data": values.astype(np.float32) if values.dtype == np.float16 else values}
    scipy.io.savemat(file, variables | ({NOTES: json.dumps(notes)} if notes else {}), oned_as="column")
