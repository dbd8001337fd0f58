"""PyTorch: operators, derivatives, vmap, compilation and tracing."""

import subprocess
import sys

import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_allclose, assert_array_equal
from traced_cases import CASES, DIFFERENTIABLE, NOT_DIFFERENTIABLE, batches, normal, single, weights_for

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture
def tensors(device):
    def convert(arrays, requires_grad=False):
        where = "cuda" if device == "gpu" else "cpu"
        return [torch.tensor(array, device=where, requires_grad=requires_grad) for array in arrays]

    return convert


@pytest.fixture(autouse=True)
def _nothing_compiled():
    yield
    torch.compiler.reset()


def on_host(tensor):
    return tensor.detach().resolve_conj().cpu().numpy()


def gradients(function, inputs):
    result = function(*inputs)
    weights = torch.tensor(weights_for(on_host(result)), device=result.device)
    return [on_host(each) for each in torch.autograd.grad(result, inputs, weights)]


def test_the_gradient_of_a_sample_less_the_mean():
    w = torch.tensor([1.0, 2, 6], requires_grad=True)
    (w - tk.mean(w))[0].backward()
    assert_allclose(w.grad, [2 / 3, -1 / 3, -1 / 3], rtol=1e-6)


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_derivatives_match_differences(name, tensors):
    function, arrays = CASES[name]
    inputs = tensors(arrays, requires_grad=True)
    assert_array_equal(on_host(function(*inputs)), function(*arrays), strict=True)
    assert torch.autograd.gradcheck(function, inputs, atol=1e-6, rtol=1e-5, check_batched_grad=True)
    if "tie" not in name:
        assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


def test_ties_share_and_flat_or_empty_rows_get_nothing():
    x = torch.tensor([[2.0, 2, 2, 5], [1, 1, 1, 1], [np.nan] * 4], requires_grad=True)
    assert_allclose(
        *torch.autograd.grad(tk.min(x, skipna=True), x, torch.ones(3)),
        [[1 / 3] * 3 + [0], [0.25] * 4, [0] * 4],
    )
    assert not torch.autograd.grad(tk.std(x, skipna=True), x, torch.ones(3))[0][1:].any()


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_gradients_of_16_bit_tensors_are_of_their_type(dtype):
    a, x = (
        torch.eye(2, dtype=dtype, requires_grad=True),
        torch.tensor([1, 3], dtype=dtype, requires_grad=True),
    )
    tk.var(tk.gemv(a, x)).backward()
    assert (a.grad.dtype, a.grad.tolist(), x.grad.tolist()) == (dtype, [[-1, -3], [1, 3]], [-1, 1])


@pytest.mark.skipif(not tk.hardware().gpu, reason="there is no GPU")
@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_gradients_have_the_same_bits_on_both_devices(name):
    function, arrays = CASES[name]
    for typed in (arrays, [single(array) for array in arrays]):
        found = [
            gradients(function, [torch.tensor(array, device=where, requires_grad=True) for array in typed])
            for where in ("cpu", "cuda")
        ]
        assert [each.tobytes() for each in found[0]] == [each.tobytes() for each in found[1]]


class Recorder(torch.utils._python_dispatch.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operator, types, arguments, keywords=None):
        if operator.namespace == "twinkern":
            self.calls.append((operator, arguments))
        return operator(*arguments, **keywords or {})


def kinds_of_call():
    """The first case of each function, and the awkward ones."""
    chosen = [
        name for name in DIFFERENTIABLE if " " not in name or "cells in 3D" in name or "conjugate=T" in name
    ]
    return [*chosen, "detrend of complex columns", "gemv of batches that broadcast", *NOT_DIFFERENTIABLE]


@pytest.mark.parametrize("name", kinds_of_call())
def test_operators_pass_opcheck(name, tensors):
    function, arrays = CASES[name]
    inputs = tensors(arrays, requires_grad=name in DIFFERENTIABLE)
    with Recorder() as recorder:
        function(*inputs)
    torch.library.opcheck(*recorder.calls[-1])


@pytest.mark.parametrize("name", CASES)
def test_vmap_gives_the_bits_of_a_loop(name, tensors):
    function, arrays = CASES[name]
    for axes, stacked, items in batches(arrays):
        assert_array_equal(
            on_host(torch.vmap(function, axes)(*tensors(stacked))), [function(*item) for item in items]
        )


