"""GPU arrays: streams, the lives of arguments, and CUDA graphs."""

from contextlib import contextmanager

import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_array_equal
from twinkern.cases import fractions

if not tk.hardware().gpu:
    pytest.skip("there is no GPU", allow_module_level=True)
torch, cupy = pytest.importorskip("torch"), pytest.importorskip("cupy")


@contextmanager
def busy_stream():
    """PyTorch's current stream, on which nothing starts for a twentieth of a second."""
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        yield stream
    torch.cuda.synchronize()


def test_calls_are_ordered_on_the_callers_stream():
    x = torch.zeros(1000, 4096, device="cuda")
    tk.sum(x)
    with busy_stream():
        assert (tk.sum(x.add_(1)) == 4096).all()
    with busy_stream() as stream, cupy.cuda.ExternalStream(stream.cuda_stream):
        same = cupy.from_dlpack(x)
        same += 1
        assert (tk.gemv(same, x[0]) == 4 * 4096).all()


def test_a_call_waits_for_the_stream_of_another_library():
    a, x = cupy.ones((3, 4096), "f4"), torch.zeros(4096, device="cuda")
    tk.gemv(a, x)
    with busy_stream():
        assert (tk.gemv(a, x.add_(1)) == 4096).all()


def vectors(library):
    if library == "jax":
        return lambda value: pytest.importorskip("jax").numpy.full(4096, value, "f4")
    return {
        "cupy": lambda value: cupy.full(4096, value, "f4"),
        "torch": lambda value: torch.full((4096,), float(value), device="cuda"),
        "pinned": lambda value: torch.full((4096,), float(value), pin_memory=True),
    }[library]


@pytest.mark.parametrize("library", ["cupy", "jax", "torch", "pinned"])
def test_an_argument_lives_until_it_has_been_read(library):
    a, full = torch.ones(8, 4096, device="cuda"), vectors(library)
    tk.gemv(a, full(7))
    x = full(1)
    with busy_stream():
        product = tk.gemv(a, x)
        del x
        with torch.cuda.stream(torch.cuda.default_stream()):
            others = [full(7) for _ in range(20)]
    assert (product.tolist(), len(others)) == ([4096] * 8, 20)


REPLAYED = {
    "mean": tk.mean,
    "std": lambda x: tk.std(x, 0, skipna=True),
    "detrend": lambda x: tk.detrend(x, bp=[50]),
    "gemv": lambda x: tk.gemv(x, x[0], x[:, 1], beta=2),
    "entropy": lambda x: tk.local_entropy(x, 5, bins=8, range=(-1, 1)),
    "joint entropy": lambda x: tk.local_joint_entropy(x[1:], x[:-1], 5, bins=8, range=(-1, 1)),
    "directions": lambda x: tk.direction_bins(x.reshape(-1, 3), 50),
}


@pytest.mark.parametrize("name", REPLAYED)
def test_a_captured_call_replays_on_new_values(name):
    function, values = REPLAYED[name], fractions((90, 120))
    x, graph = torch.zeros(90, 120, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        found = function(x)
    for scale in (1, -0.5):
        x.copy_(torch.tensor(values * scale))
        graph.replay()
        assert_array_equal(found.cpu(), function(values * scale))

    x = cupy.zeros((90, 120), "f4")
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        found = function(x)
        graph = stream.end_capture()
        x.set(values)
        graph.launch()
        assert_array_equal(found.get(), function(values))


def test_what_cannot_replay_is_refused_and_the_capture_goes_on():
    x, other, graph = torch.ones(9, 3, device="cuda"), cupy.ones(3, "f4"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in (
            lambda: tk.poisson(x),
            lambda: tk.gravity(x, x[:, 0], softening=1),
            lambda: tk.gemv(x, np.ones(3, "f4")),
            lambda: tk.gemv(x, other),
            lambda: tk.gemv(np.ones((2, 3)), x[0]),
            lambda: tk.mean(x, device="cpu"),
        ):
            with pytest.raises(ValueError, match="CUDA graph"):
                call()
        sums = tk.sum(x)
    x.fill_(2)
    graph.replay()
    assert sums.tolist() == [6] * 9


def test_compiled_graphs_leave_out_what_cannot_replay():
    def model(x):
        return tk.mean(tk.poisson(tk.detrend(x)).potential)

    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for seed in range(4):
        x = torch.tensor(fractions((20, 30)), device="cuda") * seed
        assert torch.equal(compiled(x), model(x))


def test_jax_keeps_its_data_on_the_gpu():
    jax = pytest.importorskip("jax")
    values = fractions((300, 400))
    x, gradient = jax.numpy.asarray(values), jax.jit(jax.grad(lambda x: tk.sum(tk.var(tk.detrend(x)))))
    with jax.transfer_guard("disallow"):
        found = gradient(x)
    assert found.device.platform == "gpu"
    assert_array_equal(found, gradient(jax.device_put(values, jax.devices("cpu")[0])))
