"""VTK's image, rectilinear and structured grids. Arrays are indexed [z, y, x], and then by component."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._extras import need
from . import grids
from .data import CHANNEL, NOTES, Axis, Data
from .requests import Request, choose

KINDS = {".vti": "ImageData", ".vtr": "RectilinearGrid", ".vts": "StructuredGrid"}
_HIDDEN_POINT, _HIDDEN_CELL = 2, 32
# VTK fills in with zeros what a legacy file lacks, or crashes. So another process first reads a copy with one
# more array at its end, and must find that.
_LAST_ARRAY = b"\nFIELD FieldData 1\nvtkEnd 1 0 int\n"
_FIND_LAST_ARRAY = """
import sys
from vtkmodules.vtkIOLegacy import vtkDataSetReader
reader = vtkDataSetReader()
reader.SetFileName(sys.argv[1])
reader.ReadAllFieldsOn()
reader.Update()
sys.exit(not any(reader.GetOutput().GetAttributesAsFieldData(kind).HasArray("vtkEnd") for kind in range(3)))
"""


def _vtk(module: str) -> Any:
    return need(f"vtkmodules.{module}", "vtk")


@contextmanager
def _raising() -> Iterator[None]:
    """VTK prints its errors and goes on."""
    core = _vtk("vtkCommonCore")
    core.vtkLogger.SetStderrVerbosity(core.vtkLogger.VERBOSITY_OFF)
    usual, window = core.vtkOutputWindow.GetInstance(), core.vtkStringOutputWindow()
    core.vtkOutputWindow.SetInstance(window)
    try:
        yield
    finally:
        core.vtkOutputWindow.SetInstance(usual)
    if said := window.GetOutput().strip():
        raise ValueError(said.split("\n\n")[0].splitlines()[-1].rpartition("): ")[2])


def _read_with(reader: Any, path: Path | str) -> Any:
    reader.SetFileName(str(path))
    with _raising():
        reader.Update()
    return reader.GetOutput()


def _read_legacy(path: Path) -> Any:
    reader = _vtk("vtkIOLegacy").vtkDataSetReader()
    for kind in ("Scalars", "Vectors", "Normals", "Tensors", "Fields"):
        getattr(reader, f"ReadAll{kind}On")()
    with tempfile.NamedTemporaryFile() as copy, path.open("rb") as file:
        shutil.copyfileobj(file, copy)
        copy.write(_LAST_ARRAY)
        copy.flush()
        if subprocess.run(
            [sys.executable, "-c", _FIND_LAST_ARRAY, copy.name], capture_output=True
        ).returncode:
            raise ValueError("it is damaged, or has been cut short")
    return _read_with(reader, path)


def _open(path: Path) -> Any:
    with path.open("rb") as file:
        is_legacy = file.read(5) == b"# vtk"
    grid = (
        _read_legacy(path)
        if is_legacy
        else _read_with(_vtk("vtkIOXML").vtkXMLGenericDataObjectReader(), path)
    )
    if grid is None or not any(map(grid.IsA, ("vtkImageData", "vtkRectilinearGrid", "vtkStructuredGrid"))):
        raise ValueError("it holds no image, rectilinear or structured grid; resample it to an image")
    return grid


def _arrays(grid: Any) -> dict[str, tuple[Any, bool]]:
    """By name, each with whether it is on cells."""
    found: dict[str, tuple[Any, bool]] = {}
    for arrays, on_cells in ((grid.GetPointData(), False), (grid.GetCellData(), True)):
        for array in filter(None, map(arrays.GetArray, range(arrays.GetNumberOfArrays()))):
            name = array.GetName() or "data"
            found[f"cells/{name}" if name in found else name] = array, on_cells
    return found


def _blanked(grid: Any, values: Any, on_cells: bool) -> Any:
    """With NaN where VTK marks a point or a cell as invalid or hidden."""
    to_numpy = _vtk("util.numpy_support").vtk_to_numpy
    arrays = grid.GetCellData() if on_cells else grid.GetPointData()
    blank = np.zeros(len(values), bool)
    if valid := arrays.GetAbstractArray("vtkValidPointMask"):
        blank |= to_numpy(valid) == 0
    if ghosts := arrays.GetArray("vtkGhostType"):
        blank |= to_numpy(ghosts) & (_HIDDEN_CELL if on_cells else _HIDDEN_POINT) != 0
    if blank.any():
        values = values.astype(np.result_type(values, np.float32))
        values[blank] = np.nan
    return values


def _places(grid: Any, on_cells: bool) -> Any:
    """Of a structured grid's points or the centres of its cells, as [z, y, x, coordinate]."""
    counts = np.diff(grid.GetExtent())[::-2] + 1
    places = _vtk("util.numpy_support").vtk_to_numpy(grid.GetPoints().GetData()).reshape(*counts, 3)
    for axis in np.flatnonzero(counts > 1) if on_cells else ():
        places = (np.delete(places, 0, axis) + np.delete(places, -1, axis)) / 2
    return places


