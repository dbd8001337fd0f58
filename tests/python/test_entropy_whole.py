"""The measures of whole arrays."""

import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.stats
import twinkern as tk
import xarray as xr
from twinkern import _core

MEASURES = (tk.joint_entropy, tk.conditional_entropy, tk.mutual_information)


def counted(*inputs):
    ranks = [np.unique(each, return_inverse=True)[1].ravel() for each in inputs]
    return scipy.stats.entropy(np.unique(np.stack(ranks), axis=1, return_counts=True)[1], base=2)


def pair(dtype, spread, shape=(30, 40, 9)):
    random = np.random.default_rng(0)
    a = random.integers(0, 50, shape)
    return [
        ((each - 20 * (dtype[0] != "u")) * spread).astype(dtype)
        for each in (a, a // 3 + random.integers(0, 4, shape))
    ]


KINDS = [
    ("uint8", 5),
    ("int16", 600),
    ("int32", 1),
    ("int64", 2**55),
    ("uint64", 2**57),
    ("float16", 0.25),
    ("float32", 3),
    ("float32", 0.1),
    ("float64", 1e200),
]


@pytest.mark.parametrize(("dtype", "spread"), KINDS)
def test_distinct_values_match_plain_counting(on, dtype, spread):
    a, b = pair(dtype, spread)
    mask = np.random.default_rng(1).random(a.shape) < 0.6
    first, second, joint = counted(a[mask]), counted(b[mask]), counted(a[mask], b[mask])
    options = {"bins": "distinct", "mask": mask, **on}
    found = [tk.entropy(a, **options), *(measure(a, b, **options) for measure in MEASURES)]
    assert found == pytest.approx([first, joint, joint - second, first + second - joint], abs=1e-13)
    assert tk.mutual_information(a, b, normalized=True, **options) == pytest.approx(
        2 - 2 * joint / (first + second)
    )


def test_equal_bins_match_histogram2d(on):
    a, b = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 200_000).T
    counts = np.histogram2d(a, b, (32, 20))[0]
    expected = sum(scipy.stats.entropy(counts.sum(axis)) for axis in (0, 1)) - scipy.stats.entropy(
        counts.ravel()
    )
    assert tk.mutual_information(a, b, bins=(32, 20), base=np.e, **on) == pytest.approx(expected, abs=1e-13)
    assert tk.mutual_information(a, b, **on) == pytest.approx(-np.log2(1 - 0.8**2) / 2, rel=0.1)


@pytest.mark.parametrize("bins", [(700, 500), (70_000, 3), (1, 5000)])
def test_many_bins_are_summed_with_the_same_bits_everywhere(on, bins):
    a, b = np.maximum(np.random.default_rng(0).normal(size=(2, 400_000)), 0)
    counts = np.histogram2d(a, b, bins)[0]
    first, second, joint = (
        scipy.stats.entropy(each, base=2) for each in (counts.sum(1), counts.sum(0), counts.ravel())
    )
    found = [measure(a, b, bins=bins, **on) for measure in MEASURES]
    assert found == pytest.approx([joint, joint - second, first + second - joint], abs=1e-13)
    assert found == [measure(da.from_array(a, 150_000), b, bins=bins).compute() for measure in MEASURES]


def test_a_window_that_covers_the_arrays_gives_the_same():
    a, b = np.random.default_rng(0).standard_t(3, (2, 20, 30))
    assert tk.entropy(a) == pytest.approx(tk.local_entropy(a, 99)[0, 0], abs=2e-6)
    whole, bins = tk.mutual_information(a, b, return_bins=True)
    assert whole == pytest.approx(tk.local_mutual_information(a, b, 99, bins=bins)[0, 0], abs=2e-6)


def test_automatic_bins_go_by_the_points_that_count(on):
    a, b = np.random.default_rng(0).random((2, 300, 300))
    kept = np.broadcast_to(np.arange(300) < 3, a.shape)
    assert tk.mutual_information(a, b, mask=kept, **on) == tk.mutual_information(a[:, :3], b[:, :3])
    holed = np.where(kept, b, np.nan)
    assert [len(each) for each in tk.mutual_information(a, holed, return_bins=True, **on)[1]] == [12, 12]
    assert tk.mutual_information(da.from_array(a, 100), holed).compute() == tk.mutual_information(a, holed)


@pytest.mark.parametrize("points", [1000, 200_000])
def test_automatic_bins_keep_the_bias_small(points):
    a, noise = np.random.default_rng(0).normal(size=(2, points))
    assert tk.mutual_information(a, noise) < 3.5 / points**0.5
    assert tk.mutual_information(a, a + noise) == pytest.approx(0.5, abs=3.5 / points**0.5)
    labels = np.arange(points) % 20
    assert tk.mutual_information(labels, labels) == pytest.approx(np.log2(20))


def test_more_distinct_values_than_a_piece_holds(on):
    values = np.arange(1_200_000) % 1_100_000 * 2**20
    assert tk.entropy(values, **on) == pytest.approx(
        scipy.stats.entropy(np.bincount(values >> 20), base=2), abs=1e-10
    )


def test_nothing_to_count_is_zero(on):
    for values in ([], [np.nan], [3.5] * 9):
        assert tk.entropy(np.array(values), **on) == 0
        assert tk.mutual_information(np.array(values), np.array(values), normalized=True, **on) == 0


@pytest.mark.parametrize(("dtype", "spread"), KINDS)
@pytest.mark.parametrize("bins", [None, 9, "distinct"])
def test_no_chunking_or_layout_changes_a_bit(dtype, spread, bins):
    a, b = pair(dtype, spread)
    a[:15] = np.round(np.sort(a[:15], axis=0) / 2)
    mask = np.random.default_rng(1).random(a.shape) < 0.6
    for measure in MEASURES[::2]:
        expected = measure(a, b, bins=bins, mask=mask)
        assert measure(a.T, b.T.copy(), bins=bins, mask=mask.T) == expected
        assert measure(da.from_array(a, (15, 21, 9)), b, bins=bins, mask=mask).compute() == expected


def test_dask_can_send_a_histogram_between_processes():
    options = {"device": "cpu", "threads": 1, "base": 2} | tk._entropy.bin_options(
        "entropy", ["image"], None, None
    )
    counts = tk._information.count_bins("entropy", options, {"image": np.arange(8)}, None)
    assert pickle.loads(pickle.dumps(counts)).measure(_core.Information.entropy, 2) == 3


def test_labelled_arrays_are_matched_by_name():
    a, b = pair("int16", 1, (12, 12))
    first, second = xr.DataArray(a, dims=("y", "x")), xr.DataArray(b.T, dims=("x", "y"))
    assert tk.mutual_information(first, second) == tk.mutual_information(a, b)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="joint_entropy: a is of length 3 but b is of length 4"):
        tk.joint_entropy(np.zeros(3), np.zeros(4))
    with pytest.raises(ValueError, match="entropy: base is 1"):
        tk.entropy(np.zeros(3), base=1)
    with pytest.raises(ValueError, match="b has the shape"):
        tk.mutual_information(da.zeros(3), np.zeros(4))
