"""Automatic bins, edges and the bins of directions."""

import itertools

import dask.array as da
import nibabel
import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from twinkern._entropy import entropy_map
from twinkern._information import whole_measure


@pytest.mark.parametrize("dtype", ["uint8", "int16", "int32", "int64", "float16", "float32", "float64"])
@pytest.mark.parametrize("size", [150, 3000, 70_000, 300_000])
def test_automatic_bins_lie_between_exact_percentiles(on, dtype, size):
    random = np.random.default_rng(size)
    values = np.clip(random.normal(100 * (dtype == "uint8"), 30, size), -120, 250).astype(dtype)
    mask = random.random(size) < 0.9
    if values.dtype.kind == "f":
        values[:3] = np.nan, np.inf, -np.inf
    ordered = np.sort(values[mask & np.isfinite(values)])
    tail = len(ordered) // 200
    _, (used, _) = entropy_map(
        "mi", [values, values], 9, None, None, mask, "crop", 2, None, on["device"], None
    )
    assert used.range == (ordered[tail], ordered[-1 - tail])
    assert (used.edges[0], used.edges[-1]) == (ordered[0], ordered[-1])


def sampled_places(size):
    """Those of Sieve::sample, for 2**17 points or more."""
    number, golden = np.arange(4096, dtype="uint64"), np.uint64(0x9E3779B97F4A7C15)
    once = number * golden
    return (size * number + (((once ^ once >> 29) * golden >> 32) * size >> 32)) // 4096


@pytest.mark.parametrize("kind", ["sorted", "tied", "wide samples", "narrow samples"])
def test_percentiles_are_exact_whatever_the_sample_shows(on, kind):
    values = np.random.default_rng(0).normal(size=1 << 21)
    if kind == "sorted":
        values.sort()
    elif kind == "tied":
        values = np.clip(np.round(values, 2), 0, 2.55)
    else:
        values[sampled_places(values.size)] *= 100 if kind == "wide samples" else 0.01
    ordered, tail = np.sort(values), values.size // 200
    _, (used,) = whole_measure("entropy", [values], None, None, None, 2, on["device"], None)
    assert used.range == (ordered[tail], ordered[-1 - tail])
    assert (used.edges[0], used.edges[-1]) == (ordered[0], ordered[-1])


@pytest.mark.parametrize("dtype", ["int16", "int64", "float32", "float64"])
def test_no_chunking_changes_the_percentiles(dtype):
    a, b = (np.random.default_rng(0).standard_t(2, (2, 60, 70)) * 100).astype(dtype)
    lazy = tk.local_mutual_information(da.from_array(a, (17, 31)), b, 5)
    assert_array_equal(lazy.compute(), tk.local_mutual_information(a, b, 5))


@pytest.mark.parametrize("bins", [None, 7, "distinct"])
@pytest.mark.parametrize("dtype", ["uint8", "float32", "float64"])
def test_the_bins_that_are_returned_give_the_same_map(on, bins, dtype):
    a, b = np.random.default_rng(0).gamma(2, 20, (2, 40, 50)).clip(0, 255).astype(dtype)
    found, used = tk.local_mutual_information(a, b, 7, bins=bins, return_bins=True, **on)
    assert_array_equal(tk.local_mutual_information(a, b, 7, bins=used, **on), found)
    found, used = tk.local_entropy(a, 7, bins=bins, return_bins=True, **on)
    assert_array_equal(tk.local_entropy(a, 7, bins=used, **on), found)


def test_edges_are_numpys(on):
    edges = [-np.inf, 0, 0.1, 0.5, 3]
    values = np.array([-7, 0, 0.05, 0.1, 0.5, 2, 3, 3.5, np.nan])
    shares = np.histogram(values, edges)[0] / 7
    assert_allclose(tk.local_entropy(values, 99, bins=edges, **on), -shares @ np.log2(shares), atol=2e-6)


@pytest.mark.parametrize("window", [7, 13])
def test_automatic_bins_survive_real_images(data, window):
    t1, t2 = (nibabel.load(data / f"volumes/mri/avg152{name}.nii.gz").get_fdata() for name in ("T1", "T2"))
    brain = t1 > 0.35 * t1.max()
    spiked = t1.copy()
    spiked[45, 54, 45] = 10 * t1.max()
    for measure in (
        lambda a: tk.local_mutual_information(a, t2, window),
        lambda a: tk.local_entropy(a, window),
    ):
        assert measure(spiked)[brain].mean() == pytest.approx(measure(t1)[brain].mean(), rel=0.01)

    def score(other):
        return tk.local_mutual_information(t1, other, window, normalized=True)[brain]

    aligned = score(t2)
    assert np.mean(aligned == 0) <= 0.01
    for axis in range(3):
        assert np.mean(score(np.roll(t2, 2, axis)) < aligned) >= 0.85
    assert score(np.random.default_rng(0).permutation(t2.ravel()).reshape(t2.shape)).mean() < 0.08


def test_directions_in_the_plane(on):
    degrees = np.arange(360) + 0.25
    vectors = np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])
    assert_array_equal(tk.direction_bins(vectors * 1e-200, **on), np.arange(360))
    exact = [[1, 0], [3, 3], [0, 1], [-1, 0], [0, -2], [1, -1e-30], [0, 0], [np.nan, 1]]
    assert_array_equal(tk.direction_bins(exact, **on), [0, 45, 90, 180, 270, 0, np.nan, np.nan])


@pytest.mark.parametrize("bins", [1, 2, 3, 8, 14, 33, 360])
def test_patches_of_the_sphere_have_equal_areas(on, bins):
    # A Fibonacci lattice, which is uniform by area.
    count = 360_000
    z, turn = 1 - (2 * np.arange(count) + 1) / count, np.arange(count) * np.pi * (3 - 5**0.5)
    vectors = np.column_stack([np.sqrt(1 - z * z) * np.cos(turn), np.sqrt(1 - z * z) * np.sin(turn), z])
    labels = tk.direction_bins(vectors * 1e300, bins, **on)
    assert labels.dtype == np.float32
    assert_allclose(np.bincount(labels.astype(int)), np.full(bins, count / bins), rtol=0.01)


@pytest.mark.parametrize("rank", [2, 3])
def test_noise_moves_no_axis_or_diagonal_out_of_its_bin(rank):
    along = np.array([each for each in itertools.product((-1, 0, 1), repeat=rank) if any(each)], float)
    noisy = along[:, None] + np.random.default_rng(0).uniform(-1e-4, 1e-4, (len(along), 40, rank))
    for bins in range(3, 400):
        assert not np.ptp(tk.direction_bins(noisy, bins), axis=1).any(), bins
