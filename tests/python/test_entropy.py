import itertools
from collections import Counter
from math import log2

import imageio.v3
import nibabel
import numpy as np
import pytest
import twinkern as tk
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import uniform_filter
from scipy.signal import fftconvolve
from scipy.stats import entropy
from skimage.filters import rank
from twinkern._entropy import entropy_map

WHOLE = 999


def close(found, expected):
    assert found.dtype == np.float32
    assert_allclose(found, expected, rtol=0, atol=2e-6)


def entropy_of(values):
    return -sum(count / len(values) * log2(count / len(values)) for count in Counter(values).values())


def bins_used(measure, *inputs, window=13, bins=None):
    return [
        used.bins
        for used in entropy_map(measure, inputs, window, bins, None, None, "crop", 2, None, "cpu", None)[1]
    ]


@st.composite
def scenes(draw, least_rank):
    shape = draw(array_shapes(min_dims=least_rank, max_dims=3, min_side=1, max_side=7))
    footprint = draw(
        arrays(bool, array_shapes(min_dims=len(shape), max_dims=len(shape), max_side=6)).filter(np.any)
    )
    random = np.random.default_rng(draw(st.integers(0, 2**32)))
    a, b = random.integers(0, draw(st.sampled_from([2, 6, 256])), (2, *shape), np.uint8)
    return a, b, footprint, draw(st.sampled_from([None, random.random(shape) < 0.7]))


@given(scenes(least_rank=2))
def test_entropy_matches_scikit_image(on, scene):
    image, _, footprint, mask = scene
    close(tk.local_entropy(image, footprint, mask=mask, **on), rank.entropy(image, footprint, mask=mask))


