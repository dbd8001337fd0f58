"""The extension in python/bindings. It checks no Python types: the modules beside it do."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

View: TypeAlias = tuple[int, int, Sequence[int], Sequence[int], bool]
Target: TypeAlias = View | Callable[[list[int], int, list[int]], View]
Bins: TypeAlias = tuple[int, int, tuple[float, float] | None]
Reduction: TypeAlias = Callable[[View, Target, int, bool, float, Context], None]

version: str

class DeviceError(RuntimeError): ...

class Context:
    def __init__(
        self,
        device: int,
        threads: int,
        gpu: int | None,
        stream: int,
        progress: Callable[[float], object] | None,
        instruction_set: int | None,
        shared_bytes: int | None,
        clusters: bool,
        launch_seconds: float,
        /,
    ) -> None: ...

class Borrowed:
    def __init__(self, capsule: Any, /) -> None: ...
    def view(self) -> View | None: ...

class Owned:
    def __init__(self, shape: Sequence[int], dtype: int, context: Context, /) -> None: ...
    def view(self) -> View: ...

class Simulation:
    def __init__(
        self,
        positions: View,
        velocities: View,
        masses: View,
        softening: float,
        G: float,
        integrator: int,
        damping: float,
        time: float,
        context: Context,
        /,
    ) -> None: ...
    def run(self, steps: int, dt: float, context: Context, /) -> None: ...
    def run_until(self, time: float, dt: float, context: Context, /) -> None: ...
    def positions(self, out: Target, context: Context, /) -> None: ...
    def velocities(self, out: Target, context: Context, /) -> None: ...
    def masses(self, out: Target, context: Context, /) -> None: ...
    def energy(self, context: Context, /) -> float: ...
    def options(self) -> tuple[float, float, int, float, float]: ...

sum: Reduction
mean: Reduction
var: Reduction
std: Reduction
min: Reduction
max: Reduction

def hardware() -> tuple[int, int, str, int, str]: ...
def ran_on_gpu() -> bool: ...
def synchronize(context: Context, /) -> None: ...
def entropy(
    measure: int,
    a: View,
    b: View | None,
    widths: Sequence[int],
    same_width: bool,
    footprint: View | None,
    out: Target,
    first: Bins,
    second: Bins,
    mask: View | None,
    border: int,
    base: float,
    context: Context,
    /,
) -> list[Bins]: ...
def direction_bins(vectors: View, out: Target, bins: int, context: Context, /) -> None: ...
def remove_dc(
    x: View, out: Target, means: Target | None, axis: int, skipna: bool, context: Context, /
) -> None: ...
def detrend(
    x: View,
    out: Target,
    axis: int,
    trend: int,
    break_points: Sequence[int],
    skipna: bool,
    context: Context,
    /,
) -> None: ...
def gemv(
    a: View,
    x: View,
    y: View | None,
    out: Target,
    alpha: complex,
    beta: complex,
    conjugate: bool,
    context: Context,
    /,
) -> None: ...
def poisson(
    f: View,
    out: Target,
    spacing: Sequence[float],
    walls: Sequence[tuple[float, View | None]],
    tol: float,
    max_iterations: int | None,
    initial: View | None,
    context: Context,
    /,
) -> tuple[bool, int, float, str]: ...
def gravity(
    positions: View,
    masses: View,
    targets: View | None,
    out: Target,
    potentials: Target | None,
    softening: float,
    G: float,
    context: Context,
    /,
) -> None: ...
