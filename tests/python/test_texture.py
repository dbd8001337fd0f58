import itertools

import dask.array as da
import numpy as np
import pytest
import twinkern as tk
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import entropy


def features_of(p):
    i, j = np.indices(p.shape)
    marginal, joint = entropy(p.sum(0), base=2), entropy(p.ravel(), base=2)
    mutual, mean = max(2 * marginal - joint, 0), (p * i).sum()
    variance = (p * (i - mean) ** 2).sum()
    return {
        "joint_entropy": joint,
        "sum_entropy": entropy(np.bincount((i + j).ravel(), p.ravel()), base=2),
        "difference_entropy": entropy(np.bincount(abs(i - j).ravel(), p.ravel()), base=2),
        "imc1": -mutual / marginal if marginal else 0,
        "imc2": np.sqrt(1 - np.exp(-2 * mutual)),
        "joint_energy": (p * p).sum(),
        "contrast": (p * (i - j) ** 2).sum(),
        "inverse_difference_moment": (p / (1 + (i - j) ** 2)).sum(),
        "correlation": (p * (i - mean) * (j - mean)).sum() / variance if marginal else 1,
    }


def by_definition(levels, inside, distance):
    """Of one window."""
    found, points = [], set(map(tuple, np.argwhere(inside)))
    for step in itertools.product((-distance, 0, distance), repeat=levels.ndim):
        matrix = np.zeros((levels.max() + 1,) * 2)
        for point in points if step > (0,) * levels.ndim else ():
            if (partner := tuple(np.add(point, step))) in points:
                matrix[levels[point], levels[partner]] += 1
        if matrix.any():
            found.append(features_of((matrix + matrix.T) / (2 * matrix.sum())))
    return {name: np.mean([each[name] for each in found] or 0) for name in tk._texture.FEATURES}


