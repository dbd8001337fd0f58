"""VTK's grids and netCDF."""

from pathlib import Path

import numpy as np
import pytest
import twinkern as tk
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.files import arrays

vtk = pytest.importorskip("vtk")
support = pytest.importorskip("vtkmodules.util.numpy_support")
pytest.importorskip("h5netcdf")

FLOW = np.random.default_rng(0).normal(size=(4, 5, 6, 3)).round(3).astype("float32")
LINES = [1 + 0.5 * np.arange(6), 2.0 * np.arange(5), 0.25 * np.arange(4)]


def save(name, kind):
    grid = getattr(vtk, f"vtk{kind}")()
    grid.SetDimensions(6, 5, 4)
    if kind == "ImageData":
        grid.SetSpacing(0.5, 2, 0.25)
        grid.SetOrigin(1, 0, 0)
    elif kind == "RectilinearGrid":
        for axis, line in zip("XYZ", LINES, strict=True):
            getattr(grid, f"Set{axis}Coordinates")(support.numpy_to_vtk(line, True))
    else:
        places = np.stack(np.meshgrid(*LINES[::-1], indexing="ij")[::-1], axis=-1).reshape(-1, 3)
        grid.SetPoints(vtk.vtkPoints())
        grid.GetPoints().SetData(support.numpy_to_vtk(places, True))
    for holder, label, values in (
        (grid.GetPointData(), "velocity", FLOW.reshape(-1, 3)),
        (grid.GetCellData(), "pressure", FLOW[1:, 1:, 1:, 0].ravel()),
    ):
        (array := support.numpy_to_vtk(values, True)).SetName(label)
        holder.AddArray(array)
    writer = vtk.vtkDataSetWriter() if name.endswith(".vtk") else getattr(vtk, f"vtkXML{kind}Writer")()
    if name == "binary.vtk":
        writer.SetFileTypeToBinary()
    writer.SetFileName(name)
    writer.SetInputData(grid)
    writer.Write()


def load(name):
    reader = vtk.vtkXMLGenericDataObjectReader()
    reader.SetFileName(name)
    reader.Update()
    grid = reader.GetOutput()
    return grid, support.vtk_to_numpy(grid.GetPointData().GetArray("data")).reshape(
        np.diff(grid.GetExtent())[::-2] + 1
    )


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.vti", "ImageData"),
        ("a.vtr", "RectilinearGrid"),
        ("a.vts", "StructuredGrid"),
        ("a.vtk", "ImageData"),
        ("a.vtk", "StructuredGrid"),
        ("binary.vtk", "RectilinearGrid"),
    ],
)
def test_a_flow_field_gives_a_map_on_its_grid(command, name, kind):
    save(name, kind)
    assert "velocity, pressure; choose one" in command("entropy", name, code=2).err
    command("entropy", f"{name}:velocity", "-o", "map.vti", "--window", 3, "--vectors")
    grid, values = load("map.vti")
    assert_array_equal(values, tk.local_entropy(tk.direction_bins(FLOW), 3))
    assert (grid.GetSpacing(), grid.GetOrigin()) == ((0.5, 2, 0.25), (1, 0, 0))
    cells = arrays.read(Path(f"{name}:pressure"))
    assert_array_equal(cells.values, FLOW[1:, 1:, 1:, 0])
    assert [axis.origin for axis in cells.axes] == [0.125, 1, 1.25]
    Path(name).write_bytes(Path(name).read_bytes()[:-150])
    assert f"cannot read {name}" in command("entropy", f"{name}:velocity", code=2).err


def test_a_curved_grid_keeps_its_points_and_its_blanks(command):
    places, valid = np.cumsum(abs(FLOW), axis=2).reshape(-1, 3), (FLOW[..., 1] > -1).ravel()
    grid = vtk.vtkStructuredGrid(
        dimensions=(6, 5, 4), points=vtk.vtkPoints(data=support.numpy_to_vtk(places))
    )
    grid.point_data["speed"], grid.point_data["vtkValidPointMask"] = FLOW[..., 0].ravel(), valid.astype("i1")
    vtk.vtkXMLStructuredGridWriter(file_name="in.vts", input_data=grid).Write()
    assert "write .vts" in command("entropy", "in.vts", "-o", "map.vti", "--window", 3, code=2).err
    command("entropy", "in.vts", "-o", "map.vts", "--window", 3)
    found, values = load("map.vts")
    assert_array_equal(support.vtk_to_numpy(found.GetPoints().GetData()), places)
    assert_array_equal(values, tk.local_entropy(FLOW[..., 0], 3, mask=valid.reshape(4, 5, 6)))


def test_a_graded_potential_goes_to_a_rectilinear_grid(command):
    problem = Path(__file__).parents[2] / "examples/coaxial_line.toml"
    assert "write .vtr" in command("poisson", problem, "-o", "u.vti", code=2).err
    for name in ("u.vtr", "u.npy"):
        command("poisson", problem, "-o", name)
    (grid, values), expected = load("u.vtr"), arrays.read(Path("u.npy"))
    assert_array_equal(values[0], expected.values)
    assert_array_equal(support.vtk_to_numpy(grid.GetXCoordinates()), expected.axes[1].labels)


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
@pytest.mark.parametrize("memory", [[], ["--max-memory", "4M"]])
def test_a_packed_climate_series_keeps_its_calendar(command, engine, memory):
    heat = 280 + np.random.default_rng(0).normal(size=(24, 60, 70)).round(2)
    heat[:, 0, 0] = np.nan
    time = (
        "time",
        30 * np.arange(24),
        {"units": "days since 2000-01-01", "calendar": "360_day", "bounds": "time_bnds"},
    )
    variables = {
        "tas": (("time", "lat", "lon"), heat, {"units": "K"}),
        "time_bnds": (("time", "two"), np.ones((24, 2))),
    }
    packing = {"tas": {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280.0, "_FillValue": -999}}
    xr.Dataset(variables, {"time": time, "lat": np.arange(60.0) ** 1.1}).to_netcdf(
        "in.nc", engine=engine, encoding=packing
    )
    command("detrend", "in.nc", "-o", "out.nc", "--type", "constant", *memory)
    command("reduce", "in.nc", "-o", "mean.nc", "--op", "mean", *memory)
    with xr.open_dataset("out.nc", decode_times=False) as found, xr.open_dataarray("mean.nc") as mean:
        assert_allclose(found["data"], heat - heat.mean(axis=0), atol=1e-9)
        assert (found["data"].units, found.time.calendar) == ("K", "360_day")
        assert_allclose(mean, heat.mean(axis=0))
        assert_array_equal(mean.lat, np.arange(60.0) ** 1.1)
    assert "it holds tas" in command("reduce", "out.nc", "-o", "in.nc", "--op", "mean", code=2).err
