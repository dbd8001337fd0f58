"""Sparse products and dot products."""

import gc
import pickle
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import scipy.sparse.linalg
import twinkern as tk
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from twinkern.cases import fractions, integers


def uneven(dtype="float64", index="int32"):
    """Rows that are empty, short, about a run long and very long, with columns unsorted and repeated."""
    lengths = [0, 1, 63, 64, 65, 0, 0, 127, 128, 129, 70_000, *integers((300,), 200), 0]
    starts = np.cumsum([0, *lengths])
    columns = integers((starts[-1],), 500) ** 2 // 500
    a = scipy.sparse.csr_array((fractions(columns.shape, dtype), columns, starts), (len(lengths), 501))
    a.indices, a.indptr = a.indices.astype(index), a.indptr.astype(index)
    return a


def in_documented_order(products):
    sums = [np.cumsum(products[first : first + 64])[-1] for first in range(0, len(products), 64)] or [0]
    while len(sums) > 1:
        sums = [sum(sums[i : i + 2]) for i in range(0, len(sums), 2)]
    return sums[0]


@pytest.mark.parametrize("index", ["int32", "int64"])
def test_rows_and_columns_follow_the_documented_order(on, index):
    a = uneven("float32", index)
    rows = np.repeat(np.arange(a.shape[0]), np.diff(a.indptr))
    for matrix, lines, others in ((a, rows, a.indices), (a.T, a.indices, rows)):
        x = fractions(matrix.shape[1:], seed=1)
        products = a.data * x[others]
        expected = [in_documented_order(products[lines == line]) for line in range(matrix.shape[0])]
        assert_array_equal(tk.gemv(matrix, x, **on), np.float32(expected), strict=True)


@pytest.mark.parametrize(
    "lengths",
    [
        [65] * 99,
        [0] * 9000 + [1984, 2048, 64] * 5,
        [3, 300_000, 3],
        [16_384, 16_385, 2000, 9000],
        [16_384, 600_000, 2000] + [130] * 40,
    ],
)
def test_rows_that_cross_tiles_follow_the_documented_order(on, lengths):
    starts = np.cumsum([0, *lengths])
    values, columns, x = fractions((starts[-1],)), integers((starts[-1],), 99), fractions((99,), seed=1)
    expected = [in_documented_order(row) for row in np.split(values * x[columns], starts[1:-1])]
    a = scipy.sparse.csr_array((values, columns, starts), (len(lengths), 99))
    for matrix in (a, tk.SparseOperator(a)):
        y = np.ones(len(lengths), np.float32)
        assert_array_equal(tk.gemv(matrix, x, y, beta=1, out=y, **on), np.float32(expected) + 1)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_factors_batches_and_types_match_a_dense_product(on, dtype):
    for a in (uneven(dtype), uneven(dtype).T):
        x, y = fractions((2, 3, a.shape[1]), dtype, 1), fractions((3, a.shape[0]), dtype, 2)
        found = tk.gemv(a, x, y, alpha=0.5, beta=-2, conjugate=True, **on)
        assert found.dtype == dtype
        assert_allclose(
            found, 0.5 * x @ a.astype(complex).toarray().conj().T - 2 * y, atol=500 * np.finfo(dtype).eps
        )
        alone = y[2].copy()
        tk.gemv(a, x[1, 2], alone, alpha=0.5, beta=-2, conjugate=True, out=alone, **on)
        assert_array_equal(alone, found[1, 2])


def test_other_formats_types_and_empty_matrices(on):
    dense = np.array([[1, 0, 2], [0, 0, 3]], np.int8)
    for layout in ("csr", "csc", "coo", "lil", "dok", "dia", "bsr"):
        a = scipy.sparse.csr_matrix(dense).asformat(layout)
        assert_array_equal(
            tk.gemv(a, np.float16([1, 9, 10, 9, 100])[::2], **on), np.float32([201, 300]), strict=True
        )
    for shape in ((0, 3), (3, 0), (3, 3)):
        for a in (scipy.sparse.csr_array(shape), scipy.sparse.csc_array(shape)):
            for matrix in (a, tk.SparseOperator(a), tk.SparseOperator(a.T, device=on["device"]).T):
                assert_array_equal(tk.gemv(matrix, np.full(shape[1], np.nan), **on), np.zeros(shape[0]))
    spoilt = scipy.sparse.csr_array([[np.nan, 1]])
    assert tk.gemv(spoilt, [1, 1], [4], alpha=0, beta=0.5, **on) == 2


