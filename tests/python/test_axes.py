"""Reductions over several axes or all, and keepdims."""

import math
from pathlib import Path

import numpy as np
import pytest
import twinkern as tk
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.cases import fractions, integers
from twinkern.files import arrays

NAMES = ["sum", "mean", "var", "std", "min", "max"]


def flattened(x, axes):
    """With those axes, in C order, as the last."""
    moved = np.moveaxis(x, sorted(axes), range(x.ndim - len(axes), x.ndim))
    return moved.reshape(*moved.shape[: x.ndim - len(axes)], math.prod(x.shape[axis] for axis in axes))


@given(
    st.sampled_from(NAMES),
    st.sampled_from(["int16", "float32", "float64"]),
    st.lists(st.integers(1, 12), min_size=4, max_size=4),
    st.none() | st.lists(st.integers(0, 3), unique=True).map(tuple),
    st.permutations(range(4)),
    st.booleans(),
)
def test_any_axes_match_numpy_with_the_same_bits_in_any_layout(on, name, dtype, shape, axis, order, keepdims):
    x = (fractions(tuple(shape), "float64") * 100).astype(dtype)
    found = getattr(tk, name)(x, axis, keepdims=keepdims, **on)
    expected = getattr(np, name)(x.astype(float), axis, keepdims=keepdims)
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=2e-7, atol=1e-9)
    as_rows = getattr(tk, name)(flattened(x, range(4) if axis is None else axis))
    assert_array_equal(found, as_rows.reshape(found.shape))
    permuted = x.transpose(order).copy().transpose(np.argsort(order))
    for stored in (permuted, x[:, ::-1].copy()[:, ::-1], np.repeat(x, 2, 2)[:, :, ::2]):
        assert_array_equal(getattr(tk, name)(stored, axis, keepdims=keepdims, **on), found)


@pytest.mark.parametrize("axes", [(0, 1, 2), (0, 2)])
def test_rows_that_are_gathered_in_pieces_keep_their_bits(device, axes):
    x = np.where(integers((701, 3, 613), 9) == 0, np.nan, fractions((701, 3, 613), "float64"))
    x[0, :, 0] = -1e9
    for function in (tk.sum, tk.var, tk.min):
        expected = function(flattened(x, axes), skipna=True)
        for stored in (x, np.asfortranarray(x)):
            assert_array_equal(function(stored, axes, skipna=True, device=device), expected)


def test_scalars_empty_arrays_and_out(device):
    assert tk.mean(3.0, None, device=device) == 3
    assert_array_equal(tk.sum(np.ones((2, 0, 3)), (0, 1), device=device), [0, 0, 0])
    assert_array_equal(tk.sum(np.ones((2, 3, 0)), (0, 2), device=device), [0, 0, 0])
    out = np.zeros((1, 6, 1))
    tk.sum(np.ones((2, 3, 4)), [0, -1], keepdims=True, out=out[:, ::2], device=device)
    assert out.ravel().tolist() == [8, 0] * 3


def test_bad_axes_are_named():
    x, out = np.ones((2, 0, 3)), np.full(3, 7.0)
    for error, words, axis in [
        (ValueError, "axis names axis 0 twice", (0, -3)),
        (ValueError, "axis is 3", (0, 3)),
        (TypeError, "axis is 'a'", (0, "a")),
        (ValueError, "are empty", (0, 1)),
    ]:
        with pytest.raises(error, match=words):
            tk.max(x, axis, out=out)
    assert_array_equal(out, 7)
    with pytest.raises(TypeError, match="axis is None"):
        tk.remove_dc(x, None)


def test_dimensions_by_name():
    x = xr.DataArray(fractions((2, 3, 4)), {"t": [5, 6], "y": [1, 2, 3]}, ("t", "y", "x"))
    xr.testing.assert_allclose(tk.mean(x, ("x", "t")), x.mean(("x", "t")))
    xr.testing.assert_identical(tk.max(x, None), x.max())
    expected = x.max("t", keepdims=True)
    xr.testing.assert_identical(tk.max(x, "t", keepdims=True), expected)
    out = xr.zeros_like(expected).transpose("x", "t", "y")
    xr.testing.assert_identical(tk.max(x, "t", keepdims=True, out=out).transpose(*x.dims), expected)


@pytest.mark.parametrize("axis", [None, (0, 2), (), 1])
def test_dask_chunks_change_no_bit(axis):
    x = fractions((7, 50, 9))
    lazy = pytest.importorskip("dask.array").from_array(x, (3, 20, 4))
    for keepdims in (False, True):
        found, expected = (tk.std(each, axis, keepdims=keepdims) for each in (lazy, x))
        assert found.shape == expected.shape
        assert_array_equal(found.compute(scheduler="sync"), expected)


def test_the_command_in_memory_and_in_pieces(command):
    np.save("in.npy", x := fractions((150, 70, 90)))
    for cap in ("4M", "1G"):
        line = ["reduce", "in.npy", "--op", "std", "--max-memory", cap]
        assert command(*line, "--axis", "all", "--json").json["values"] == tk.std(x, None)
        for axis in ((0, 2), (1,)):
            command(*line, "--axis", ",".join(map(str, axis)), "--keepdims", "-o", "out.h5")
            assert_array_equal(
                arrays.read(Path("out.h5")).values, tk.std(x, axis, keepdims=True), strict=True
            )
    assert "twice" in command(*line, "--axis", "0,0", code=2).err