def _coordinates(grid: Any, counts: list[int]) -> list[Any] | None:
    """Along x, y and z, unless the grid is curved or turned."""
    to_numpy = _vtk("util.numpy_support").vtk_to_numpy
    if grid.IsA("vtkRectilinearGrid"):
        return [to_numpy(getattr(grid, f"Get{name}Coordinates")()) for name in "XYZ"]
    if grid.IsA("vtkImageData"):
        parts = zip(grid.GetOrigin(), grid.GetSpacing(), grid.GetExtent()[::2], counts, strict=True)
        lines = [origin + step * np.arange(first, first + count) for origin, step, first, count in parts]
        return lines if grid.GetDirectionMatrix().IsIdentity() else None
    points = _places(grid, False)
    lines = [points[0, 0, :, 0], points[0, :, 0, 1], points[:, 0, 0, 2]]
    is_straight = all(
        np.allclose(points[..., axis], line.reshape(-1, *[1] * axis), 1e-6, 0)
        for axis, line in enumerate(lines)
    )
    return lines if is_straight else None


def _affine(grid: Any, on_cells: bool) -> Any:
    affine = np.reshape(grid.GetIndexToPhysicalMatrix().GetData(), (4, 4))
    affine[:, 3] = affine @ [*np.add(grid.GetExtent()[::2], on_cells / 2), 1]
    return affine.tolist()


def read(path: Path, request: Request) -> Data:
    request.check_fits(path.stat().st_size)
    grid = _open(path)
    arrays = _arrays(grid)
    main = [name for name in arrays if "vtk" not in name]
    array, on_cells = arrays[name := choose(list(arrays), request.name, path, main)]
    counts = (np.diff(grid.GetExtent())[::2] + 1).tolist()
    lines, is_image = _coordinates(grid, counts), grid.IsA("vtkImageData")
    if on_cells:
        counts = [max(count - 1, 1) for count in counts]
        lines = lines and [(line[1:] + line[:-1]) / 2 if len(line) > 1 else line for line in lines]
    values = _vtk("util.numpy_support").vtk_to_numpy(array)
    if name in main and not request.as_stored:
        values = _blanked(grid, values, on_cells)
    values = values.reshape(*counts[::-1], -1).transpose(2, 1, 0, 3)
    curved = {} if lines or is_image else {"places": _places(grid, on_cells)}
    axes = [Axis(each, "space") for each in "xyz"]
    if lines:
        axes = [axis.at(line) for axis, line in zip(axes, lines, strict=True)]
    elif is_image:
        axes = [replace(axis, spacing=step) for axis, step in zip(axes, grid.GetSpacing(), strict=True)]
    data = Data(values, (*axes, CHANNEL), affine=_affine(grid, on_cells) if is_image else None)
    notes = grid.GetFieldData().GetAbstractArray(NOTES)
    if as_written := grids.restored(data, notes.GetValue(0) if notes and name == "data" else None):
        return replace(as_written, native=as_written.native | curved)

    # A turned image keeps x first, as any with an affine does.
    is_turned = is_image and not lines
    order = [0, 1, 2] if is_turned else [2, 1, 0] if counts[2] > 1 else [1, 0]
    order += [3] * (values.shape[3] > 1)
    dropped = [axis for axis in range(4) if axis not in order]
    values = values.transpose(*order, *dropped)[(..., *[0] * len(dropped))]
    data = Data(
        values,
        tuple(data.axes[axis] for axis in order),
        affine=data.affine if is_turned else None,
        native=curved | {"upward": True},
    )
    return data.remarking(f"the array {name}", *["a curved grid, taken by its indices"] * bool(curved))


