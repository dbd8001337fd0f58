"""Calls from Python: kinds of array, devices, interrupts, threads and forks."""

import doctest
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_array_equal
from twinkern.cases import cluster, fractions, integers

needs_gpu = pytest.mark.skipif(not tk.hardware().gpu, reason="there is no GPU")


@pytest.mark.parametrize("name", tk.__all__)
def test_docstring_examples(name):
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(getattr(tk, name), name, globs={"tk": tk, "np": np}):
        runner.run(example)
    assert runner.failures == 0


def test_awkward_numpy_arrays_are_copied():
    x = fractions((5, 40), np.float64)
    packed = np.zeros(x.shape, [("flag", "u1"), ("value", "f8")])
    packed["value"] = x
    for stored in (x.astype(">f8"), packed["value"], x.tolist(), np.ma.array(x)):
        assert_array_equal(tk.detrend(stored), tk.detrend(x))


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"x": np.array(["a"])}, TypeError, "mean: x holds <U1"),
        ({"x": np.ones(3, np.longdouble)}, TypeError, "x holds float128"),
        ({"x": np.ma.array([1, 2], mask=[0, 1])}, TypeError, "x has masked values"),
        ({"x": 3.0}, ValueError, "x is a scalar"),
        ({"out": [0.0, 0.0]}, TypeError, "out must be a writable"),
        ({"out": np.broadcast_to(0.0, 2)}, TypeError, "out must be a writable"),
        ({"axis": 0.5}, TypeError, "axis is 0.5"),
        ({"device": "tpu"}, ValueError, "device is 'tpu'"),
        ({"threads": -1}, ValueError, "threads is -1"),
    ],
)
def test_bad_arguments_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        tk.mean(**{"x": np.ones((2, 3)), **arguments})


def test_too_little_memory_is_an_error_and_the_next_call_works(device):
    vast = np.broadcast_to(np.float32(1), (1 << 21, 1 << 21))
    with pytest.raises(MemoryError):
        tk.poisson(vast, device=device)
    assert tk.sum([1, 2], device=device) == 3


@pytest.mark.skipif(bool(tk.hardware().gpu), reason="there is a GPU")
def test_asking_for_a_missing_gpu_fails():
    with pytest.raises(tk.DeviceError, match="sum: no GPU: "):
        tk.sum([1, 2], device="gpu")


@needs_gpu
def test_host_data_goes_to_the_gpu_only_when_that_pays():
    tk.sum(np.ones((1000, 1000)))
    assert tk.last_device() == "cpu"
    positions, _, masses = cluster(100_000)
    tk.gravity(positions, masses, softening=0.1)
    assert tk.last_device() == "gpu"


@pytest.fixture
def _interruptible():
    """A process that a shell starts in the background ignores SIGINT."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


def endless_runs(device):
    positions, velocities, masses = cluster(3_000_000)
    return {
        "entropy": lambda: tk.local_entropy(integers((200, 200, 200), 5000), 151, device=device),
        "rows": lambda: tk.var(
            np.broadcast_to(np.ones(1 << 20, np.float32), (1 << 24, 1 << 20)), device=device
        ),
        "poisson": lambda: tk.poisson(np.ones((3000, 3000)), method="jacobi", device=device),
        "nbody": lambda: tk.Simulation(positions, velocities, masses, softening=0.1, device=device).run(
            10**6, 0.1
        ),
    }


@pytest.mark.parametrize("job", ["entropy", "rows", "poisson", "nbody"])
@pytest.mark.usefixtures("_interruptible")
def test_ctrl_c_stops_work_that_would_take_hours(device, job):
    run = endless_runs(device)[job]
    fractions_done = []

    def interrupt(fraction):
        fractions_done.append(fraction)
        if len(fractions_done) == 3:
            os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt), tk.settings(progress=interrupt):
        run()
    assert fractions_done == sorted(fractions_done)
    assert tk.sum([1, 2], device=device) == 3


@pytest.mark.usefixtures("_interruptible")
def test_a_long_call_lets_other_threads_run():
    ticks = []

    def tick():
        while len(ticks) < 5:
            ticks.append(time.sleep(0.001))
        os.kill(os.getpid(), signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):  # noqa: PT012
        threading.Timer(0.05, tick).start()
        tk.poisson(np.ones((2000, 2000)), method="jacobi", device="cpu")
    assert len(ticks) == 5


def test_calls_from_several_threads(device):
    images = [integers((60, 70), 50 * seed, seed) for seed in range(1, 17)]
    with ThreadPoolExecutor(4) as pool:
        found = list(
            pool.map(
                lambda image: tk.local_entropy(tk.detrend(image, device=device), 7, device=device), images
            )
        )
    assert_array_equal(found, [tk.local_entropy(tk.detrend(image), 7) for image in images])


@pytest.mark.parametrize(
    "work",
    [
        "tk.poisson(np.ones((1500, 1500)), method='jacobi', device=device)",
        "tk.mean([[1.0] * 1000] * 50, device=device)",
        "tk.gemv(np.eye(9), np.ones(9), device=device)",
    ],
    ids=["a long call", "converting a list", "small calls"],
)
def test_exit_is_clean_while_a_daemon_thread_is_in_a_call(device, work):
    program = f"""
