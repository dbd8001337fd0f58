import itertools

import ml_dtypes
import numpy as np
import pytest
import scipy.io
import twinkern as tk
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.cases import fractions


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("order", "CF")
def test_700_by_800(on, dtype, order):
    random = np.random.default_rng(0)
    a, x = (
        np.asarray(random.standard_normal((700, 800)), dtype, order),
        random.standard_normal(800).astype(dtype),
    )
    y = tk.gemv(a, x, **on)
    assert y.dtype == dtype
    assert np.all(np.abs(y - a.astype(np.longdouble) @ x) <= np.finfo(dtype).eps * (np.abs(a) @ np.abs(x)))


@given(st.integers(1, 9), st.integers(1, 140) | st.integers(1000, 5000))
def test_sums_and_products_share_their_order(on, rows, length):
    a = np.random.default_rng(length).standard_normal((rows, length))
    sums = tk.sum(a, device="cpu")
    for stored in (a, np.asfortranarray(a), np.pad(a, ((0, 0), (1, 2)))[:, 1:-2]):
        assert_array_equal(tk.gemv(stored, np.ones(length), **on), sums)
    assert tk.gemv(a[-1:], np.ones(length), **on) == sums[-1]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(
    ("rows", "length", "vectors"),
    [(70, 9001, 7), (600, 200, 37), (33, 70_000, 2), (1300, 100, 35), (9000, 13, 38)],
)
def test_each_of_several_vectors_gets_the_bits_that_it_gets_alone(on, dtype, rows, length, vectors):
    a = fractions((rows, length), dtype)
    x, y = fractions((vectors, length), dtype, 1), fractions((vectors, rows), dtype, 2)
    factors = {"alpha": 0.5, "beta": -2, "conjugate": True}
    alone = [tk.gemv(a, *pair, **factors, device="cpu", threads=1) for pair in zip(x, y, strict=True)]
    for stored in (a, np.asfortranarray(a)):
        assert_array_equal(tk.gemv(stored, x, y, **factors, **on), alone)


@pytest.mark.parametrize(
    "shape", [(70_001, 260), (3, 23_002, 132), (5, 7, 1000), (5000, 3, 3), (300, 7, 150)]
)
def test_many_short_rows_of_whole_numbers_are_exact(on, shape):
    a = np.resize((fractions((100_003,)) * 100).round(), shape)
    x = (fractions((*shape[:-2], shape[-1]), seed=1) * 100).round()
    assert_array_equal(tk.gemv(a, x, **on), (a @ x[..., None])[..., 0])


def layouts(a):
    """The same matrices by rows and by columns, padded, with a step of two, and backwards."""
    yield a
    yield np.swapaxes(np.swapaxes(a, -1, -2).copy(), -1, -2)
    yield np.concatenate([a[..., :1], a, a[..., :1], a[..., :1]], -1)[..., 1:-2]
    yield np.repeat(a, 2, -1)[..., ::2]
    yield a[..., ::-1].copy()[..., ::-1]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(
    ("shape", "vectors"),
    [
        ((3, 2100), ()),
        ((7, 40_001), ()),
        ((83, 300), ()),
        ((700, 530), ()),
        ((20_001, 11), ()),
        ((701, 3, 3), (701,)),
        ((90, 8, 2), (90,)),
        ((3, 1100, 5), (2, 3)),
        ((1001, 1), (2,)),
        ((40, 21, 50), (40,)),
        ((45, 1101), (7,)),
        ((33, 17), (3,)),
    ],
)
def test_every_layout_has_the_bits_of_the_portable_code(on, dtype, shape, vectors):
    a, x = fractions(shape, dtype), fractions((*vectors, shape[-1]), dtype, 1)
    with tk.settings(instruction_set="portable"):
        expected = tk.gemv(a, x, conjugate=True, device="cpu")
    for stored in layouts(a):
        assert_array_equal(tk.gemv(stored, x, conjugate=True, **on), expected)