@given(scenes(least_rank=1), st.sampled_from(["crop", "symmetric", "wrap"]))
def test_two_input_measures_match_plain_counting(on, scene, border):
    a, b, footprint, mask = scene
    halo = [(width // 2, (width - 1) // 2) for width in footprint.shape]
    mode = "constant" if border == "crop" else border
    padded = [np.pad(each, halo, mode) for each in (a, b, np.ones(a.shape, bool) if mask is None else mask)]
    first, second, joint = np.zeros((3, *a.shape))
    for point in np.ndindex(a.shape):
        box = tuple(slice(at, at + width) for at, width in zip(point, footprint.shape, strict=True))
        x, y = (each[box][footprint & padded[2][box]].tolist() for each in padded[:2])
        first[point], second[point], joint[point] = (
            entropy_of(x),
            entropy_of(y),
            entropy_of(list(zip(x, y, strict=True))),
        )

    options = {"bins": "distinct", "mask": mask, "border": border, **on}
    mutual = tk.local_mutual_information(a, b, footprint, **options)
    close(tk.local_joint_entropy(a, b, footprint, **options), joint)
    close(tk.local_conditional_entropy(a, b, footprint, **options), joint - second)
    close(mutual, first + second - joint)
    assert not np.signbit(mutual).any()
    normalized = 2 * (first + second - joint) / np.where(first + second > 0, first + second, 1)
    close(tk.local_mutual_information(a, b, footprint, normalized=True, **options), normalized)


@pytest.mark.parametrize(
    ("values", "dtype", "expected"),
    [
        ([0, 4096, 8192], "uint16", log2(3)),
        ([-3, -2, -1], "int16", log2(3)),
        ([-128, 0, 127], "int8", log2(3)),
        ([1, 9, 0.1], "float64", log2(3)),
        ([0.1, 0.1005, 0.101], "float32", log2(3)),
        ([254, 255], "uint8", 1),
        ([0, 255], "uint8", 1),
        ([True, False], "bool", 1),
        ([2**63 - 1, 2**63 - 2, -(2**63), -1], "int64", 2),
        ([2**64 - 1, 2**64 - 2, 0, 1], "uint64", 2),
        ([0.0, -0.0, 1, 1, np.nan], "float16", 1),
        ([np.inf, -np.inf, 0, 1e300], "float64", 2),
        ([-1.7e308, 0.5, 1.7e308, np.inf], "float64", log2(3)),
        ([-3e38, 0.5, 3e38], "float32", log2(3)),
        ([np.nan, np.nan], "float32", 0),
        ([1, 2], ">i4", 1),
    ],
)
def test_no_type_is_narrowed(on, values, dtype, expected):
    close(tk.local_entropy(np.array(values, dtype), WHOLE, **on), expected)


def test_small_known_answers(on):
    close(tk.local_entropy([0, 1, 2, 3], 3, **on), [1, log2(3), log2(3), 1])
    assert_array_equal(tk.local_entropy([0, 1, 2, 3], 3, mask=[1, 0, 1, 1], **on), [0, 1, 1, 1])
    assert_array_equal(tk.local_entropy(np.full((9, 20), 0.3), 5, **on), 0)
    assert_array_equal(tk.local_entropy([5, 6, 7, 8], WHOLE, **on), 2)
    close(tk.local_entropy([5, 6, 7, 8], WHOLE, base=np.e, **on), np.log(4))
    a, b = [0, 0, 1, 1], [0, 1, 0, 1]
    assert_array_equal(tk.local_joint_entropy(a, b, WHOLE, **on), 2)
    assert_array_equal(tk.local_conditional_entropy(a, b, WHOLE, **on), 1)
    assert_array_equal(tk.local_mutual_information(a, b, WHOLE, **on), 0)
    assert tk.local_entropy(np.zeros((0, 4)), 3, **on).shape == (0, 4)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize("limits", [None, (0.3, 70.1)])
def test_equal_bins_have_numpys_edges(on, dtype, limits):
    random = np.random.default_rng(0)
    for bins in (1, 7, 100, 257):
        values = random.uniform(-5, 90, 300).astype(dtype)
        edges = np.histogram_bin_edges(values, bins, limits).astype(dtype)
        if dtype != "int32":
            values = np.concatenate(
                [values, edges, np.nextafter(edges[1:], -np.inf), np.nextafter(edges[:-1], np.inf)]
            )
        counts = np.histogram(values, bins, limits)[0]
        found = tk.local_entropy(values, 2 * len(values), bins=bins, range=limits, **on)
        close(found, entropy_of(np.repeat(np.arange(bins), counts).tolist()))


def test_bins_ignore_masked_values_and_may_differ_between_inputs(on):
    close(tk.local_entropy([0.0, 0.4, 0.6, 1.0, 1e9], WHOLE, bins=2, mask=[1, 1, 1, 1, 0], **on), 1)
    a, b = np.arange(8), np.arange(8) % 4
    close(tk.local_joint_entropy(a, b, WHOLE, bins=(2, "distinct"), **on), 3)
    close(tk.local_joint_entropy(a, b, WHOLE, bins=(1, 2), **on), 1)
    close(tk.local_joint_entropy(a, b, WHOLE, range=(None, (0, 1)), **on), 2)
    close(tk.local_joint_entropy(a, b, WHOLE, range=(0, 1), **on), 1)


def test_a_vast_offset_changes_no_bin(on):
    steps = np.arange(40)
    assert_array_equal(
        tk.local_mutual_information(steps + 2**62, steps, 27, **on),
        tk.local_mutual_information(steps, steps, 27, **on),
    )
    close(tk.local_entropy(steps[:4] - 2**60, WHOLE, bins=4, **on), 2)
    with pytest.raises(ValueError, match="range is too narrow"):
        tk.local_entropy(steps + 2**60, 3, range=(2**60 + 1, 2**60 + 2), **on)


def test_widths_for_other_axes_are_no_footprint():
    with pytest.raises(ValueError, match="window has 2 axes"):
        tk.local_entropy(np.arange(6), (3, 3))


def test_automatic_bins():
    random = np.random.default_rng(0)
    whole = random.integers(0, 5000, (13, 13, 13)).astype("float32")
    assert bins_used("joint", whole, whole + 0.5) == ["distinct", 256]
    assert bins_used("mi", whole, whole % 3 * 1e6 + 0.5) == [28, "distinct"]
    assert bins_used("conditional", whole % 28, whole % 29) == ["distinct", 28]
    assert bins_used("mi", whole[0], whole[1], window=9) == [9, 9]


def test_two_sixteen_bit_inputs_with_distinct_bins(on):
    a, b = np.random.default_rng(0).integers(0, 65536, (2, 40, 50, 60), np.uint16)
    a[:, ::2], b[:, ::2] = a[:, 1::2], b[:, 1::2]
    a[0, 0, :2] = b[0, 0, :2] = 0, 65535
    close(tk.local_joint_entropy(a, b, (4, 2, 4), **on)[5:-5, 1::2, 5:-5], 4)


def test_counts_do_not_overflow_in_a_huge_window(on):
    image = np.zeros((3, 2, 2), np.uint8)
    image[0] = 1
    ones = [np.count_nonzero(np.arange(z - 50, z + 51) % 3 == 0) for z in range(3)]
    expected = [entropy_of([1] * count + [0] * (101 - count)) for count in ones]
    close(tk.local_entropy(image, 101, border="wrap", **on)[:, 1, 1], expected)


def test_an_axis_of_width_one_is_a_batch_in_any_layout(on):
    series = np.random.default_rng(0).integers(0, 9, (5, 6, 7, 3, 2))
    found = tk.local_entropy(series, (3, 4, 5, 1, 1), **on)
    for frame in itertools.product(range(3), range(2)):
        assert_array_equal(
            found[(..., *frame)], tk.local_entropy(series[(..., *frame)].copy(), (3, 4, 5), device="cpu")
        )
    assert_array_equal(tk.local_entropy(series.T.copy(), (1, 1, 5, 4, 3), **on).T, found)


def test_an_image_in_many_pieces_has_the_bits_of_its_parts(on):
    image = np.random.default_rng(0).integers(0, 2**40, (2, 900, 1100)) // 2**24 << 20
    found = tk.local_mutual_information(image[0], image[1], 3, bins="distinct", **on)
    part = tk.local_mutual_information(*image[:, 399:601, 499:701], 3, bins="distinct", device="cpu")
    assert_array_equal(found[400:600, 500:700], part[1:-1, 1:-1])


def test_independent_noise_shows_the_documented_bias():
    a, b = np.random.default_rng(0).integers(0, 360, (2, 32, 32, 32))
    assert tk.local_mutual_information(a, b, 13, bins="distinct", border="wrap").mean() == pytest.approx(
        5.65, abs=0.01
    )
    assert tk.local_mutual_information(a, b, 13, border="wrap").mean() == pytest.approx(0.25, abs=0.02)


def test_camera(on, data):
    found = tk.local_entropy(imageio.v3.imread(data / "volumes/image2d/camera.png"), 9, **on)
    assert_allclose(
        [found.mean(dtype=float), found[256, 256], found[0, 0]], [3.5561376, 3.1950783, 0.9895875], atol=2e-6
    )


def test_mri_pair(on, data):
    around = np.s_[39:52, 48:61, 39:52]
    t1, t2 = (
        nibabel.load(data / f"volumes/mri/avg152{name}.nii.gz").dataobj.get_unscaled()[around]
        for name in ("T1", "T2")
    )
    maps = [
        tk.local_entropy(t1, 13, **on),
        tk.local_entropy(t2, 13, **on),
        tk.local_joint_entropy(t1, t2, 13, **on),
        tk.local_mutual_information(t1, t2, 13, bins="distinct", **on),
    ]
    assert_allclose(
        [each[6, 6, 6] for each in maps], [6.657880, 6.794587, 10.282120, 3.170347], rtol=0, atol=2e-6
    )


def test_an_mri_shares_nothing_with_its_shuffle(data):
    image = np.asarray(nibabel.load(data / "volumes/nifti/anatomical.nii").dataobj)
    shuffled = np.random.default_rng(0).permutation(image.ravel()).reshape(image.shape)
    inner = np.s_[6:-6, 6:-6, 6:-6]
    assert tk.local_mutual_information(image, shuffled, 13)[inner].max() < 0.35
    assert tk.local_mutual_information(image, image, 13)[inner].mean() > 1
    assert tk.local_mutual_information(image, shuffled, 13, bins="distinct")[inner].mean() > 10


@pytest.mark.parametrize(
    ("changes", "error", "words"),
    [
        ({"b": np.zeros((4, 4))}, ValueError, "a is 4x5 but b is 4x4"),
        ({"mask": np.zeros(4)}, ValueError, "but mask is of length 4"),
        ({"window": 0}, ValueError, "window has a width of 0"),
        ({"window": (3, -1)}, ValueError, "window has a width of -1"),
        ({"window": (3, 3, 3)}, ValueError, "window has 3 axes"),
        ({"window": 2.5}, TypeError, "window is 2.5"),
        ({"window": np.zeros((3, 3))}, ValueError, "window is an empty footprint"),
        ({"window": 10**6, "border": "wrap"}, ValueError, "over the limit"),
        ({"bins": 0}, ValueError, "bins is 0"),
        ({"bins": "many"}, ValueError, "bins is 'many'"),
        ({"range": (2, 1)}, ValueError, r"range is \(2, 1\)"),
        ({"range": 3}, ValueError, "range is 3"),
        ({"border": "reflect"}, ValueError, "border is 'reflect'"),
        ({"base": 1}, ValueError, "base is 1"),
        ({"b": np.zeros((4, 5), complex)}, TypeError, "b is complex128"),
        ({"a": np.zeros((2,) * 4), "b": np.zeros((2,) * 4)}, ValueError, "window is one width"),
        (
            {"a": np.zeros((2,) * 4), "b": np.zeros((2,) * 4), "window": (3,) * 4},
            ValueError,
            "three axes at most",
        ),
        ({"window": np.outer([1, 2, 1], [1, 2, 1])}, ValueError, "window is a footprint with the weights"),
        ({"bins": [0, 2, 1]}, ValueError, "bins has the edge 1 after 2"),
        ({"bins": [0, np.nan, 1]}, ValueError, "edges must increase"),
        ({"bins": [0, 1, 2], "range": (0, 1)}, ValueError, "leave range out"),
    ],
)
def test_bad_input_is_named(changes, error, words):
    with pytest.raises(error, match=words):
        tk.local_joint_entropy(**{"a": np.zeros((4, 5)), "b": np.zeros((4, 5)), "window": 3, **changes})


@pytest.mark.parametrize("labels", [2, 7, 8, 16, 40])
@pytest.mark.parametrize("window", [(9, 12, 15), (31, 1, 45), (41, 41, 41)])
def test_few_labels_in_a_large_box_match_box_filters(on, labels, window):
    random = np.random.default_rng(labels)
    image, mask = random.integers(0, labels, (45, 50, 140), np.uint8), random.random((45, 50, 140)) < 0.9
    shares = [uniform_filter(1.0 * (image == each) * mask, window, mode="constant") for each in range(labels)]
    close(tk.local_entropy(image, window, mask=mask, **on), entropy(np.clip(shares, 0, None), base=2))


def by_convolution(image, footprint, border):
    halo = [(width // 2, (width - 1) // 2) for width in footprint.shape]
    padded = np.pad(image + 1, halo, "constant" if border == "crop" else border)
    counts = [
        fftconvolve(1.0 * (padded == label), np.flip(footprint), "valid") for label in np.unique(image) + 1
    ]
    return entropy(np.round(counts), base=2)


@pytest.mark.parametrize("border", ["crop", "symmetric", "wrap"])
@pytest.mark.parametrize(
    ("shape", "window", "labels"),
    [
        ((30, 12, 12), (29, 11, 30), 2),
        ((9, 40, 41), (7, 8, 9), 100),
        ((300, 420), (12, 33), 8),
        ((3, 90, 70), (1, 41, 20), 40),
        ((20, 30), (300, 301), 40),
    ],
)
def test_a_box_of_any_size_follows_the_border(on, shape, window, labels, border):
    image = (np.random.default_rng(0).random(shape) ** 4 * labels).astype("int16")
    close(
        tk.local_entropy(image, window, border=border, **on), by_convolution(image, np.ones(window), border)
    )


@pytest.mark.parametrize("labels", [3, 16, 17, 250])
@pytest.mark.parametrize(("shape", "width"), [((20, 21, 70), 7), ((18, 20, 22), 21), ((60, 150), 15)])
def test_a_ball_with_counts_both_small_and_large(on, shape, width, labels):
    image = (np.random.default_rng(0).random(shape) ** 4 * labels).astype("int16")
    ball = np.square(np.indices((width,) * len(shape)) - width // 2).sum(axis=0) <= (width // 2) ** 2
    close(tk.local_entropy(image, ball, border="wrap", **on), by_convolution(image, 1.0 * ball, "wrap"))


def same_as_on_the_cpu(on, function, *arguments, **options):
    expected = function(*arguments, **options, device="cpu")
    np.testing.assert_array_equal(function(*arguments, **options, **on), expected)


@pytest.mark.parametrize("border", ["crop", "symmetric", "wrap"])
@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_three_by_three_has_the_same_bits_everywhere(on, dtype, border):
    image = np.random.default_rng(0).integers(0, 4, (3, 70, 203)).astype(dtype)
    for each in (image, image[:, ::-1, ::2], image[:, :, ::-1]):
        same_as_on_the_cpu(on, tk.local_entropy, each, (1, 3, 3), border=border)
    same_as_on_the_cpu(on, tk.local_entropy, image, (1, 3, 3), border=border, bins=3, range=(1, 3))


@pytest.mark.parametrize("window", [7, 13, 15])
def test_windows_may_slide_from_many_labels_into_one(on, window):
    random = np.random.default_rng(0)
    a, b = random.integers(0, 700, (2, 70, 20, 27), np.int16)
    a[30:50, 4:], b[20:50] = 0, 0
    same_as_on_the_cpu(on, tk.local_mutual_information, a, b, window, bins="distinct", mask=a < 650)


def test_a_byte_for_each_label_in_a_wide_box(on):
    image = np.random.default_rng(0).integers(0, 256, (30, 40, 300), np.uint8)
    same_as_on_the_cpu(on, tk.local_entropy, image, (25, 31, 41), border="symmetric")