import threading, time, numpy as np, twinkern as tk
device = {device!r}
tk.sum([1], device=device)
def work():
    while True:
        {work}
threading.Thread(target=work, daemon=True).start()
time.sleep(0.3)
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_a_result_is_right_where_out_was_one_of_its_arguments(device):
    f, permittivity = fractions((9, 9), np.float64), 1.0 + integers((9, 9), 5)
    expected = tk.poisson(f, permittivity=permittivity, boundary=tk.Dirichlet(permittivity[0]))
    for solve in (
        lambda **given: tk.poisson(f, device=device, **given),
        lambda out, **given: tk.PoissonSolver(f.shape, device=device, **given).solve(f, out=out),
    ):
        out = permittivity.copy()
        found = solve(permittivity=out, boundary=tk.Dirichlet(out[0]), out=out)
        assert_array_equal(out, expected.potential)
        assert found.energy() == expected.energy()


def test_held_memory_can_be_released(device):
    tk.poisson(np.ones((600, 600)), device=device)
    assert (tk.held_memory().gpu_bytes > 0) or device == "cpu"
    tk.release_memory()
    assert tk.held_memory() == (0, 0)
    assert tk.sum([1, 2], device=device) == 3


def test_numpy_keeps_its_subclasses_as_out_and_takes_bfloat16(tmp_path):
    out = np.memmap(tmp_path / "means", np.float64, "w+", shape=2)
    assert tk.mean([[1, 3], [2, 6]], out=out) is out
    assert_array_equal(out, [2, 4])
    bfloat16 = pytest.importorskip("ml_dtypes").bfloat16
    assert_array_equal(tk.max(np.eye(2, dtype=bfloat16)), np.ones(2, bfloat16), strict=True)


def threaded_mean(x):
    return tk.mean(x, threads=2)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_can_use_threads():
    x = fractions((64, 20000))
    expected = threaded_mean(x)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert_array_equal(pool.apply_async(threaded_mean, [x]).get(60), expected)


def converters(library, device):
    """To and from a library's arrays."""
    module = pytest.importorskip(library)
    if library == "torch":
        return lambda x: module.as_tensor(
            x, device="cuda" if device == "gpu" else "cpu"
        ), lambda x: x.cpu().numpy()
    if library == "jax":
        return lambda x: module.device_put(x, module.devices(device)[0]), np.asarray
    if device == "cpu":
        pytest.skip("CuPy has no host arrays")
    return module.asarray, module.asnumpy


@pytest.mark.parametrize("library", ["torch", "cupy", "jax"])
def test_results_are_of_the_callers_kind(library, device):
    there, back = converters(library, device)
    x, whole = fractions((30, 200)), integers((30, 200), 2**31).astype(np.int32)
    positions, velocities, masses = cluster(20)

    def orbit(positions):
        simulation = tk.Simulation(positions, velocities, masses, softening=0.1)
        simulation.run(3, 0.1)
        return simulation.positions

    for function, values in [
        (lambda x: tk.detrend(x.T, 0), x),
        (lambda x: tk.remove_dc(x[::2, 1:], return_mean=True)[1], x),
        (lambda x: tk.sum(x[0]), whole),
        (lambda a: tk.gemv(a, a[0]), x),
        (lambda a: tk.gemv(a, x[0], device="cpu"), x),
        (lambda x: tk.local_entropy(x, 5, mask=x > 0), x),
        (lambda f: tk.poisson(f).potential, x),
        (orbit, positions),
    ]:
        given = there(values)
        found, expected = function(given), function(values)
        assert type(found) is type(given)
        assert back(found).dtype == expected.dtype
        assert_array_equal(back(found), expected)


@needs_gpu
def test_offsets_beyond_32_bits_on_the_gpu():
    torch = pytest.importorskip("torch")
    x = torch.ones(40000, 400, 300, dtype=torch.int8, device="cuda")
    x[-1, -1, -1] = 2
    for axis in range(3):
        sums = tk.sum(x, axis).flatten()
        assert (sums[:-1] == x.shape[axis]).all()
        assert sums[-1] == x.shape[axis] + 1
    assert tk.sum(x.flatten()) == x.numel() + 1