def test_vmap_does_not_take_the_batch_for_an_axis():
    with pytest.raises(ValueError, match="axis is -2"):
        torch.vmap(lambda x: tk.mean(x, -2))(torch.ones(2, 3))
    with pytest.raises(ValueError, match="must be a matrix"):
        torch.vmap(tk.gemv)(torch.ones(3, 3), torch.ones(3, 3))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_torch_func_gives_each_item_its_gradient(name, tensors):
    function, arrays = CASES[name]
    (weights,) = tensors([weights_for(np.asarray(function(*arrays)))])
    *_, (axes, stacked, items) = batches(arrays)
    found = torch.vmap(lambda *inputs: torch.func.vjp(function, *inputs)[1](weights), axes)(*tensors(stacked))
    expected = zip(*(gradients(function, tensors(item, requires_grad=True)) for item in items), strict=True)
    for each, parts in zip(found, expected, strict=True):
        assert_array_equal(on_host(each), parts)


@pytest.mark.parametrize("name", kinds_of_call())
def test_calls_compile_into_one_graph(name, tensors):
    function, arrays = CASES[name]
    inputs = tensors(arrays, requires_grad=name in DIFFERENTIABLE)
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    assert_array_equal(on_host(compiled(*inputs)), function(*arrays), strict=True)
    if name in DIFFERENTIABLE:
        for found, expected in zip(gradients(compiled, inputs), gradients(function, inputs), strict=True):
            assert_array_equal(found, expected)


def test_inductor_compiles_one_graph_for_all_sizes(tensors):
    def model(a, x, permittivity):
        centred = tk.detrend(a.T, 0).T
        rows = tk.gemv(centred, x, tk.std(a), alpha=0.5, beta=2) + tk.mean(a)
        return rows, tk.poisson(centred, permittivity=permittivity, boundary=[1, tk.Neumann(1)]).potential

    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    for rows, columns, stance in [(5, 7, "default"), (9, 6, "fail_on_recompile")]:
        arrays = [normal(rows, columns), normal(columns), np.exp(normal(rows, columns))]
        found = []
        for function in (compiled, model):
            inputs = tensors(map(single, arrays), requires_grad=True)
            with torch.compiler.set_stance(stance):
                results = function(*inputs)
            found.append(
                [*results, *torch.autograd.grad(results, inputs, [torch.ones_like(each) for each in results])]
            )
        torch.testing.assert_close(*found)


def test_a_compiled_call_follows_a_changing_option_and_writes_out():
    compiled = torch.compile(
        lambda a, alpha, out: tk.gemv(a, a[0], alpha=alpha, out=out), fullgraph=True, backend="aot_eager"
    )
    out = torch.empty(2)
    for alpha in (0.5, 1.5, 2.5):
        compiled(torch.ones(2, 2), alpha, out)
        assert out.tolist() == [2 * alpha] * 2


@pytest.mark.parametrize("name", kinds_of_call())
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no torch.jit.trace")
@pytest.mark.filterwarnings("ignore:.*(trace|constant)")
def test_a_trace_computes_anew(name, tensors):
    function, arrays = CASES[name]
    traced = torch.jit.trace(lambda *inputs: function(*inputs), tensors(arrays), check_trace=False)
    others = [np.flip(array).copy() for array in arrays]
    assert_array_equal(on_host(traced(*tensors(others))), function(*others))


def test_a_poisson_result_keeps_its_numbers_and_can_leave_vmap():
    f = normal(2, 4, 5)
    plain, found = (
        tk.poisson(f[1], boundary=1),
        tk.poisson(torch.tensor(f[1], requires_grad=True), boundary=1),
    )
    assert (found.converged, found.iterations, found.residual) == (True, plain.iterations, plain.residual)
    assert type(found.iterations) is int
    both = torch.vmap(lambda f: tk.poisson(f, boundary=1))(torch.tensor(f))
    assert both.converged.tolist() == [True, True]
    assert torch.vmap(lambda result: result.energy())(both)[1] == plain.energy()


@pytest.mark.parametrize("name", NOT_DIFFERENTIABLE)
def test_calls_without_a_derivative_refuse_to_lose_one(name):
    function, arrays = CASES[name]
    inputs = [torch.tensor(array, requires_grad=True) for array in arrays]
    for attempt in (function, torch.func.grad(lambda *inputs: function(*inputs).sum())):
        with pytest.raises(TypeError, match="needs a gradient"):
            attempt(*inputs)
    with torch.no_grad():
        assert_array_equal(function(*inputs), function(*arrays))


GRID, BODIES = np.ones((3, 3)), np.eye(3)