@pytest.mark.parametrize("dtype", ["float16", "float32", "complex128"])
@pytest.mark.parametrize("shape", [(20_001, 11), (9001, 45), (9001, 150), (1200, 8, 32), (8195, 1096)])
def test_many_rows_have_the_same_bits_in_every_layout(device, dtype, shape):
    """The GPU has other kernels for these than for a few."""
    a, x = fractions(shape, dtype), fractions((*shape[:-2], shape[-1]), dtype, 1)
    expected = tk.gemv(a, x, device="cpu")
    for stored in itertools.islice(layouts(a), 2):
        assert_array_equal(tk.gemv(stored, x, device=device), expected)


def test_blas_rules(on):
    nans = np.full((2, 2), np.nan)
    assert_array_equal(tk.gemv(np.eye(2), [1, 2], nans[0], beta=0, **on), [1, 2])
    assert_array_equal(tk.gemv(nans, nans[0], [3, 4], alpha=0, beta=1, **on), [3, 4])
    assert_array_equal(tk.gemv([[1, 2], [3, 4]], np.array([1.0, 10.0])[::-1], **on), [12, 34])
    assert_array_equal(tk.gemv(np.zeros((2, 0)), [], **on), [0, 0])
    assert_array_equal(tk.gemv([[1j, 2]], [1j, 1], conjugate=True, **on), [3])


def test_y_changes_only_if_it_is_out(on):
    y = np.array([1.0, 2.0])
    assert_array_equal(tk.gemv(np.eye(2), [1, 1], y, alpha=2, beta=3, **on), [5, 8])
    assert_array_equal(y, [1, 2])
    assert tk.gemv(np.eye(2), [1, 1], y, alpha=2, beta=3, out=y, **on) is y
    assert_array_equal(y, [5, 8])


def test_batches_broadcast(on):
    random = np.random.default_rng(0)
    a, x, y = (random.integers(-9, 9, shape) for shape in ((2, 1, 5, 7), (3, 7), (4, 1, 1, 5)))
    assert_array_equal(tk.gemv(a, x, y, beta=2, **on), (a @ x[..., None])[..., 0] + 2 * y)


@pytest.mark.parametrize(
    ("a", "x", "result"),
    [
        ("float16", "float16", "float16"),
        (ml_dtypes.bfloat16, ml_dtypes.bfloat16, ml_dtypes.bfloat16),
        ("float16", ml_dtypes.bfloat16, "float32"),
        ("int16", "uint8", "float32"),
        ("int32", "float32", "float64"),
        ("float32", "float64", "float64"),
        ("float32", "complex64", "complex64"),
        ("complex64", "float64", "complex128"),
    ],
)
def test_promotion(on, a, x, result):
    # The 16-bit formats would stop counting at 2048 or 256.
    y = tk.gemv(np.ones((2, 4096), a), np.ones(4096, x), **on)
    assert y.dtype == result
    assert_array_equal(y.astype(complex), 4096)


@pytest.mark.parametrize(
    ("name", "total"),
    [
        ("494_bus", 2198.655747),
        ("west0479", -1750540.0749),
        ("lp_e226", -3157.91056),
        ("young1c", 19562.67152876 - 6076.984j),
        ("gear_integer_general_coordinate_100", 200),
        ("random_real_general_array_10_20", 91.2004616354),
    ],
)
def test_real_matrices(on, data, name, total):
    matrix = scipy.io.mmread(data / f"matrices/{name}.mtx", spmatrix=False)
    a = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
    for each in (a, a.T):
        assert_allclose(tk.gemv(each, np.ones(each.shape[1]), **on).sum(), total, rtol=1e-9)


def test_bad_input_is_named():
    a = np.ones((3, 3))
    for error, words, arguments in [
        (ValueError, "a is 3x3 but x is of length 2", {"x": [1, 2]}),
        (ValueError, "but y is of length 1", {"y": [1], "beta": 1}),
        (ValueError, "so y is needed", {"beta": 1}),
        (ValueError, "y is given but beta is not", {"y": np.ones(3)}),
        (ValueError, "a is of length 3", {"a": a[0]}),
        (ValueError, "do not match the batch", {"a": np.ones((2, 3, 3)), "x": np.ones((4, 3))}),
        (ValueError, "out overlaps a", {"out": a[1]}),
        (TypeError, "alpha is None", {"alpha": None}),
    ]:
        with pytest.raises(error, match=words):
            tk.gemv(**{"a": a, "x": np.ones(3), **arguments})
    assert_array_equal(a, 1)