def test_a_large_matrix_is_not_made_dense(device):
    a, x = scipy.sparse.eye_array(10**6, k=1, format="csr"), fractions((10**6,), "float64")
    tracemalloc.start()
    found = tk.gemv(a, x, device=device), tk.gemv(a.T, x, device=device)
    assert tracemalloc.get_traced_memory()[1] < 3 * x.nbytes
    tracemalloc.stop()
    assert_array_equal([found[0][:-1], found[1][1:]], [x[1:], x[:-1]])


@pytest.mark.parametrize(
    ("array", "place", "value", "words"),
    [
        ("indices", -1, 501, "a's indices have 501 at"),
        ("indices", 5000, -1, "a's indices have -1 at 5000"),
        ("indptr", 0, -70, "a's index pointer has -70 at 0"),
        ("indptr", 200, 3, "a's index pointer has 3 at 200"),
        ("indptr", 150, 2**31 - 1, "a's index pointer has 2147483647 at 150"),
        ("indptr", -1, 10**7, "a's index pointer has 10000000"),
    ],
)
def test_bad_indices_are_named_and_leave_the_output_untouched(on, array, place, value, words):
    for a in (uneven(), uneven().T):
        getattr(a, array)[place] = value
        out = np.full(a.shape[0], 7.0)
        with pytest.raises(ValueError, match=words):
            tk.gemv(a, np.ones(a.shape[1]), out=out, **on)
        assert_array_equal(out, 7)
        with pytest.raises(ValueError, match=f"SparseOperator: {words}"):
            tk.SparseOperator(a, device=on["device"])


@pytest.mark.parametrize("index", ["int32", "int64"])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_an_operator_has_the_bits_of_the_plain_call(on, dtype, index):
    for a in (uneven(dtype, index), uneven(dtype, index).T):
        for home in {"cpu", on["device"]}:
            operator = tk.SparseOperator(a, device=home)
            for ours, plain in ((operator, a), (operator.T, a.T), (operator.T.T, a)):
                x, y = fractions((2, plain.shape[1]), dtype, 1), fractions(ours.shape[:1], dtype, 2)
                for vector in (x[0], x.astype(complex)):
                    expected = tk.gemv(plain, vector, device="cpu")
                    assert_array_equal(tk.gemv(ours, vector, **on), expected, strict=True)
                for alpha in (0.5, 0):
                    factors = {"alpha": alpha, "beta": -2, "conjugate": True}
                    expected = tk.gemv(plain, x[1], y, **factors, device="cpu")
                    assert_array_equal(tk.gemv(ours, x[1], y, **factors, out=y, **on), expected)