@settings(max_examples=60)
@given(st.data(), st.sampled_from(["crop", "symmetric", "wrap"]), st.integers(1, 2))
def test_features_follow_their_definitions(choices, border, distance):
    shape = choices.draw(array_shapes(max_dims=3, max_side=9))
    widths = array_shapes(min_dims=len(shape), max_dims=len(shape), max_side=5).filter(
        lambda each: max(each) > distance
    )
    footprint = choices.draw(
        st.one_of(widths.map(lambda each: np.ones(each, bool)), arrays(bool, widths).filter(np.any))
    )
    random = np.random.default_rng(choices.draw(st.integers(0, 2**32)))
    image = random.integers(0, choices.draw(st.sampled_from([1, 2, 20])), shape)
    mask = random.random(shape) < choices.draw(st.sampled_from([0.2, 0.8, 1]))
    maps = tk.local_glcm(image, footprint, mask=mask, border=border, distance=distance)
    halo = [(width // 2, (width - 1) // 2) for width in footprint.shape]
    levels, admitted = (np.pad(each, halo, border.replace("crop", "constant")) for each in (image, mask))
    for point in random.integers(0, shape, (4, len(shape))):
        box = tuple(map(slice, point, point + footprint.shape))
        found = {name: values[tuple(point)] for name, values in maps.items()}
        assert found == pytest.approx(
            by_definition(levels[box], admitted[box] & footprint, distance), 1e-6, 2e-6
        )


def test_the_ibsis_digital_phantom():
    """The values are those of pyradiomics 3.0.1 for the whole region."""
    slices = [
        "14411 14611 41641 44641",
        "14411 11611 01311 44611",
        "14400 11111 11011 11611",
        "14400 11111 11111 11611",
    ]
    phantom = np.array([[list(map(int, row)) for row in each.split()] for each in slices])
    found = {name: values[0, 0, 0] for name, values in tk.local_glcm(phantom, 9, mask=phantom).items()}
    expected = [2.399711, 1.922606, 1.562733, -0.156848, 0.519588, 0.302975, 5.32448, 0.617739, 0.15735]
    assert list(found.values()) == pytest.approx(expected, abs=2e-6)


def test_grey_levels():
    image = np.random.default_rng(0).normal(40, 60, (20, 30))

    def same(levels, **options):
        expected = tk.local_glcm(levels, 5, bins="distinct", mask=options.pop("inside", None))
        for name, values in tk.local_glcm(image, 5, **options).items():
            assert_array_equal(values, expected[name])

    same(np.floor(image / 25), bin_width=25)
    same(np.floor((image + 7) / 25), bin_width=25, range=(-7, 100), inside=(image >= -7) & (image <= 100))
    same(np.digitize(image, np.histogram_bin_edges(image, 16)[:-1]), bins=16)
    same(np.digitize(image, np.linspace(*np.sort(image, None)[[3, -4]], 33)[1:-1]))
    same(np.digitize(image, tk.local_glcm(image, 5, return_bins=True)[1][:-1]))


def test_no_chunking_layout_or_choice_of_features_changes_a_bit(on):
    random = np.random.default_rng(0)
    image, mask = random.standard_t(3, (130, 21, 23)), np.zeros((130, 21, 23), bool)
    mask[5:20, 3:15] = mask[60:, 8:, 4:9] = True
    expected = tk.local_glcm(image, (3, 5, 4), mask=mask, device="cpu", threads=1)
    lazy = tk.local_glcm(da.from_array(image, (70, 11, 23)), (3, 5, 4), mask=mask)
    for (name, values), chunked in zip(expected.items(), da.compute(*lazy.values()), strict=True):
        assert_array_equal(chunked, values)
        assert_array_equal(
            tk.local_glcm(np.asfortranarray(image), (3, 5, 4), name, mask=mask, **on)[name], values
        )
        assert not values[25:55].any()


@pytest.mark.parametrize(
    ("shape", "window", "bins"),
    [
        ((40, 21, 37), 5, 32),
        ((12, 11, 13), 7, 16),
        ((12, 11, 13), 3, 120),
        ((50, 60), 21, 85),
        ((20, 30), 3, 3000),
        ((9, 10, 11), 19, 4),
    ],
)
def test_any_size_of_matrix_or_window_has_the_same_bits_everywhere(on, shape, window, bins):
    random = np.random.default_rng(0)
    image, mask = random.random(shape), random.random(shape) < 0.9
    image[: len(image) // 2] = 0
    expected = tk.local_glcm(image, window, bins=bins, mask=mask, device="cpu")
    for features in (None, ["contrast", "joint_energy"], "imc2"):
        for name, values in tk.local_glcm(image, window, features, bins=bins, mask=mask, **on).items():
            assert_array_equal(values, expected[name])


def test_an_axis_of_width_one_is_a_batch_and_labels_are_kept():
    stack = xr.DataArray(np.random.default_rng(0).integers(0, 8, (3, 9, 10)), dims=("t", "y", "x"))
    contrast = tk.local_glcm(stack, {"y": 3, "x": 5})["contrast"]
    assert (contrast.name, contrast.dims) == ("contrast", stack.dims)
    assert_allclose(contrast[1], tk.local_glcm(stack.values[1], (3, 5))["contrast"], rtol=0)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"features": ["contrast", "homogeneity"]}, "features has 'homogeneity'; choose among"),
        ({"features": []}, "features is empty"),
        ({"distance": 0}, "distance is 0"),
        ({"distance": 3}, "holds no pair"),
        ({"bins": 5000}, "bins makes 5000 grey levels"),
        ({"bin_width": 1e-6}, "bin_width makes"),
        ({"bin_width": 0}, "bin_width is 0"),
        ({"bin_width": 1, "bins": 3}, "both given"),
        ({"bins": "distinct"}, "needs whole numbers"),
        ({"bins": [3, 2, 1]}, "edges must increase"),
        ({"window": 600, "border": "wrap"}, "over the limit"),
        ({"mask": np.ones(3)}, "but mask is of length 3"),
    ],
)
def test_bad_input_is_named(changes, words):
    with pytest.raises(ValueError, match=words):
        tk.local_glcm(**{"image": np.linspace(0, 9, 20).reshape(4, 5), "window": 3, **changes})
