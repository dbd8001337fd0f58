import math
import tracemalloc
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
import scipy.signal
import twinkern as tk
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.sameness import first_difference

FUNCTIONS = [tk.sum, tk.mean, tk.var, tk.std, tk.min, tk.max, tk.remove_dc, tk.detrend]
TYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "uint16",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    ml_dtypes.bfloat16,
    "float32",
    "float64",
    "complex64",
    "complex128",
]


def noise(shape, dtype, seed=0):
    real, imaginary = np.random.default_rng(seed).uniform(0, 100, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def test_rows_of_ones(on):
    ones = np.ones((6, 128), np.float32)
    centred, means = tk.remove_dc(ones, return_mean=True, **on)
    assert_array_equal(tk.sum(ones, **on), [128] * 6)
    assert_array_equal([tk.mean(ones, **on), means], 1)
    assert_array_equal(centred, 0)


@given(
    st.sampled_from(FUNCTIONS),
    st.sampled_from(TYPES),
    st.integers(1, 9),
    st.integers(1, 140) | st.integers(1000, 5000),
    st.booleans(),
)
def test_a_row_has_the_same_bits_however_it_is_stored(on, function, dtype, rows, length, skipna):
    x = noise((rows, length), dtype, length)
    alone = np.array([function(row, skipna=skipna, device="cpu", threads=1) for row in x])
    shifted = np.empty(x.size + 1, x.dtype)[1:].reshape(x.shape)
    shifted[...] = x
    for stored in (x, np.asfortranarray(x), shifted, x[::-1, ::-1].copy()[::-1, ::-1]):
        assert first_difference({"x": function(stored, skipna=skipna, **on)}, {"x": alone}) is None


@pytest.mark.parametrize("dtype", TYPES)
def test_result_types(dtype):
    x = noise((2, 5), dtype)
    kind, complex_ = x.dtype.kind, x.dtype.kind == "c"
    single = x.itemsize <= 2 or x.dtype in (np.float32, np.complex64)
    real = np.dtype("float32" if single else "float64")
    floating = x.dtype if complex_ else real
    total = {"b": "int64", "i": "int64", "u": "uint64"}.get(kind, floating)
    assert [function(x).dtype for function in FUNCTIONS] == [
        total,
        floating,
        real,
        real,
        x.dtype,
        x.dtype,
        floating,
        floating,
    ]


def test_offsets_and_lengths_cost_no_accuracy(on):
    columns = np.tile(np.float32([100, -100]), (10**6, 1))
    assert_array_equal([tk.mean(columns, 0, **on), tk.std(columns, 0, **on)], [[100, -100], [0, 0]])
    channels = np.full((3, 384), 100, np.int16)
    assert_array_equal([tk.mean(channels, **on), tk.sum(channels, **on)], [[100] * 3, [38400] * 3])
    stamps = 1_700_000_000_000_000_000 + np.array([1, 2, 3, 6])
    assert_array_equal(tk.remove_dc(stamps, **on), [-2, -1, 0, 3])
    assert tk.var(stamps, **on) == 3.5
    assert tk.mean(np.array([1000, -999, 0]), **on) == 1 / 3
    assert tk.var(np.array([0, 2**64 - 1], np.uint64), **on) == 2.0**126

    x = noise((3_000_001,), "float32") + np.float32(1e4)
    exact = math.fsum(x) / len(x)
    assert abs(float(tk.mean(x, **on)) - exact) <= np.spacing(np.float32(exact)) / 2


def test_an_outlier_in_front_does_not_cancel_the_variance(on):
    x = noise((20001,), "float64")
    x[0] = 1e12
    values = [Fraction(value) for value in x]
    mean = sum(values) / len(values)
    assert tk.var(x, **on) == pytest.approx(
        float(sum((value - mean) ** 2 for value in values) / len(values)), rel=1e-15, abs=0
    )


@pytest.mark.parametrize("trend", ["constant", "linear"])
def test_a_constant_row_detrends_to_exactly_zero(on, trend):
    for row in [
        np.full(4096, 1000000.0625, np.float32),
        *(np.full(length, 0.1) for length in (1, 3, 49, 1025, 300_007)),
    ]:
        assert_array_equal(tk.detrend(row, type=trend, **on), 0)
        assert tk.mean(row, **on) == row[0]


def test_nan_spoils_its_own_row_only(on):
    x = np.array([[1, 2, 3], [1, np.nan, 3], [np.nan, 5, np.nan], [np.nan] * 3])
    nan = np.nan
    assert_array_equal(tk.detrend(x, **on), [[0] * 3, [nan] * 3, [nan] * 3, [nan] * 3])
    assert_array_equal(tk.detrend(x, skipna=True, **on), [[0] * 3, [0, nan, 0], [nan, 0, nan], [nan] * 3])
    for function, plain, skipped in [
        (tk.sum, 6, [4, 5, 0]),
        (tk.mean, 2, [2, 5, nan]),
        (tk.var, 2 / 3, [1, 0, nan]),
        (tk.min, 1, [1, 5, nan]),
        (tk.max, 3, [3, 5, nan]),
    ]:
        assert_array_equal(function(x, **on), [plain, nan, nan, nan])
        assert_array_equal(function(x, skipna=True, **on), [plain, *skipped])


@pytest.mark.parametrize("shape", [(6, 70_000), (3000, 40), (3001, 41)])
def test_skipna_finds_an_origin_behind_any_gap(on, shape):
    x = np.full(shape, 0.1)
    for row, gap in enumerate((1, 9, shape[1] // 2, shape[1] - 1, shape[1])):
        x[row, :gap] = np.nan
    for stored in (x, np.asfortranarray(x)):
        assert_array_equal(tk.remove_dc(stored, skipna=True, **on), x - x)


@pytest.mark.parametrize("dtype", ["uint8", "float16", "float32", "int64", "complex128"])
@pytest.mark.parametrize("shape", [(700, 20, 3), (9, 5, 1001), (30, 150, 7), (2, 500, 70), (3, 1500, 2)])
def test_a_middle_axis_has_the_bits_of_contiguous_rows(on, dtype, shape):
    x = noise(shape, dtype)
    for function in FUNCTIONS:
        expected = function(x.swapaxes(1, 2).copy(), device="cpu", threads=1)
        found = function(x, 1, **on)
        assert_array_equal(found.swapaxes(1, -1), expected, strict=True)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint32", *TYPES[9:11]])
@pytest.mark.parametrize("shape", [(36, 64), (40, 260), (5, 1301), (132, 1300), (2, 70_000)])
def test_narrow_types_have_the_bits_of_the_floats_that_hold_them(on, dtype, shape):
    wide = tk.mean(np.zeros(1, dtype)).dtype
    if np.dtype(dtype).kind in "iu":
        x = np.random.default_rng(0).integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)
    else:
        x = (noise(shape, wide) - 50).astype(dtype)
    for function in FUNCTIONS[1:]:
        for axis in (0, 1):
            expected = function(x.astype(wide), axis, device="cpu", threads=1)
            assert_array_equal(function(x, axis, **on).astype(wide), expected, strict=True)


@pytest.mark.parametrize("shape", [(300, 70), (7, 9000), (2, 300_000)])
@pytest.mark.parametrize("dtype", ["float64", "int32"])
def test_only_some_rows_are_summed_again_about_their_means(on, shape, dtype):
    x = noise(shape, dtype)
    x[::3, 0] = -2e9
    for stored in (x, np.asfortranarray(x)):
        found = tk.var(stored, **on)
        assert_allclose(found, x.astype(np.longdouble).var(1).astype(float), rtol=1e-14)
        assert_array_equal(found, tk.var(x, device="cpu", threads=1))


def test_the_mean_of_a_constant_survives_a_sum_that_float64_rounds(on):
    assert tk.mean(np.broadcast_to(np.int32(2**31 - 1), 9_000_001), **on) == 2**31 - 1


@pytest.mark.parametrize("dtype", TYPES[9:13])
def test_extremes_of_special_values(on, dtype):
    nan, inf = np.nan, np.inf
    x = np.array([[-nan, 1, -inf], [nan, inf, -2], [-0.0, -0.0, -0.0], [-inf] * 3, [nan, -nan, nan]], dtype)
    assert_array_equal(tk.max(x, **on).astype(float), [nan, nan, 0, -inf, nan])
    assert_array_equal(tk.min(x, **on).astype(float), [nan, nan, 0, -inf, nan])
    assert_array_equal(tk.max(x, skipna=True, **on).astype(float), [1, inf, 0, -inf, nan])
    assert_array_equal(tk.min(x, skipna=True, **on).astype(float), [-inf, -2, 0, -inf, nan])
    assert not np.signbit(tk.min(x, **on).astype(float)[2])


def test_infinities_behave_as_in_numpy(on):
    x = np.array([[np.inf, 1], [1, -np.inf], [np.inf, -np.inf]])
    for function in (tk.sum, tk.mean):
        assert_array_equal(function(x, **on), [np.inf, -np.inf, np.nan])
    assert_array_equal(tk.max(x, **on), [np.inf, 1, np.inf])
    assert np.isnan(tk.var(x, **on)).all()


@given(
    st.integers(0, 2),
    st.sampled_from(["linear", "l", "constant"]),
    st.lists(st.integers(0, 9), max_size=4),
    st.sampled_from(["float64", "complex128", "int32"]),
)
def test_detrend_matches_scipy(on, axis, trend, points, dtype):
    x = noise((9, 10, 11), dtype)
    assert_allclose(
        tk.detrend(x, axis, trend, points, **on),
        scipy.signal.detrend(x, axis, trend, points or 0),
        atol=1e-11,
    )


def test_more_than_two_to_the_thirty_one_elements(device):
    ones = np.broadcast_to(np.ones((400, 200), np.int8), (40000, 400, 200))
    sums = tk.sum(ones, device=device)
    assert sums.shape == (40000, 400)
    assert (sums == 200).all()


def test_in_place_needs_no_copy():
    x = noise((200, 5000), "float32")
    expected = tk.detrend(x)
    tracemalloc.start()
    assert tk.detrend(x, out=x, device="cpu") is x
    assert tracemalloc.get_traced_memory()[1] < x.nbytes / 100
    tracemalloc.stop()
    assert_array_equal(x, expected)


@pytest.mark.parametrize(
    ("name", "mean", "deviation"),
    [
        ("NumAcc1", 10000002, 1),
        ("NumAcc2", 1.2, 0.1),
        ("NumAcc3", 1000000.2, 0.1000000000349),
        ("NumAcc4", 10000000.2, 0.1000000005588),
        ("Michelso", 299.8524, 0.0790105478190518),
        ("Mavro", 2.001856, 0.000429123454003053),
        ("Lew", -177.435, 277.332168044316),
        ("Lottery", 518.958715596330, 291.699727470969),
    ],
)
def test_nist_certified_values(on, data, name, mean, deviation):
    x = np.array((data / f"signals/nist/{name}.dat").read_text().rsplit("--", 1)[1].split(), float)
    assert tk.mean(x, **on) == pytest.approx(mean, rel=1e-15, abs=0)
    assert tk.std(x, ddof=1, **on) == pytest.approx(deviation, rel=1e-12, abs=0)


def test_recordings_as_they_are_stored(on, data):
    folder = data / "signals"
    eeg = np.fromfile(folder / "test.eeg", "<i2").reshape(-1, 32)
    radar = np.fromfile(folder / "XLINE00.DT1", "<i2").reshape(164, -1)[:, 64:]
    ecg = np.fromfile(folder / "test01_00s.dat", "<i2").reshape(-1, 4)
    chirps = (
        np.load(folder / "simple_frame_1.npy")
        .view(float)
        .astype("uint16")
        .view("int16")
        .astype(float)
        .view(complex)
    )
    assert tk.mean(eeg, 0, **on)[0] == np.float32(0.23278481012658228)
    assert tk.mean(radar, **on)[0] == np.float32(-125.97421052631579)
    assert_array_equal(tk.sum(ecg, 0, **on), [114, 941, -119, -401])
    assert tk.mean(chirps, **on)[0].real == 14.1953125
    assert_allclose(tk.detrend(radar, **on), scipy.signal.detrend(radar.astype(float)), rtol=1e-7, atol=1e-9)


def test_bad_input_leaves_the_output_untouched(device):
    x, whole = noise((4, 6), "float32"), noise((4, 6), "int32")
    before = x.copy(), whole.copy()
    for error, words, call in [
        (ValueError, "axis is 2", lambda: tk.remove_dc(x, 2, out=x, device=device)),
        (ValueError, "out overlaps x", lambda: tk.detrend(x[:, 1:], out=x[:, :-1], device=device)),
        (
            ValueError,
            "out is 4x6 but the result is 4x5",
            lambda: tk.detrend(whole[:, 1:].astype("f4"), out=x, device=device),
        ),
        (TypeError, "out is int32", lambda: tk.mean(x, out=whole[:, 0], device=device)),
        (TypeError, "x is int32 and cannot hold", lambda: tk.detrend(whole, out=whole, device=device)),
        (ValueError, "break point 7", lambda: tk.detrend(x, bp=[7], out=x, device=device)),
        (ValueError, "type is 'cubic'", lambda: tk.detrend(x, type="cubic", out=x, device=device)),
        (ValueError, "are empty", lambda: tk.min(x[:, :0], out=x[:, 0], device=device)),
        (ValueError, "overflows uint64", lambda: tk.sum(np.array([2**63] * 2, np.uint64), device=device)),
    ]:
        with pytest.raises(error, match=words):
            call()
    assert_array_equal([x, whole], before)
