"""The extension in python/bindings. It checks no Python types: the modules beside it do."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

View: TypeAlias = tuple[int, int, Sequence[int], Sequence[int], int]
Target: TypeAlias = View | Callable[[list[int], int, list[int]], View]
Summary: TypeAlias = tuple[int, int, bool, Sequence[int]]
Bins: TypeAlias = tuple[int, int, tuple[float, float] | None, Sequence[Summary]]
Reduction: TypeAlias = Callable[[View, Target, int, bool, float, Context], None]
Values: TypeAlias = tuple[float, View | None]
Box: TypeAlias = tuple[Sequence[float], Sequence[tuple[int, Values]], int, Values]
Strategy: TypeAlias = tuple[int, float, int | None, bool]
Outcome: TypeAlias = tuple[bool, int, float, bool, float, str]
Law: TypeAlias = tuple[Values, float, int, float, bool, tuple[int, int, Callable[[int, int], None]]]
Clock: TypeAlias = tuple[int, int, float, float, float, bool, int, float, float, float, float]

default_opening_angle: float
disc_softening: float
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
        gpu_memory: int | None,
        piece_memory: int,
        /,
    ) -> None: ...

class Store:
    def __init__(
        self, move: Callable[[list[int], int, list[int], list[int], bool], None], chunks: Sequence[int], /
    ) -> None: ...
    def address(self) -> int: ...

class Borrowed:
    def __init__(self, capsule: Any, /) -> None: ...
    def view(self) -> View | None: ...

class Owned:
    def __init__(self, shape: Sequence[int], dtype: int, context: Context, /) -> None: ...
    def view(self) -> View: ...

class PoissonSolver:
    def __init__(
        self, shape: Sequence[int], box: Box, fixed: View | None, strategy: Strategy, context: Context, /
    ) -> None: ...
    def solve(self, f: View, out: Target, initial: View | None, context: Context, /) -> Outcome: ...

class Simulation:
    def __init__(
        self,
        positions: View,
        velocities: View,
        masses: View,
        law: Law,
        integrator: int,
        damping: float,
        step_factor: float,
        time: float,
        context: Context,
        /,
    ) -> None: ...
    def run(self, steps: int | None, dt: float | None, until: float | None, context: Context, /) -> None: ...
    def positions(self, out: Target, context: Context, /) -> None: ...
    def velocities(self, out: Target, context: Context, /) -> None: ...
    def masses(self, out: Target, context: Context, /) -> None: ...
    def history(self, out: Target, context: Context, /) -> None: ...
    def energy(self, context: Context, /) -> float: ...
    def momentum(self, context: Context, /) -> list[float]: ...
    def angular_momentum(self, context: Context, /) -> list[float]: ...
    def clock(self) -> Clock: ...
    def resume(self, clock: Clock, history: View, context: Context, /) -> None: ...

sum: Reduction
mean: Reduction
var: Reduction
std: Reduction
min: Reduction
max: Reduction

def hardware() -> tuple[int, int, str, int, str, int]: ...
def host_bytes() -> int: ...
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
    whole_shape: Sequence[int],
    context: Context,
    /,
) -> list[Bins]: ...
def summarise_values(image: View, mask: View | None, bins: Bins, context: Context, /) -> Summary: ...
def merge_summaries(parts: Sequence[Summary], /) -> Summary: ...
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
    beta: complex | None,
    conjugate: bool,
    context: Context,
    /,
) -> None: ...
def poisson(
    f: View,
    out: Target,
    box: Box,
    fixed: View | None,
    strategy: Strategy,
    initial: View | None,
    context: Context,
    /,
) -> Outcome: ...
def electric_field(potential: View, out: Target, box: Box, context: Context, /) -> None: ...
def field_energy(potential: View, box: Box, context: Context, /) -> float: ...
def enclosed_charge(potential: View, region: View, box: Box, context: Context, /) -> float: ...
def gravity(
    positions: View,
    masses: View,
    targets: View | None,
    out: Target,
    potentials: Target | None,
    law: Law,
    context: Context,
    /,
) -> None: ...
def plummer_sphere(count: int, seed: int, positions: View, velocities: View, masses: View, /) -> None: ...
def colliding_discs(count: int, seed: int, positions: View, velocities: View, masses: View, /) -> None: ...