@pytest.mark.parametrize(
    ("argument", "value", "call"),
    [
        ("alpha", 2.0, lambda v: tk.gemv(GRID, GRID, alpha=v)),
        ("ddof", 1.0, lambda v: tk.var(torch.ones(3, requires_grad=True), ddof=v)),
        ("spacing", [1.0, 2.0], lambda v: tk.poisson(GRID, v)),
        ("boundary", 1.0, lambda v: tk.poisson(GRID, boundary=v)),
        ("boundary", GRID[0], lambda v: tk.poisson(GRID, boundary=tk.Neumann(v))),
        ("fixed", GRID, lambda v: tk.poisson(GRID, fixed=v)),
        ("initial", GRID, lambda v: tk.poisson(GRID, initial=v)),
        ("permittivity", GRID, lambda v: tk.PoissonSolver((3, 3), permittivity=v)),
        ("potential", GRID, lambda v: tk.poisson(v).energy()),
        ("potential", GRID, lambda v: tk.poisson(v).charge(GRID)),
        ("softening", 0.1, lambda v: tk.gravity(BODIES, GRID[0], softening=v)),
        ("velocities", BODIES, lambda v: tk.Simulation(BODIES, v, GRID[0])),
        ("dt", 0.1, lambda v: tk.Simulation(BODIES, BODIES, GRID[0]).run(1, v)),
    ],
)
def test_other_arguments_refuse_to_lose_a_gradient(argument, value, call):
    with pytest.raises(TypeError, match=f"{argument} needs a gradient"):
        call(torch.tensor(value, requires_grad=True))


def test_a_count_of_iterations_has_no_gradient():
    with pytest.raises(ValueError, match="tol is 0"):
        tk.poisson(torch.ones(5, 5, requires_grad=True), tol=0, max_iterations=2)


def test_forward_mode_is_refused():
    x = torch.ones(3)
    with pytest.raises(TypeError, match="no forward-mode"):
        torch.func.jvp(tk.mean, (x,), (x,))
    with pytest.raises(Exception, match="no forward-mode"):
        torch.compile(lambda x: torch.func.jvp(tk.mean, (x,), (x,)), fullgraph=True, backend="aot_eager")(x)
    with torch.autograd.forward_ad.dual_level():
        assert tk.mean(x) == 1
        dual = torch.autograd.forward_ad.make_dual(x, x)
        with pytest.raises(TypeError, match="no forward-mode"):
            tk.mean(dual)
        with pytest.raises(TypeError, match="masses has a tangent"):
            tk.Simulation(BODIES, BODIES, dual)


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_records_the_operator(pre_dispatch):
    from torch.fx.experimental.proxy_tensor import make_fx

    assert make_fx(lambda x: tk.mean(x), pre_dispatch=pre_dispatch)(torch.ones(3))(torch.arange(5.0)) == 2


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_simulation_breaks_the_graph_and_gives_tensors():
    def orbit(positions):
        simulation = tk.Simulation(positions, 0 * positions, torch.ones(3))
        simulation.run(2, 0.1)
        return simulation.positions

    assert torch.equal(torch.compile(orbit, backend="eager")(torch.eye(3)), orbit(torch.eye(3)))


def test_out_tells_autograd_that_the_tensor_changed(tensors):
    (w,), (s,) = tensors([normal(3)], requires_grad=True), tensors([normal(3)])
    loss = (w * s).sum()
    tk.remove_dc(s, out=s)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    for x, out in ((w, s), (s, w)):
        with pytest.raises(TypeError, match="out cannot carry a gradient"):
            tk.remove_dc(x, out=out)
    with torch.inference_mode():
        inferred = s + 1
        assert tk.remove_dc(inferred, out=inferred) is inferred


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_other_arrays_join_a_followed_call_unless_they_are_masked():
    w = torch.ones(2, requires_grad=True)
    for product in (tk.gemv, torch.compile(tk.gemv, backend="eager")):
        assert product([[1, 2], [3, 4]], w).tolist() == [3, 7]
        with pytest.raises(TypeError, match="a has masked values"):
            product(np.ma.masked_equal(np.eye(2), 0), w)


def test_tensors_of_other_kinds():
    class Named(torch.Tensor):
        pass

    assert type(tk.mean(torch.ones(2, 3).as_subclass(Named))) is Named
    assert tk.sum(torch.ones(2, 3, dtype=torch.int8, device="meta")).dtype == torch.int64
    z = torch.tensor([1 + 2j, 3 + 4j])
    assert (tk.sum(z.conj()), tk.sum(z.conj().imag)) == (4 - 6j, -6)
    with pytest.raises(TypeError, match=r"x is a torch\.sparse_coo tensor"):
        tk.sum(torch.eye(2).to_sparse())


@pytest.mark.parametrize(
    "program",
    [
        "import torch, twinkern; assert torch.ops.twinkern.mean",
        "import twinkern as tk, torch; w = torch.ones(4, requires_grad=True); "
        "torch.compile(tk.mean, fullgraph=True, backend='aot_eager')(w).backward(); assert w.grad[0] == 0.25",
        "import torch, twinkern as tk; del torch.Tensor.__dlpack_c_exchange_api__; "
        "assert tk.sum(torch.arange(6).reshape(2, 3).T[1:]).tolist() == [5, 7]",
    ],
    ids=["PyTorch first", "twinkern first", "a PyTorch without DLPack's exchange API"],
)
def test_in_a_new_process(program):
    subprocess.run([sys.executable, "-c", program], check=True)
