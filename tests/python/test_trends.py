"""Polynomial trends, uneven times and moving means."""

from fractions import Fraction
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import twinkern as tk
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.cases import fractions, integers

TYPES = [
    "bool",
    "int8",
    "uint16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


def samples(shape, dtype):
    return fractions(shape, dtype) if "complex" in dtype else (integers(shape, 120) - 9).astype(dtype)


def with_gaps(x):
    return np.where(integers(x.shape, 5, 1) == 0, np.nan, x).astype(x.dtype)


def exact_residuals(values, times, order):
    """By Gram-Schmidt in fractions."""
    times = [Fraction(time) for time in np.asarray(times).tolist()]
    basis = []
    for vector in [*([time**power for time in times] for power in range(order + 1)), map(Fraction, values)]:
        rest = np.array(list(vector))
        for each in basis:
            rest = rest - each * (rest @ each / (each @ each))
        basis += [rest] * bool(rest.any())
    return rest.astype(float)


def moving_residuals(x, window):
    """Along the last axis, leaving out NaN."""
    x = x.astype(np.clongdouble if x.dtype.kind == "c" else np.longdouble)
    result = np.empty_like(x)
    for i in range(x.shape[-1]):
        part = x[..., max(i - window // 2, 0) : i + (window + 1) // 2]
        result[..., i] = x[..., i] - np.nansum(part, -1) / np.maximum((~np.isnan(part)).sum(-1), 1)
    return result


@pytest.mark.parametrize("order", [1, 2, 5, 10])
@pytest.mark.parametrize(
    "times",
    [
        None,
        integers((24,), 1000),
        1_700_000_000_000_000_000 + np.arange(24) ** 2,
        np.append(np.arange(23.0), 1e4),
        np.arange(24.0) + 1000 * (np.arange(24) > 11),
        np.arange(24) // 8 * 0.1,
        np.zeros(24),
    ],
    ids=["even", "unsorted", "nanoseconds", "an outlier", "two bursts", "three distinct", "all one"],
)
def test_polynomials_match_exact_arithmetic(on, order, times):
    x = 1e9 + integers((24,), 100)
    at = np.arange(24) if times is None else times
    assert_allclose(tk.detrend(x, order=order, times=times, **on), exact_residuals(x, at, order), atol=1e-9)
    x[[0, 5, *range(15, 23)]] = np.nan
    present, expected = ~np.isnan(x), x.copy()
    expected[present] = exact_residuals(x[present], at[present], order)
    assert_allclose(tk.detrend(x, order=order, times=times, skipna=True, **on), expected, atol=1e-9)


@pytest.mark.parametrize("dtype", TYPES)
def test_every_type_matches_numpy(on, dtype):
    x, times = samples((3, 2500), dtype), fractions((2500,), "float64")
    wide = x.astype(complex if "complex" in dtype else float)
    for given_times, at in ((None, np.linspace(-1, 1, 2500)), (times, times)):
        found = tk.detrend(x, order=4, times=given_times, **on)
        assert found.dtype == tk.detrend(x).dtype
        expected = wide - (np.vander(at, 5) @ np.polyfit(at, wide.T, 4)).T
        assert_allclose(found, expected, atol=200 * np.finfo(found.dtype).eps * np.abs(wide).max() ** 0.5)
    found = tk.remove_dc(x, window=40, **on)
    assert_allclose(found, moving_residuals(x, 40), atol=200 * np.finfo(found.dtype).eps)


@given(st.integers(1, 40), st.integers(1, 90), st.sampled_from(["float64", "complex128"]), st.booleans())
def test_moving_means_match_a_plain_loop(on, length, window, dtype, skipna):
    x = fractions((3, length), dtype)
    x = with_gaps(x) if skipna else x
    assert_allclose(
        tk.remove_dc(x, window=window, skipna=skipna, **on), moving_residuals(x, window), atol=2e-15
    )


@pytest.mark.parametrize("shape", [(300, 130), (5, 70_001), (40, 9000)])
@pytest.mark.parametrize("skipna", [False, True])
def test_layout_neighbours_and_place_change_no_bit(on, shape, skipna):
    x, times = fractions(shape, "float64"), fractions(shape[1:], "float32", 1)
    x = with_gaps(x) if skipna else x
    for function, options in [
        (tk.detrend, {"order": 3}),
        (tk.detrend, {"order": 2, "times": times, "bp": [50]}),
        (tk.remove_dc, {"window": 7}),
        (tk.remove_dc, {"window": 100}),
        (tk.remove_dc, {"window": 3000}),
    ]:
        expected = function(x, skipna=skipna, **options, **on)
        assert_array_equal(function(x[2], skipna=skipna, **options, device="cpu", threads=1), expected[2])
        assert_array_equal(function(x.T.copy(), 0, skipna=skipna, **options, **on).T, expected)
        backwards = x[:, ::-1].copy()[:, ::-1]
        assert_array_equal(function(backwards, skipna=skipna, out=backwards, **options, **on), expected)


def test_break_points_part_the_fits(on):
    x, points = fractions((2, 60), "float64"), [10, 20, 30, 32, 45]
    for order in (0, 1, 3):
        parts = [tk.detrend(part, order=min(order, part.shape[1] - 1)) for part in np.split(x, points, 1)]
        assert_allclose(tk.detrend(x, order=order, bp=points, **on), np.hstack(parts), atol=1e-15)


@pytest.mark.parametrize("window", [1, 2, 5, 14, 15, 28, 29, 64, 280])
def test_moving_means_in_lanes_match_a_plain_loop(on, window):
    x = fractions((21, 1300), "float64")
    expected = moving_residuals(x, window)
    x[3, 640] = np.nan
    expected[3, 640 - (window - 1) // 2 : 641 + window // 2] = np.nan
    for stored in (x, np.asfortranarray(x), x[:, :300]):
        shown = np.s_[:, : stored.shape[1] - window * (stored.shape != x.shape)]
        assert_allclose(tk.remove_dc(stored, window=window, **on)[shown], expected[shown], atol=2e-15)


@pytest.mark.parametrize("dtype", ["int8", "float32", "int64", "complex128"])
@pytest.mark.parametrize("window", [17, 257, 1000, 4097, 30_000])
def test_wide_windows_match_differences_of_running_sums(on, dtype, window):
    x = (integers((9, 20_000), 120) - 9).astype(dtype)
    sums, centres = np.pad(x.cumsum(1, complex), ((0, 0), (1, 0))), np.arange(20_000)
    first, last = np.maximum(centres - window // 2, 0), np.minimum(centres + (window + 1) // 2, 20_000)
    expected = x - (sums[:, last] - sums[:, first]) / (last - first)
    for stored in (x, np.asfortranarray(x)):
        found = tk.remove_dc(stored, window=window, **on)
        assert_allclose(found, expected, atol=200 * np.finfo(found.dtype).eps)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int64", "float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize(
    ("order", "uneven", "skipna"), [(1, 0, 0), (1, 0, 1), (3, 0, 0), (2, 1, 0), (2, 0, 1)]
)
def test_many_uneven_break_points_give_the_bits_of_separate_calls(on, dtype, order, uneven, skipna):
    x, times = samples((3, 90_000), dtype), fractions((90_000,))
    x = with_gaps(x) if skipna and "int" not in dtype else x
    points = np.cumsum([4, 5, 129, 1024, 1025, 40_000, 32_768, *integers((40,), 300) + 4]).tolist()
    fit = partial(tk.detrend, order=order, skipna=bool(skipna))
    stretches = zip(np.split(x, points, 1), np.split(times, points), strict=True)
    parts = np.hstack([fit(part, times=at if uneven else None, device="cpu") for part, at in stretches])
    for stored in (x, np.asfortranarray(x)):
        assert_array_equal(fit(stored, bp=points, times=times if uneven else None, **on), parts)


@pytest.mark.parametrize("length", [7, 33, 128, 256, 300, 512, 1030])
@pytest.mark.parametrize("dtype", ["float32", "uint64", "complex128"])
def test_short_rows_have_the_bits_of_single_ones(on, length, dtype):
    x = samples((37, length), dtype)
    expected = [tk.detrend(row, order=5, device="cpu") for row in x]
    for stored in (x, np.asfortranarray(x)):
        assert_array_equal(tk.detrend(stored, order=5, **on), expected)


@pytest.mark.parametrize("gap", [0, 0.2, 1, 1e4])
@pytest.mark.parametrize("order", [1, 5, 10])
def test_many_times_fit_as_well_as_with_a_basis_for_each_row(on, gap, order):
    times = fractions((40_000,), "float64")
    times += gap * np.ptp(times) * (times > np.median(times))
    x = 1000 * np.cos(times / np.ptp(times)) + fractions((2, 40_000), "float64", 1)
    expected = tk.detrend(x, order=order, times=times, skipna=True, device="cpu")
    assert_allclose(tk.detrend(x, order=order, times=times, **on), expected, rtol=0, atol=1e-10)


@pytest.mark.parametrize("window", [3, 20, 101, 5000])
def test_an_offset_changes_no_moving_residual(on, window):
    x = integers((2, 12_000), 100).astype("int64")
    for dtype, offset in (("float32", 2**23), ("float64", 2**52), ("int64", -(2**62))):
        expected = tk.remove_dc(x.astype(dtype), window=window, **on)
        assert_array_equal(tk.remove_dc((x + offset).astype(dtype), window=window, **on), expected)


def test_constant_rows_become_exactly_zero(on):
    x = np.full(50_000, 0.1)
    assert_array_equal([tk.detrend(x, order=10, **on), tk.remove_dc(x, window=49, **on)], 0)
    x[::7] = np.nan
    for found in (tk.detrend(x, order=3, skipna=True, **on), tk.remove_dc(x, window=49, skipna=True, **on)):
        assert_array_equal(found, x - x)


def test_a_wide_window_finds_its_origin_across_a_long_gap(on):
    x = np.full((2, 60_000), 0.1)
    x[0, 3000:38_000] = x[1, :-1] = np.nan
    assert_array_equal(tk.remove_dc(x, window=20_000, skipna=True, **on), x - x)


def test_skipna_finds_its_origin_after_a_long_gap(on):
    # A small card searches such rows in several launches.
    x = np.full((4, 1_000_000), np.nan)
    for row, first in enumerate((0, 409_600, 999_997)):
        x[row, first : first + 3] = 1e15 + np.array([0, 2, 4])
    assert_array_equal(tk.var(x, skipna=True, **on), [8 / 3, 8 / 3, 8 / 3, np.nan])


@pytest.mark.parametrize("window", [11, 15, 61, 501])
def test_a_spike_or_a_nan_does_not_outlive_its_windows(on, window):
    x = fractions((2000,), "float64")
    expected = moving_residuals(x, window)
    for place, value in [*((place, 1e200) for place in range(600, 615)), (607, np.nan), (607, np.inf)]:
        spoilt = x.copy()
        spoilt[place] = value
        found, reached = (
            tk.remove_dc(spoilt, window=window, **on),
            np.abs(np.arange(2000) - place) <= window // 2,
        )
        assert_allclose(found[~reached], expected[~reached], atol=1e-15)
        assert not (np.abs(found[reached]) < 1e100).any()
    stamps = 1_700_000_000_000_000_000 + np.array([1, 2, 6, 1])
    assert_array_equal(tk.remove_dc(stamps, window=3, **on), [-0.5, -1, 3, -2.5])


def test_bad_options_are_named_and_leave_the_output_untouched(device):
    x = fractions((2, 6))
    before = x.copy()
    late_nan = [0, 1, 2, 3, 4, np.nan]
    for error, words, function, options in [
        (ValueError, "order is 11", tk.detrend, {"order": 11}),
        (ValueError, "order is -1", tk.detrend, {"order": -1}),
        (TypeError, "order is 1.5", tk.detrend, {"order": 1.5}),
        (ValueError, "order is 6 but a row has only 6", tk.detrend, {"order": 6}),
        (ValueError, "order is 2 but type", tk.detrend, {"order": 2, "type": "constant"}),
        (ValueError, "times is of length 5", tk.detrend, {"times": np.arange(5)}),
        (ValueError, "times holds a NaN", tk.detrend, {"times": late_nan}),
        (ValueError, "times holds a NaN", tk.detrend, {"times": late_nan, "bp": 3}),
        (ValueError, "times holds NaT", tk.detrend, {"times": np.full(6, "NaT", "M8[s]")}),
        (TypeError, "times is complex", tk.detrend, {"times": np.ones(6, complex)}),
        (ValueError, "times is 't'", tk.detrend, {"times": "t"}),
        (ValueError, "out overlaps times", tk.detrend, {"times": x[0]}),
        (ValueError, "window is 0", tk.remove_dc, {"window": 0}),
        (TypeError, "bp is 2.5", tk.detrend, {"bp": [1, 2.5]}),
        (ValueError, "out of range", tk.detrend, {"bp": [1, 2**63]}),
        (TypeError, "window is 2.5", tk.remove_dc, {"window": 2.5}),
        (ValueError, "return_mean", tk.remove_dc, {"window": 3, "return_mean": True}),
    ]:
        with pytest.raises(error, match=words):
            function(x, out=x, device=device, **options)
    assert_array_equal(x, before)


def test_a_coordinate_of_dates():
    days = np.array([0, 1, 2, 10, 40])
    x = xr.DataArray(
        fractions((5, 2)),
        {"time": np.datetime64("2020-01-01", "ns") + days * np.timedelta64(1, "D")},
        ("time", "y"),
    )
    expected = x.copy(data=tk.detrend(x.values, 0, order=2, times=days))
    for times in ("time", x.time, x.time.values, x.indexes["time"].tz_localize("UTC")):
        xr.testing.assert_allclose(tk.detrend(x, "time", order=2, times=times), expected, atol=1e-7)


@pytest.mark.parametrize("chunks", [(2, 37), (3, 200), (1, 500)])
def test_dask_chunks_change_no_bit(chunks):
    x, times = with_gaps(fractions((3, 500), "float64")), fractions((500,))
    lazy = pytest.importorskip("dask.array").from_array(x, chunks)
    calls = [(tk.remove_dc, {"window": window}) for window in (1, 10, 33, 120, 250, 400)]
    for function, options in [*calls, (tk.detrend, {"order": 3, "times": times})]:
        found = function(lazy, skipna=True, **options)
        assert_array_equal(found.compute(scheduler="sync"), function(x, skipna=True, **options))
    assert tk.remove_dc(lazy, window=10).chunksize[1] < chunks[1] + 10


def test_the_command_in_pieces(command):
    np.save("in.npy", x := fractions((150_001, 3)))
    for line, expected in (
        (["--order", 4], tk.detrend(x, 0, order=4)),
        (["--order", 2, "--skipna"], tk.detrend(x, 0, order=2, skipna=True)),
        (["--window", 501], tk.remove_dc(x, 0, window=501)),
    ):
        assert (
            "in pieces"
            in command("detrend", "in.npy", "-o", "out.npy", "--axis", 0, "--max-memory", "4M", *line).out
        )
        assert_array_equal(np.load("out.npy"), expected)
    assert (
        "--window" in command("detrend", "in.npy", "-o", "out.npy", "--window", 3, "--order", 2, code=2).err
    )


def test_the_command_fits_against_a_time_column(command):
    Path("in.csv").write_text("time,u\n0,0\n1,1\n2,2\n10,10\n")
    assert command("detrend", "in.csv", "-o", "out.npy", "--json").json["fitted_against"] == "time"
    assert_allclose(np.load("out.npy"), 0, atol=1e-14)
    command("detrend", "in.csv", "-o", "out.npy", "--no-times")
    assert_array_equal(np.load("out.npy")[:, 0], tk.detrend([0.0, 1, 2, 10]))
    Path("in.csv").write_text("time,u\n0,0\n1,1\n,2\n10,10\n")
    assert "--no-times" in command("detrend", "in.csv", "-o", "out.npy", code=2).err


def test_the_drift_of_a_real_recording(command, data):
    path = data / "signals/OpenBCI_GUI-v6-first-8s.txt"
    table = np.loadtxt(path, delimiter=",", skiprows=5, usecols=[*range(1, 9), 22])
    command("detrend", path, "-o", "out.npy", "--columns", "2-9", "--order", 5)
    fits = [np.polynomial.Legendre.fit(table[:, 8] - table[0, 8], channel, 5) for channel in table.T[:8]]
    expected = table[:, :8] - np.transpose([fit(table[:, 8] - table[0, 8]) for fit in fits])
    assert_allclose(np.load("out.npy"), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("heading", "pattern"),
    [
        ("time", "2020-01-{:02}"),
        ("Timestamp", "2020-01-01T{:02}:30:00+01:00"),
        ("Datum", "{:02}.01.2020"),
        ("date", "01/{:02}/2020"),
        ("time", "10:00:{:02}.5"),
        ("date,time", "2020-01-01,{}:00"),
        ("MJD", "588{:02}"),
    ],
)
def test_the_command_fits_against_dates(command, heading, pattern):
    rows = [f"{pattern.format(day)},{3 * day}.5" for day in (1, 2, 3, 11, 20)]
    Path("in.csv").write_text("\n".join([f"{heading},y", *rows]))
    command("detrend", "in.csv", "-o", "out.npy")
    assert_allclose(np.load("out.npy"), 0, atol=1e-10)


@pytest.mark.parametrize(
    ("stamps", "times"),
    [
        ([f"2020-01-{day:02}" for day in (1, 1, 2, 10)], [1, 1, 2, 10]),
        ([f"2020-01-{day:02}" for day in (9, 1, 30, 2)], [9, 1, 30, 2]),
        (["23:50", "23:59", "00:01", "00:40"], [0, 9, 11, 50]),
        ([f"10:00:{(sample + 2) // 4:02}" for sample in range(30)], range(30)),
        (["00:40", "00:01", "23:59", "23:50"], [50, 11, 9, 0]),
        (["12:58", "12:59", "01:00", "01:01"], range(4)),
        (["59:58", "59:59", "00:00", "00:01"], range(4)),
    ],
    ids=[
        "repeated",
        "unordered",
        "midnight",
        "coarse",
        "newest first",
        "12-hour clock",
        "minutes and seconds",
    ],
)
def test_dates_need_not_rise(command, stamps, times):
    rows = [f"{stamp},{3 * time}.5" for stamp, time in zip(stamps, times, strict=True)]
    Path("in.csv").write_text("\n".join(["time,y", *rows]))
    command("detrend", "in.csv", "-o", "out.npy")
    assert_allclose(np.load("out.npy"), 0, atol=1e-10)


def test_dates_that_read_both_ways_are_refused_unless_even(command):
    for days, code in (((1, 2, 3, 4), 0), ((1, 2, 3, 11), 2)):
        Path("in.csv").write_text("date,y\n" + "".join(f"{day:02}/01/2020,{day}.5\n" for day in days))
        result = command("detrend", "in.csv", "-o", "out.npy", code=code)
    assert "either the day or the month" in result.err
    assert_allclose(np.load("out.npy"), 0, atol=1e-10)


def test_months_differ_in_length():
    months = np.arange("2020-01", "2021-01", dtype="M8[M]")
    assert_allclose(tk.detrend(months.astype("M8[D]").astype(float), times=months), 0, atol=1e-9)


def test_first_dates_without_values_are_rows(command):
    Path("in.csv").write_text(
        "time,y\n2020-01-01,\n2020-01-02,\n2020-01-03,1.5\n2020-01-04,2.5\n2020-01-06,4.5\n"
    )
    command("detrend", "in.csv", "-o", "out.npy", "--skipna")
    assert_allclose(np.load("out.npy").ravel(), [np.nan, np.nan, 0, 0, 0], atol=1e-12)