def test_an_operator_whose_columns_are_near_in_some_rows_and_far_in_others(device):
    """The GPU packs the indices of the tiles that span fewer than 2^16 columns."""
    rows = np.arange(200_000)
    reach = np.select([rows < 50_000, rows < 100_000], [1000, 64_400 + rows // 200], 90_000)
    columns = np.stack([rows + reach, rows], 1).ravel()
    a = scipy.sparse.csr_array(
        (fractions(columns.shape), columns, 2 * np.arange(200_001)), (200_000, 300_000)
    )
    x = fractions((300_000,), seed=1)
    assert_array_equal(tk.gemv(tk.SparseOperator(a, device=device), x), a @ x)
    assert tk.last_device() == device


def test_entries_outside_all_rows_are_ignored(on):
    a = scipy.sparse.csr_array((2, 3))
    a.data, a.indices, a.indptr = np.ones(9000), np.full(9000, -1, np.int32), np.int32([5000, 5001, 5003])
    a.indices[5000:5003] = 2, 0, 2
    operator = tk.SparseOperator(a, device=on["device"])
    for matrix in (a, operator):
        assert tk.gemv(matrix, [1, 10, 100], **on).tolist() == [100, 101]
    assert tk.gemv(operator.T, [1, 10], **on).tolist() == [10, 0, 11]


def test_an_operator_keeps_its_own_copy_and_names_bad_input(device):
    a, x = uneven(), fractions((501,), "float64")
    expected, operator = tk.gemv(a, x), tk.SparseOperator(a, device=device)
    a.data[:], a.indices[:], a.indptr[:] = 0, -1, -1
    assert_array_equal(tk.gemv(operator, x), expected)
    with pytest.raises(ValueError, match="x must have 501 elements"):
        tk.gemv(operator, x[1:])
    with pytest.raises(ValueError, match="out overlaps x"):
        tk.gemv(operator, x, out=x[: a.shape[0]])
    with pytest.raises(TypeError, match="SparseOperator: a is a ndarray"):
        tk.SparseOperator(np.eye(2))
    with pytest.raises(TypeError, match="cannot be pickled"):
        pickle.dumps(operator)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_a_gradient_outlives_its_operator_but_cannot_reach_its_values():
    torch = pytest.importorskip("torch")
    a = torch.tensor([[1.0, 2], [0, 4]]).to_sparse()
    x = torch.ones(2, requires_grad=True)
    y = tk.gemv(tk.SparseOperator(a), x)
    gc.collect()
    y.backward(torch.tensor([10.0, 1]))
    assert x.grad.tolist() == [10, 24]
    with pytest.raises(TypeError, match="SparseOperator: a needs a gradient"):
        tk.SparseOperator(a.requires_grad_())


def test_an_operator_is_captured_in_a_cuda_graph(device):
    torch = pytest.importorskip("torch")
    if device != "gpu":
        pytest.skip("graphs are the GPU's")
    a = uneven()
    operator, x = tk.SparseOperator(a, device="gpu"), torch.zeros(501, dtype=torch.float64, device="cuda")
    with (
        pytest.raises(ValueError, match="make one before the capture"),
        torch.cuda.graph(torch.cuda.CUDAGraph()),
    ):
        tk.gemv(operator.T, tk.gemv(operator, x))
    tk.gemv(operator.T, tk.gemv(operator, x))
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        back = tk.gemv(operator.T, tk.gemv(operator, x))
    for seed in (1, 2):
        x.copy_(torch.from_numpy(given := fractions((501,), "float64", seed)))
        graph.replay()
        assert_array_equal(back.cpu(), tk.gemv(a.T, tk.gemv(a, given)))


def test_bad_shapes_are_named():
    x = np.ones(501)
    for error, words, array, spoil in [
        (ValueError, "its index pointer is of length 5", "indptr", lambda each: each[:5]),
        (ValueError, "vectors of one length", "data", lambda each: each[:5]),
        (TypeError, "a's indices are float64", "indices", lambda each: each.astype(float)),
    ]:
        a = uneven()
        setattr(a, array, spoil(getattr(a, array)))
        with pytest.raises(error, match=words):
            tk.gemv(a, x)
    with pytest.raises(ValueError, match="x must have 501 elements"):
        tk.gemv(uneven(), x[1:])
    with pytest.raises(ValueError, match="must be one matrix"):
        tk.gemv(scipy.sparse.coo_array(x), x)


@pytest.mark.filterwarnings("ignore:Sparse")
def test_pytorchs_matrices_and_the_gradient_of_their_values(device):
    torch = pytest.importorskip("torch")
    where = "cuda" if device == "gpu" else "cpu"
    stored = integers((4, 5), 2) > 0
    dense = torch.tensor(fractions((4, 5), "complex128") * stored, device=where, requires_grad=True)
    x = torch.tensor(fractions((2, 5), "complex128", 1), device=where)
    weights = torch.tensor(fractions((2, 4), "complex128", 2), device=where)
    expected = tk.gemv(dense, x, alpha=2j, conjugate=True)
    (gradient,) = torch.autograd.grad(expected, dense, weights)
    for layout in (torch.sparse_csr, torch.sparse_csc, torch.sparse_coo):
        assert torch.allclose(
            tk.gemv(dense.detach().to_sparse(layout=layout), x, alpha=2j, conjugate=True), expected
        )
    a = dense.detach().to_sparse_csr().requires_grad_()
    tk.gemv(a, x, alpha=2j, conjugate=True).backward(weights)
    assert_allclose(a.grad.to_dense().cpu(), gradient.resolve_conj().cpu().numpy() * stored, atol=1e-15)


def test_jaxs_matrices_and_the_gradient_of_their_values():
    jax = pytest.importorskip("jax")
    from jax.experimental.sparse import BCSR

    a = BCSR.fromdense(np.float32([[0, 0], [1, 2], [0, 0], [0, 3]]), nse=4)

    def loss(values):
        return tk.dot(
            tk.gemv(BCSR((values, a.indices, a.indptr), shape=a.shape), np.float32([1, 10])),
            np.float32([1, 2, 3, 4]),
        )

    value, gradient = jax.jit(jax.value_and_grad(loss))(a.data)
    assert (value, gradient.tolist()) == (162, [2, 20, 40, 0])


def test_cupys_matrices():
    cupy = pytest.importorskip("cupy")
    from cupyx.scipy.sparse import csr_matrix

    a = uneven()
    a.sum_duplicates()
    for ours, theirs in ((a, csr_matrix(a)), (a.T, csr_matrix(a).T)):
        x = fractions(ours.shape[1:], "float64")
        assert_array_equal(tk.gemv(theirs, cupy.asarray(x)).get(), tk.gemv(ours, x))


def test_dask_chunks_change_no_bit():
    da = pytest.importorskip("dask.array")
    a, x = uneven(), fractions((5, 501), "float64")
    a.sum_duplicates()
    y = fractions(a.shape[:1])
    lazy = da.from_array(a, (100, 200), asarray=False, fancy=False)
    for operands in ((a, da.from_array(x, (2, 100))), (tk.SparseOperator(a), da.from_array(x, 3)), (lazy, x)):
        assert_array_equal(tk.gemv(*operands, y, beta=2).compute(scheduler="sync"), tk.gemv(a, x, y, beta=2))
    assert_array_equal(
        tk.dot(da.from_array(x, 3), x[:, 0], 0).compute(scheduler="sync"), tk.dot(x, x[:, 0], 0)
    )


@pytest.mark.parametrize(
    "name", ["494_bus", "west0479", "lp_e226", "young1c", "can24_pattern_symmetric_coordinate_24"]
)
def test_real_matrices_by_the_command(command, data, name):
    path = data / f"matrices/{name}.mtx"
    a = scipy.io.mmread(path, spmatrix=False)
    for matrix, options in ((a, []), (a.T, ["--transpose"])):
        np.save("x.npy", x := fractions(matrix.shape[1:], "float64"))
        command("gemv", path, "x.npy", "-o", "y.npy", "--verify", *options)
        assert (np.abs(np.load("y.npy") - matrix @ x) <= 2e-15 * (abs(matrix) @ abs(x))).all()


@pytest.mark.parametrize("name", ["a.npz", "a.mat"])
def test_the_command_keeps_scipys_and_matlabs_files_sparse(command, name):
    a = scipy.sparse.eye_array(500_000, k=1, format="csc")
    scipy.sparse.save_npz(name, a) if name == "a.npz" else scipy.io.savemat(name, {"a": a})
    np.save("x.npy", x := fractions((500_000,), float))
    command("gemv", name, "x.npy", "-o", "y.npy")
    assert_array_equal(np.load("y.npy"), a @ x)


def test_the_command_keeps_a_matrix_market_file_sparse(command):
    Path("a.mtx").write_text(
        "%%MatrixMarket matrix coordinate real symmetric\n900000 900000 2\n1 1 2\n900000 2 3\n"
    )
    np.save("x.npy", np.arange(1.0, 900001))
    command("gemv", "a.mtx", "x.npy", "-o", "y.npy", "--max-memory", "100M")
    y = np.load("y.npy")
    assert (y[[0, 1, -1]].tolist(), np.count_nonzero(y)) == ([2, 2700000, 6], 3)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("first", "second", "axis"),
    [
        ((3000,), (3000,), -1),
        ((4, 9), (9,), -1),
        ((9,), (4, 9), -1),
        ((200, 3, 1), (200, 5), 0),
        ((2, 0), (2, 0), 1),
    ],
)
def test_dot_matches_numpy_and_has_the_bits_of_gemv(on, dtype, first, second, axis):
    x, y = fractions(first, dtype), fractions(second, dtype, 1)
    found = tk.dot(x, y, axis, conjugate=True, **on)
    assert_allclose(found, np.vecdot(x.astype(complex), y, axis=axis), atol=100 * np.finfo(dtype).eps)
    matrices, vectors = np.moveaxis(x, axis, -1)[..., None, :], np.moveaxis(y, axis, -1)
    assert_array_equal(found, tk.gemv(matrices, vectors, conjugate=True)[..., 0], strict=True)


def test_dot_names_bad_input():
    x = np.ones((2, 3))
    for words, arguments in [
        ("x is 2x3 but y is of length 2", {"y": np.ones(2)}),
        ("broadcast on the others", {"y": np.ones((4, 3))}),
        ("axis is 1 but y is", {"y": np.ones(3), "axis": 1}),
        ("y is a scalar", {"y": 2.0}),
        ("out overlaps x", {"y": np.ones(3), "out": x[:, 0]}),
    ]:
        with pytest.raises(ValueError, match=f"dot: .*{words}"):
            tk.dot(x, **arguments)


def test_dot_by_the_name_of_a_dimension_and_by_the_command(command):
    x = xr.DataArray(integers((3, 2), 9) * 1.0, {"a": [5, 6]}, ("t", "a"))
    y = xr.DataArray(integers((4, 3), 9, 1) * 1.0, {"b": [1, 2, 3, 4]}, ("b", "t"))
    xr.testing.assert_identical(tk.dot(x, y, "t"), xr.dot(x, y, dim="t"))
    assert_array_equal(tk.dot(x.T, y.values[0], "t"), y.values[0] @ x.values)
    with pytest.raises(ValueError, match="lacks 'a'"):
        tk.dot(x, y)
    np.savetxt("x.txt", [1, 2, 3])
    np.savetxt("y.txt", [1, 10, 100])
    np.savetxt("row.txt", [[1, 2, 3]])
    np.save("x.npy", [1, 2, 3])
    for first in ("x.txt", "row.txt", "x.npy"):
        assert float(command("dot", first, "y.txt").out) == 321
        assert float(command("dot", "y.txt", first).out) == 321
    np.savetxt("table.txt", [[1, 0], [1, 2], [1, 0]])
    assert list(map(float, command("dot", "row.txt", "table.txt").out.split())) == [6, 4]


def test_repeated_entries_of_a_narrow_type_do_not_overflow(on):
    a = scipy.sparse.coo_array((np.array([100, 7, 100], "i1"), ([2, 0, 2], [0, 1, 0])), (4, 2))
    assert_array_equal(tk.gemv(a, [1.0, 2.0], **on), [14, 0, 200, 0])


def test_scipy_solves_with_an_operator():
    matrix = scipy.sparse.diags_array([1j, 4, 0.5], offsets=[-1, 0, 2], shape=(40, 40), format="csr")
    operator, columns = tk.SparseOperator(matrix), fractions((40, 40), np.complex128)
    assert_allclose(operator @ columns, matrix @ columns, atol=1e-13)
    for solve in (scipy.sparse.linalg.gmres, scipy.sparse.linalg.bicg):
        found, status = solve(operator, columns[0], rtol=1e-12)
        assert status == 0
        assert_allclose(matrix @ found, columns[0], atol=1e-10)
