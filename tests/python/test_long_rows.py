"""Rows of Dask arrays that are longer than a chunk may be."""

import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_array_equal
from twinkern import _core
from twinkern.cases import fractions, integers

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

MOST_BYTES = 80_000


@pytest.fixture(autouse=True)
def _small_chunks():
    with dask.config.set({"array.chunk-size": MOST_BYTES // 8}):
        yield


def assert_same_in_small_tasks(lazy, expected):
    sizes = []
    with dask.callbacks.Callback(
        posttask=lambda key, result, *rest: sizes.append(getattr(result, "nbytes", 0))
    ):
        found = lazy.compute(scheduler="sync", optimize_graph=False)
    assert lazy.shape == expected.shape
    assert_array_equal(found, expected, strict=True)
    assert max(sizes[:-1]) <= MOST_BYTES  # The last task joins the result.


@pytest.mark.parametrize("dtype", ["int16", "int64", "float32", "float64", "complex64"])
@pytest.mark.parametrize("name", ["sum", "mean", "var", "std", "min", "max", "remove_dc", "detrend"])
def test_every_function_keeps_its_bits(name, dtype):
    x = integers((43_009, 3), 3000).astype(dtype) if "int" in dtype else fractions((43_009, 3), dtype)
    x[0] = 30_000
    gapped = x if "int" in dtype else np.where(integers(x.shape, 9) == 0, np.nan, x)
    function = getattr(tk, name)
    for values, skipna in ((x, False), (gapped, True)):
        lazy = da.from_array(values, (3000, 2))
        assert_same_in_small_tasks(function(lazy, 0, skipna=skipna), function(values, 0, skipna=skipna))


def test_several_axes_break_points_and_windows():
    x = fractions((150, 2, 101), "float64")
    lazy = da.from_array(x, (20, 1, 60))
    for axis, keepdims in ((None, False), ((0, 2), True)):
        assert_same_in_small_tasks(
            tk.std(lazy, axis, keepdims=keepdims, ddof=1), tk.std(x, axis, keepdims=keepdims, ddof=1)
        )
    lazy = da.from_array(x := x.ravel(), 700)
    for options in (
        {"bp": [3, 20_000]},
        {"type": "constant", "bp": 9},
        {"order": 0, "bp": 9},
        {"order": 3, "bp": [1, 2, *range(900, 9000, 70)]},
        {"bp": range(0, 9000, 70), "times": x[::-1]},
    ):
        assert_same_in_small_tasks(tk.detrend(lazy, **options), tk.detrend(x, **options))
    assert_same_in_small_tasks(tk.remove_dc(lazy, window=501), tk.remove_dc(x, window=501))


@pytest.mark.parametrize(("dtype", "skipna"), [("int64", False), ("float32", False), ("complex128", True)])
@pytest.mark.parametrize("spacing", ["even", "spread", "in bursts"])
def test_polynomials_keep_their_bits(dtype, skipna, spacing):
    x = integers((2, 35_001), 3000).astype(dtype)
    if skipna:
        x[0, :3000] = x[1, ::7] = np.nan
    times = {
        "even": None,
        "spread": integers((35_001,), 10**6),
        "in bursts": np.arange(35_001) % 2 * 1e7 + fractions((35_001,)),
    }
    options = {"order": 2, "times": times[spacing], "skipna": skipna, "bp": [2]}
    assert_same_in_small_tasks(tk.detrend(da.from_array(x, (1, 3000)), **options), tk.detrend(x, **options))


def test_a_time_that_is_not_finite_is_refused_in_any_segment():
    times = np.append(np.arange(19_999.0), np.inf)
    with pytest.raises(ValueError, match="times holds a NaN or an infinity"):
        tk.detrend(da.ones(20_000, chunks=2048), times=times).compute(scheduler="sync")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_products_keep_their_bits(dtype):
    a, x, y = fractions((2, 140_001)), fractions((140_001,), dtype, 1), fractions((2,), dtype, 2)
    lazy = da.from_array(a, (2, 1100)), da.from_array(x, 5000)
    assert_same_in_small_tasks(tk.gemv(*lazy, y, alpha=0.3, beta=2), tk.gemv(a, x, y, alpha=0.3, beta=2))
    assert_same_in_small_tasks(tk.dot(lazy[0][0], lazy[1]), tk.dot(a[0], x))


@pytest.mark.parametrize("dtype", ["float16", "complex64", "complex128"])
def test_narrow_and_complex_products_keep_their_bits(dtype):
    a, x, y = fractions((3, 140_001), dtype), fractions((2, 140_001), dtype, 1), fractions((3,), dtype, 2)
    a[2, 5000] = np.inf
    lazy = da.from_array(a, (2, 1100)), da.from_array(x, 2000)
    for options in (
        {},
        {"y": y, "alpha": 0.3, "beta": 2, "conjugate": True},
        {"y": y, "alpha": 1j, "beta": 0},
    ):
        assert_same_in_small_tasks(tk.gemv(*lazy, **options), tk.gemv(a, x, **options))
    assert_same_in_small_tasks(tk.dot(lazy[0][0], lazy[1], conjugate=True), tk.dot(a[0], x, conjugate=True))


def test_overflow_is_met_as_in_one_call():
    x = np.append(1e305, np.zeros(19_999))
    assert_same_in_small_tasks(tk.mean(da.from_array(x, 2048)), tk.mean(x))
    with pytest.raises(ValueError, match="overflows int64"):
        tk.sum(da.full(20_000, 2**50, chunks=2048)).compute(scheduler="sync")


def test_a_segment_that_does_not_fit_its_rows_is_refused():
    x = np.ones((2, 1024))
    for words, firsts, first, readings in [
        ("first is 5", x[:, 0], 5, []),
        ("first is 4096", x[:, 0], 4096, []),
        ("first_samples must have", x[0], 0, []),
        ("readings has one without sums", x[:, 0], 0, [[]]),
        ("readings has the sums of other rows", x[:, 0], 0, [[b"abc"]]),
    ]:
        with pytest.raises(ValueError, match=words):
            _core.compute_segment("mean", x, firsts, first, 4096, readings, 0, False, 1, 1, None)
