"""Variables of netCDF-3 and netCDF-4 files, by xarray."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np

from .._extras import need
from .._stored import Stored
from . import attributes
from .data import Axis, Data, widened
from .requests import Request, choose


def _open(path: Path) -> Any:
    """Nothing is decoded but which variables are coordinates."""
    import xarray

    with path.open("rb") as file:
        is_classic = file.read(3) == b"CDF"
    if not is_classic:
        need("h5netcdf", "netcdf")
    return xarray.open_dataset(
        path,
        engine="scipy" if is_classic else "h5netcdf",
        cache=False,
        mask_and_scale=False,
        decode_times=False,
        decode_timedelta=False,
    )


class _Variable:
    """A variable with the interface that Stored needs."""

    def __init__(self, path: Path, name: str) -> None:
        self._variable = _open(path)[name].variable
        self.shape, self.dtype = self._variable.shape, self._variable.dtype
        self.chunks = self._variable.encoding.get("chunksizes")

    def __getitem__(self, region: Any) -> Any:
        return self._variable[region].to_numpy()


def _axis(name: str, coordinate: Any) -> Axis:
    if coordinate is None:
        return Axis.named(name)
    axis = attributes.cf_axis(name, coordinate.attrs.get("units"))
    places = coordinate.to_numpy()
    return axis.at(
        attributes.decode(places, coordinate.attrs) if places.dtype.kind in "iuf" else places.astype(str)
    )


def read(path: Path, request: Request) -> Data:
    with _open(path) as file:
        names = [name for name, each in file.variables.items() if each.dtype.kind in "biuf"]
        bounds = {each.attrs.get("bounds") for each in file.variables.values()}
        main = [name for name in names if name in file.data_vars and file[name].ndim and name not in bounds]
        array = file[name := choose(names, request.name, path, main)]
        coordinates = {key: each.variable.load() for key, each in array.coords.items()}
        axes = tuple(_axis(dim, coordinates.get(dim)) for dim in array.dims)
    stored = Stored(partial(_Variable, path.resolve(), name), origin=str(path))
    data = attributes.load(stored, array.attrs, axes, request)
    data = replace(data, native={"netcdf": coordinates, "upward": True})
    return data if request.name or name == "data" else data.remarking(f"the variable {name}")


def obstacle(path: Path) -> str | None:
    with _open(path) as file:
        others = [name for name in file.data_vars if name != "data"]
        return next(iter(others), None if file.attrs == {"source": "twinkern"} else "another program's data")


def _coordinate(name: str, axis: Axis, count: int) -> Any:
    places = axis.labels or (axis.origin + axis.spacing * np.arange(count) if axis.spacing else None)
    return None if places is None else (name, places, {"units": axis.unit} if axis.unit else {})


def write(file: IO[bytes], data: Data) -> None:
    import xarray

    values = data.values
    if values.dtype.kind == "c" or not values.size:
        raise ValueError("this format holds real numbers, and no empty array; use .npy or .h5")
    names = [axis.name.replace("/", " ") for axis in data.all_axes]
    dims = [name if name and names.count(name) == 1 else f"dim_{place}" for place, name in enumerate(names)]
    sizes = dict(zip(dims, values.shape, strict=True))
    made = {dim: _coordinate(dim, axis, sizes[dim]) for dim, axis in zip(dims, data.all_axes, strict=True)}
    coordinates = {dim: each for dim, each in made.items() if each}
    # The input's own coordinates are preferred, since they keep their calendars and packing.
    for name, each in data.native.get("netcdf", {}).items():
        if all(sizes.get(dim) == size for dim, size in each.sizes.items()):
            said = {key: value for key, value in each.attrs.items() if key != "bounds"}
            coordinates[name] = (each.dims, each.to_numpy(), said)
    variable = (dims, widened(values), attributes.describing(data))
    file.write(
        xarray.Dataset({"data": variable}, coordinates, {"source": "twinkern"}).to_netcdf(engine="h5netcdf")
    )
