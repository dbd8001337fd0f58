import numpy as np
import pytest
import scipy.sparse
import scipy.sparse.linalg
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.cases import point_charge


def test_the_point_charge(on):
    result = tk.poisson(point_charge(), 1 / 65, method="jacobi", **on)
    assert result.converged
    assert result.residual <= 1e-10
    assert result.potential[33, 33] == pytest.approx(8.233772995, abs=1e-8)


def test_exactly_5000_sweeps(on):
    result = tk.poisson(point_charge(), 1 / 65, method="jacobi", tol=0, max_iterations=5000, **on)
    assert (result.iterations, result.converged) == (5000, False)
    assert result.potential[33, 33] == pytest.approx(8.227894146, abs=1e-9)


def test_float32_converges_as_far(device):
    single, double = (
        tk.poisson(point_charge(dtype), 1 / 65, device=device) for dtype in ("float32", "float64")
    )
    assert single.converged
    assert single.potential.dtype == np.float32
    assert_allclose(single.potential, double.potential, rtol=1e-7)


def test_matches_a_sparse_direct_solver(on):
    random = np.random.default_rng(0)
    f, top, (hy, hx) = random.standard_normal((9, 14)), random.standard_normal(14), (0.3, 0.7)
    result = tk.poisson(f, (hy, hx), boundary=[(tk.Dirichlet(top), 2.0), -1], tol=1e-13, **on)

    def second_difference(count, h):
        return scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(count, count)) / h**2

    source = f[1:-1, 1:-1].copy()
    source[0] += top[1:-1] / hy**2
    source[-1] += 2 / hy**2
    source[:, [0, -1]] -= 1 / hx**2
    operator = scipy.sparse.kronsum(second_difference(12, hx), second_difference(7, hy)).tocsc()
    assert_allclose(
        result.potential[1:-1, 1:-1].ravel(),
        scipy.sparse.linalg.spsolve(operator, source.ravel()),
        atol=1e-11,
    )
    assert_array_equal(result.potential[0], [(top[0] - 1) / 2, *top[1:-1], (top[-1] - 1) / 2])


def test_second_order_convergence():
    errors = [
        tk.poisson(np.ones((n + 1, n + 1)), 1 / n).potential[n // 2, n // 2] - 0.0736713533
        for n in (16, 32, 64)
    ]
    assert_allclose(np.divide(errors[:-1], errors[1:]), 4, rtol=0.01)


@pytest.mark.parametrize(
    ("wall", "source", "dtype"),
    [
        (1e5, 1e-20, "float64"),
        (1e5, 1e-20, "float32"),
        (1e-200, 0, "float64"),
        (1e200, 0, "float64"),
        (0, 0, "float64"),
    ],
)
def test_any_scale(on, wall, source, dtype):
    result = tk.poisson(np.full((12, 9), source, dtype), boundary=wall, **on)
    assert result.converged
    assert_allclose(result.potential, wall, rtol=1e-9)


def test_a_good_guess_needs_no_sweeps(on):
    f = np.ones((20, 20))
    solved = tk.poisson(f, **on)
    again = tk.poisson(f, initial=solved.potential, **on)
    assert (again.iterations, again.residual) == (0, solved.residual)


def test_stopping_short_is_never_silent(device):
    f = np.random.default_rng(0).random((20, 20))
    assert not tk.poisson(f, max_iterations=3, device=device).converged
    with pytest.raises(tk.NotConvergedError, match="tol") as failure:
        tk.poisson(f, tol=1e-25, device=device)
    assert_allclose(failure.value.result.potential, tk.poisson(f).potential, rtol=1e-8)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"spacing": 0}, "spacing is 0"),
        ({"spacing": (1, -2)}, "spacing is -2"),
        ({"spacing": (1, 1, 1)}, "spacing has 3"),
        ({"f": np.ones(5)}, "f is of length 5"),
        ({"f": np.full((4, 5), np.nan)}, "f holds nan"),
        ({"boundary": np.inf}, "boundary holds inf"),
        ({"boundary": [tk.Dirichlet(np.ones(4)), 0]}, "low wall of axis 0 is of length 5"),
        ({"initial": np.ones((5, 4))}, "initial is 5x4"),
        ({"f": np.full((4, 5), 1e30, "f4"), "spacing": 1e5}, "overflows float32"),
        ({"tol": 0}, "max_iterations is needed"),
        ({"method": "fft"}, "method is 'fft'"),
    ],
)
def test_bad_input_is_named(device, changes, words):
    with pytest.raises(ValueError, match=words):
        tk.poisson(**{"f": np.ones((4, 5)), "device": device, **changes})
