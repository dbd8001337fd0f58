"""xarray: labels survive, and arrays are matched by the names of their dimensions."""

import numpy as np
import pytest
import twinkern as tk
import xarray as xr
from numpy.testing import assert_array_equal
from twinkern.cases import fractions, integers


def labelled(values, dims, **more):
    dims = dims.split()
    return xr.DataArray(
        values,
        {dim: np.arange(size) * 10 for dim, size in zip(dims, values.shape, strict=True)},
        dims,
        **more,
    )


@pytest.fixture
def field():
    array = labelled(fractions((6, 6, 5), np.float64), "time y x", name="height", attrs={"units": "m"})
    return array.assign_coords(area=(("y", "x"), np.ones((6, 5))), day=("time", list("abcdef")), run=7)


@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "min", "max"])
def test_a_reduction_has_the_labels_of_xarrays_own(field, name):
    for axis, dim in (("time", "time"), ("y", "y"), (-1, "x")):
        expected = getattr(field, name)(dim, keep_attrs=name != "var")
        values = getattr(tk, name)(field.values, field.get_axis_num(dim))
        xr.testing.assert_identical(getattr(tk, name)(field, axis), expected.copy(data=values))


def test_trend_removal_keeps_all_labels_and_may_work_in_place(field):
    xr.testing.assert_identical(tk.detrend(field, "time"), field.copy(data=tk.detrend(field.values, 0)))
    expected = tk.remove_dc(field.values, 1, return_mean=True)
    out = field.transpose("y", "time", "x").copy()
    assert tk.remove_dc(field, "y", out=out) is out
    assert_array_equal(out.transpose(*field.dims), expected[0])
    centred, means = tk.remove_dc(field, "y", return_mean=True, out=field)
    assert_array_equal(centred, expected[0])
    assert_array_equal(means, expected[1])


def test_gemv_sums_over_the_dimension_that_x_shares():
    a = labelled(integers((4, 4), 9), "i j")
    for x in (labelled(integers((4,), 9, 1), "j"), labelled(integers((4, 3), 9, 2), "i case")):
        xr.testing.assert_equal(tk.gemv(a, x), xr.dot(a, x).transpose(..., *set(a.dims) - set(x.dims)))
    stack, x, y = (
        labelled(integers((3, 2, 4), 9), "case i j"),
        labelled(integers((4, 3), 9), "j case"),
        labelled(integers((2, 5), 9), "i run"),
    )
    expected = (xr.dot(stack, x, dim="j") + 2 * y).transpose("case", "run", "i")
    xr.testing.assert_equal(tk.gemv(stack, x, y, beta=2), expected)
    assert tk.gemv(a, np.ones(4)).dims == ("i",)


def test_entropy_matches_inputs_mask_and_window_by_name(field):
    other, mask = field[::-1].assign_coords(time=field.time), field[0, :, :].drop_vars(["time", "day"]) > 0
    expected = tk.local_joint_entropy(
        field.values, other.values, (1, 3, 5), bins=4, mask=np.broadcast_to(mask, field.shape)
    )
    for window in ({"x": 5, "y": 3}, xr.DataArray(np.ones((5, 3)), dims=("x", "y"))):
        found = tk.local_joint_entropy(field, other.transpose("y", "time", "x"), window, bins=4, mask=mask.T)
        xr.testing.assert_identical(found, field.copy(data=expected).drop_attrs())
    assert tk.direction_bins(field[..., :2]).dims == ("time", "y")


def test_poisson_matches_its_arrays_by_name():
    f, permittivity = (
        labelled(fractions((5, 5), np.float64), "y x"),
        labelled(1.0 + integers((5, 5), 9), "y x"),
    )
    wall = labelled(np.arange(5.0), "x")
    expected = tk.poisson(f.values, permittivity=permittivity.values, boundary=[tk.Dirichlet(wall.values), 0])
    options = {"boundary": [tk.Dirichlet(wall), 0]}
    for found in (
        tk.poisson(f, permittivity=permittivity.T, **options),
        tk.PoissonSolver((5, 5), permittivity=permittivity, **options).solve(f.T),
    ):
        xr.testing.assert_equal(found.potential, f.copy(data=expected.potential))
        assert_array_equal(found.field().sel(component="x"), expected.field()[..., 1])
        assert found.charge((f > 0).T) == expected.charge(f.values > 0)


def test_a_batch_of_sources_keeps_its_labels():
    f = labelled(fractions((3, 4, 5), np.float64), "time y x")
    solver = tk.PoissonSolver((4, 5))
    found = solver.solve(f)
    xr.testing.assert_equal(found.potential, f.copy(data=solver.solve(f.values).potential))
    assert found.field().dims == ("time", "y", "x", "component")


def test_bodies_are_told_from_components_by_the_masses():
    model = tk.plummer_sphere(3)
    x, v, m = (
        labelled(model.positions, "star axis"),
        labelled(model.velocities, "star axis"),
        labelled(model.masses, "star"),
    )
    xr.testing.assert_equal(tk.gravity(x.T, m), x.copy(data=tk.gravity(model.positions, model.masses)))
    assert tk.gravity(x, m, targets=labelled(np.ones((3, 2)), "axis probe"), potential=True)[1].dims == (
        "probe",
    )
    assert not tk.gravity(x, m, targets=np.ones((2, 3)), potential=True)[1].coords
    found, expected = tk.Simulation(x, v.T, m), tk.Simulation(*model)
    for simulation in (found, expected):
        simulation.run(2, 0.1)
    xr.testing.assert_equal(found.positions, x.copy(data=expected.positions))


def test_dask_backed_data_stays_lazy(field):
    dask = pytest.importorskip("dask")

    def refuse(*arguments, **keywords):
        raise AssertionError("computed too soon")

    for function in (
        lambda x: tk.std(x, "time"),
        lambda x: tk.detrend(x, "y"),
        lambda x: tk.gemv(x, x[0, 0].drop_vars(["time", "y", "day", "area"])),
        lambda x: tk.local_entropy(x, {"x": 3}, mask=(x > 0).T),
    ):
        with dask.config.set(scheduler=refuse):
            lazy = function(field.chunk(2))
        assert lazy.chunks
        xr.testing.assert_identical(lazy.compute(), function(field))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda x: tk.mean(x, "depth"), "axis is 'depth' but x has the dimensions"),
        (lambda x: tk.local_joint_entropy(x, x[::-1], 3), "coordinates or sizes of a and b differ"),
        (lambda x: tk.local_entropy(x, 3, mask=x.rename(y="row") > 0), "mask has the dimensions"),
        (lambda x: tk.local_entropy(x, {"depth": 3}), "window names"),
        (lambda x: tk.gemv(x, x[:, 0, 0]), "exactly one of them"),
    ],
)
def test_arrays_that_do_not_match_are_refused(field, call, words):
    with pytest.raises(ValueError, match=words):
        call(field)


def test_slices_keep_only_the_coordinates_on_which_they_agree():
    values = np.random.default_rng(0).integers(0, 4, (4, 3, 2)).astype(float)
    a = xr.DataArray(values, dims=("time", "y", "x"), coords={"time": np.arange(4), "y": [5, 6, 7]})
    vector = a.isel(time=0, x=0)
    xr.testing.assert_equal(tk.gemv(a, vector), xr.dot(a, vector.drop_vars("time"), dim="y"))
    assert list(tk.local_joint_entropy(a[0], a[1], 3).coords) == ["y"]
    assert tk.local_joint_entropy(a[1], a[1], 3).time == 1