def obstacle(path: Path) -> str | None:
    grid = _open(path)
    is_ours = grid.GetFieldData().HasArray(NOTES)
    return next(
        (name for name in _arrays(grid) if name != "data"), None if is_ours else "another program's grid"
    )


def _image(axes: list[Axis], affine: list[list[float]] | None) -> Any:
    if any(axis.kind == "space" and len(axis.labels or ()) > 1 for axis in axes):
        raise ValueError("the grid is graded, which a VTK image cannot be; write .vtr")
    grid = _vtk("vtkCommonDataModel").vtkImageData()
    steps = np.array(affine)[:3, :3] if affine else np.diag([float(axis.spacing or 1) for axis in axes])
    grid.SetSpacing(*(lengths := np.linalg.norm(steps, axis=0)))
    grid.SetDirectionMatrix(*(steps / lengths).ravel())
    grid.SetOrigin(*(np.array(affine)[:3, 3] if affine else [axis.origin for axis in axes]))
    return grid


def _rectilinear(axes: list[Axis], shape: tuple[int, ...], affine: list[list[float]] | None) -> Any:
    if affine:
        raise ValueError("a rectilinear grid cannot hold the input's orientation; write .vti")
    grid = _vtk("vtkCommonDataModel").vtkRectilinearGrid()
    for name, axis, count in zip("XYZ", axes, shape, strict=False):
        line = (
            axis.labels
            if axis.kind == "space" and axis.labels
            else axis.origin + (axis.spacing or 1) * np.arange(count)
        )
        getattr(grid, f"Set{name}Coordinates")(
            _vtk("util.numpy_support").numpy_to_vtk(np.array(line, float), True)
        )
    return grid


def _structured(places: Any, shape: tuple[int, ...]) -> Any:
    if places is None or places.shape[2::-1] != shape[:3]:
        raise ValueError("this format holds results on a curved grid, which this is not; write .vti or .vtr")
    grid = _vtk("vtkCommonDataModel").vtkStructuredGrid()
    grid.SetPoints(_vtk("vtkCommonCore").vtkPoints())
    grid.GetPoints().SetData(_vtk("util.numpy_support").numpy_to_vtk(places.reshape(-1, 3), True))
    return grid


def write(file: IO[bytes], given: Data, kind: str) -> None:
    """`kind` is one of KINDS."""
    data, order = grids.x_first(given)
    values, axes, has_channels = grids.padded(data, 3, 3)
    places, is_lps = given.native.get("places"), given.native.get("lps", False)
    if kind == "StructuredGrid":
        grid = _structured(places, values.shape)
    elif places is not None:
        raise ValueError("the grid is curved, which this format cannot hold; write .vts")
    elif kind == "RectilinearGrid":
        grid = _rectilinear(axes, values.shape, given.affine)
    else:
        grid = _image(axes, grids.flipped(given.affine) if is_lps and given.affine else given.affine)
    grid.SetDimensions(*values.shape[:3])
    points = values.swapaxes(0, 2).reshape(-1, values.shape[3] if has_channels else 1)
    array = _vtk("util.numpy_support").numpy_to_vtk(np.ascontiguousarray(points))
    array.SetName("data")
    (grid.GetPointData().SetVectors if points.shape[1] == 3 else grid.GetPointData().SetScalars)(array)
    notes = _vtk("vtkCommonCore").vtkStringArray()
    notes.SetName(NOTES)
    notes.InsertNextValue(grids.notes_of(given, order, lps=is_lps))
    grid.GetFieldData().AddArray(notes)
    writer = getattr(_vtk("vtkIOXML"), f"vtkXML{kind}Writer")()
    writer.SetInputData(grid)
    writer.SetHeaderTypeToUInt64()
    writer.WriteToOutputStringOn()
    with _raising():
        writer.Write()
    file.write(writer.GetOutputString().encode())
