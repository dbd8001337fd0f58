"""Trends, moving means, gaps and break points, on one core and on the GPU."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import arrays
import numpy as np
import scipy.ndimage
import twinkern as tk
from threadpoolctl import threadpool_limits
from trials import Experiment, Trial, Work, wait_for, wall_milliseconds

_ONE_CORE: dict[str, Any] = {"device": "cpu", "threads": 1}
_SIGNALS = (((4096, 1000), 1), ((32, 131072), 1), ((131072, 32), 0), ((4194304,), 0))

Figures = tuple[dict[str, float], dict[str, float]]


def _timed(ours: Work, peers: dict[str, Work]) -> Figures:
    with threadpool_limits(1):
        times = wall_milliseconds(ours, peers, lambda: None)
    return {"ms": times["twinkern"]}, {name: times[name] / times["twinkern"] for name in peers}


def _signal(shape: tuple[int, ...]) -> Any:
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def _moving_mean(shape: tuple[int, ...], axis: int, window: int) -> Figures:
    x = _signal(shape)
    ours = partial(tk.remove_dc, x, axis, window=window, **_ONE_CORE)

    def peer() -> Any:
        return x - scipy.ndimage.uniform_filter1d(x, window, axis)

    inside = (*[slice(None)] * axis, slice(window // 2, -window // 2))
    np.testing.assert_allclose(ours()[inside], peer()[inside], atol=1e-5)
    return _timed(ours, {"uniform_filter1d": peer})


def _polynomial(shape: tuple[int, ...], axis: int, uneven: bool) -> Figures:
    x, length = _signal(shape), shape[axis]
    times = np.sort(np.random.default_rng(1).uniform(-1, 1, length)) if uneven else np.linspace(-1, 1, length)
    ours = partial(tk.detrend, x, axis, order=5, times=times if uneven else None, **_ONE_CORE)

    def peer() -> Any:
        columns = x.swapaxes(0, axis)
        return (columns - np.vander(times, 6) @ np.polyfit(times, columns, 5)).swapaxes(0, axis)

    np.testing.assert_allclose(ours(), peer(), atol=1e-5)
    return _timed(ours, {"polyfit": peer})


def _with_gaps(function: Callable[..., Any], shape: tuple[int, ...], axis: int) -> Figures:
    x = _signal(shape)
    gapped = np.where(x > 1.64, np.nan, x)
    plain = partial(function, axis=axis, **_ONE_CORE)
    np.testing.assert_allclose(plain(x, skipna=True), plain(x), atol=1e-5)
    return _timed(partial(plain, gapped, skipna=True), {"the plain call": partial(plain, x)})


def _break_points(even: bool) -> Figures:
    x = _signal((16, 1 << 20))
    points = np.arange(0, 1 << 20, 256) + (0 if even else np.random.default_rng(1).integers(0, 200, 4096))
    plain = partial(tk.detrend, x, **_ONE_CORE)
    piece = np.s_[:, points[7] : points[8]]
    np.testing.assert_array_equal(plain(bp=points.tolist())[piece], tk.detrend(x[piece]))
    return _timed(partial(plain, bp=points.tolist()), {"the plain call": plain})


def cpu_signals(with_peers: bool) -> Iterator[Experiment]:
    for shape, axis in _SIGNALS:
        rows = f"{'x'.join(map(str, shape))} axis={axis}"
        for window in (11, 501):
            run = partial(_moving_mean, shape, axis, window)
            yield Experiment(f"window={window} {rows}", run, {"uniform_filter1d": 5})
        for uneven in (False, True):
            run = partial(_polynomial, shape, axis, uneven)
            yield Experiment(f"order=5{' times' * uneven} {rows}", run, {"polyfit": 10})
        for function in (tk.mean, tk.std, tk.remove_dc, tk.detrend):
            run = partial(_with_gaps, function, shape, axis)
            yield Experiment(f"{function.__name__} skipna {rows}", run, {"the plain call": 1 / 1.3})
    for even in (True, False):
        name = f"4096 {'even' if even else 'uneven'} break points"
        yield Experiment(name, partial(_break_points, even), {"the plain call": 1 / 1.3})


def _beside_copy(
    name: str, function: Callable[..., Any], x: Any, axis: int, target: float, **options: Any
) -> Trial:
    """The CPU, whose results `cpu_signals` checks, must give the first row the same bits."""

    def error(found: Any) -> float:
        ours, row = (each.movedim(axis, -1)[(0,) * (x.ndim - 1)].cpu().numpy() for each in (found, x))
        return float(np.count_nonzero(ours != function(row, device="cpu", **options)))

    title = f"{name} {'x'.join(map(str, x.shape))} axis={axis}"
    ours = partial(function, x, axis, **options)
    return Trial(title, ours, error, 0, moved_bytes=2 * x.nbytes, targets={"% of copy": target})


def _beside_plain(plain: Work, ours: Work) -> Figures:
    times = wall_milliseconds(ours, {"plain": plain}, wait_for("gpu"))
    return {"ms": times["twinkern"]}, {"the plain call": times["plain"] / times["twinkern"]}


def gpu_signals(with_peers: bool) -> Iterator[Trial | Experiment]:
    samples = arrays.noise((1 << 26,), "float32", "gpu")
    gapped = arrays.noise((1 << 26,), "float32", "gpu", gaps=0.05)
    within = {"the plain call": 1 / 1.3}
    for shape, axis in (((65536, 1024), 1), ((16384, 4096), 1), ((16384, 4096), 0), ((1 << 26,), 0)):
        x, target = samples.view(shape), 70 * (axis == 1)  # The other rows do not fit on chip.
        for window in (11, 101, 501, *[100_001] * (len(shape) == 1)):
            yield _beside_copy(f"window={window}", tk.remove_dc, x, axis, target, window=window)
        yield _beside_copy("order=5", tk.detrend, x, axis, target, order=5)
        for function in (tk.mean, tk.std, tk.remove_dc, tk.detrend):
            skipping = partial(function, gapped.view(shape), axis, skipna=True)
            name = f"{function.__name__} skipna {'x'.join(map(str, shape))} axis={axis}"
            yield Experiment(name, partial(_beside_plain, partial(function, x, axis), skipping), within)
    plain = partial(tk.detrend, samples.view(16, -1))
    for kind, most in (("even", 1), ("uneven", 800)):
        points = np.arange(0, 1 << 22, 1024) + np.random.default_rng(1).integers(0, most, 4096)
        run = partial(_beside_plain, plain, partial(plain, bp=points.tolist()))
        yield Experiment(f"4096 {kind} break points", run, within)
