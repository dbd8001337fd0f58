"""The extension in python/bindings. Enums and structs are those of include/twinkern.

A struct is made from its fields as keywords; one that is absent or None keeps its default. A call whose
arrays are ArraySpecs runs nothing, and gives ArraySpecs.
"""

from collections.abc import Callable, Sequence
from enum import Enum, IntEnum
from typing import Any, TypeAlias, TypeGuard

Array: TypeAlias = Any
Reduction: TypeAlias = Callable[[Array, Any, bool, bool, Array | None, str | None, int | None], Array]
"""Of x, axis, keepdims, skipna, out, device and threads."""
Variance: TypeAlias = Callable[[Array, Any, bool, float, bool, Array | None, str | None, int | None], Array]
"""The same, with ddof after keepdims."""
Measure: TypeAlias = Callable[..., tuple[Array, BinsUsed]]
"""Of a Call, the second input's View if there is one, a Window, EntropyOptions and out."""

default_opening_angle: float
disc_softening: float
version: str

# The machine.

class DeviceError(RuntimeError): ...

class Device(Enum):
    auto = 0
    cpu = 1
    gpu = 2

class InstructionSet(Enum):
    portable = 0
    avx2 = 1
    avx512 = 2

class Hardware:
    threads: int
    instruction_sets: list[InstructionSet]
    gpu: str
    gpu_bytes: int
    why_no_gpu: str
    gpus: int

class HeldMemory:
    host_bytes: int
    gpu_bytes: int

def hardware() -> Hardware: ...
def held_memory() -> HeldMemory: ...
def release_memory() -> None: ...
def host_bytes() -> int: ...
def last_device() -> Device: ...

# Arrays. Strides count elements.

DType = IntEnum(
    "DType",
    "bool int8 uint8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 complex64 complex128",  # noqa: E501
)

class View:
    dtype: DType
    def __init__(
        self,
        address: int,
        dtype: DType,
        shape: Sequence[int],
        strides: Sequence[int],
        gpu: int | None,
        owner: object,
    ) -> None: ...
    @staticmethod
    def of_dlpack(capsule: object, /) -> View: ...

class ArraySpec:
    shape: tuple[int, ...]
    ndim: int
    dtype: DType
    strides: list[int]
    def __init__(self, shape: Sequence[int], dtype: DType, strides: Sequence[int]) -> None: ...

class Values:
    def __init__(self, values: View | float, /) -> None: ...

class Store:
    def __init__(
        self, move: Callable[[list[int], int, list[int], list[int], bool], None], chunks: Sequence[int], /
    ) -> None: ...
    def view(self, dtype: DType, shape: Sequence[int], strides: Sequence[int], /) -> View: ...

class GpuArray:
    def __init__(self, shape: Sequence[int], dtype: DType, gpu: int, /) -> None: ...

# Calls.

class Call:
    name: str
    def __init__(
        self, name: str, argument: str | None, first: Array, device: str | None, threads: int | None
    ) -> None: ...
    def view(self, argument: str, array: Array) -> View: ...
    def optional_view(self, argument: str, array: Array | None) -> View | None: ...

def connect(
    arguments: object,
    library_of_type: Callable[[type], object],
    numpy: object,
    unsuitable_error: type[Exception],
    current_settings: object,
    default_settings: object,
) -> None: ...
def connect_torch(library: object, tensor: type, parameter: type) -> None: ...
def are_direct(arrays: tuple[Array, ...]) -> bool: ...
def stop_other_threads() -> int:
    """Gives the number that are still in a call."""

def copy(call: Call, source: Array, out: Array) -> None: ...

# Rows and GEMV.

class Trend(Enum):
    constant = 0
    linear = 1

class RowFunction(Enum):
    sum = 0
    mean = 1
    var = 2
    std = 3
    min = 4
    max = 5
    remove_dc = 6
    detrend = 7

sum: Reduction
mean: Reduction
min: Reduction
max: Reduction
var: Variance
std: Variance

def remove_dc(
    x: Array,
    axis: Any,
    window: int | None,
    return_mean: bool,
    skipna: bool,
    out: Array | None,
    device: str | None,
    threads: int | None,
) -> Array: ...
def detrend(
    x: Array,
    axis: Any,
    type: Trend,
    break_points: Sequence[int],
    order: int | None,
    times: Array | None,
    skipna: bool,
    out: Array | None,
    device: str | None,
    threads: int | None,
) -> Array: ...
def is_list_of_integers(given: object) -> TypeGuard[list[int]]: ...
def compute_segment(
    name: str,
    x: Array,
    first_samples: Array,
    first: int,
    row_length: int,
    readings: Sequence[Sequence[bytes]],
    ddof: float,
    skipna: bool,
    threads: int | None,
    order: int,
    times: Array | None,
) -> tuple[Array | None, list[tuple[bytes]], bytes | None]: ...
def gemv(
    a: Array,
    x: Array,
    y: Array | None,
    alpha: complex,
    beta: complex | None,
    conjugate: bool,
    out: Array | None,
    device: str | None,
    threads: int | None,
) -> Array: ...
def sparse_gemv(
    values: Array,
    indices: Array,
    starts: Array,
    x: Array,
    y: Array | None,
    shape: Sequence[int],
    by_columns: bool,
    alpha: complex,
    beta: complex | None,
    conjugate: bool,
    out: Array | None,
    device: str | None,
    threads: int | None,
) -> Array: ...

class SparseOperator:
    def __init__(
        self,
        values: Array,
        indices: Array,
        starts: Array,
        by_columns: bool,
        shape: Sequence[int],
        device: str | None,
        threads: int | None,
    ) -> None: ...
    def transposed(self) -> SparseOperator: ...
    def gemv(
        self,
        x: Array,
        y: Array | None,
        alpha: complex,
        beta: complex | None,
        conjugate: bool,
        out: Array | None,
        device: str | None,
        threads: int | None,
    ) -> Array: ...

def dot(
    x: Array, y: Array, axis: Any, conjugate: bool, out: Array | None, device: str | None, threads: int | None
) -> Array: ...

# Entropy.

class Border(Enum):
    crop = 0
    symmetric = 1
    wrap = 2

class BinRule(Enum):
    automatic = 0
    distinct = 1
    equal = 2
    listed = 3

class Window:
    def __init__(self, form: int | Sequence[int] | View, /) -> None: ...

class ValueSummary:
    def merge(self, other: ValueSummary, /) -> None: ...

class Bins:
    count: int
    range: tuple[float, float] | None
    edges: list[float]
    def __init__(
        self,
        *,
        rule: BinRule,
        count: int,
        range: Sequence[float] | None,
        whole: ValueSummary | None,
        edges: Sequence[float],
    ) -> None: ...

class BinsUsed:
    first: Bins
    second: Bins | None

class EntropyOptions:
    def __init__(
        self,
        *,
        bins: Bins,
        second_bins: Bins | None,
        mask: View | None,
        base: float,
        border: Border = ...,
        normalized: bool | None = ...,
        whole_shape: Sequence[int] = ...,
        whole_points: int | None = ...,
    ) -> None: ...

class Information(Enum):
    entropy = 0
    joint = 1
    conditional = 2
    mi = 3
    nmi = 4

class Histogram:
    bins: BinsUsed
    def merge(self, other: Histogram, /) -> None: ...
    def measure(self, measure: Information, base: float, /) -> float: ...

class GlcmFeature(Enum):
    joint_entropy = 0
    sum_entropy = 1
    difference_entropy = 2
    imc1 = 3
    imc2 = 4
    joint_energy = 5
    contrast = 6
    inverse_difference_moment = 7
    correlation = 8

class GlcmOptions:
    def __init__(
        self,
        *,
        features: Sequence[GlcmFeature],
        bins: Bins,
        bin_width: float | None,
        mask: View | None,
        border: Border,
        distance: int,
    ) -> None: ...

local_entropy: Measure
local_joint_entropy: Measure
local_conditional_entropy: Measure
local_mutual_information: Measure

def count_points(call: Call, b: View, options: EntropyOptions) -> int: ...
def count_bins(call: Call, measure: Information, b: View | None, options: EntropyOptions) -> Histogram: ...
def measure_whole(
    call: Call, measure: Information, b: View | None, options: EntropyOptions
) -> tuple[float, BinsUsed]: ...
def local_glcm(call: Call, window: Window, options: GlcmOptions, out: Array | None) -> tuple[Array, Bins]: ...
def summarise_values(call: Call, mask: View | None, bins: Bins) -> ValueSummary: ...
def direction_bins(call: Call, bins: int, out: Array | None) -> Array: ...

# Poisson.

class PoissonGrid(Enum):
    node = 0
    cell = 1

class PoissonMethod(Enum):
    multigrid = 0
    jacobi = 1
    direct = 2
    auto = 3

class BoundaryKind(Enum):
    dirichlet = 0
    neumann = 1
    periodic = 2
    robin = 3
    open = 4

class Coordinates(Enum):
    cartesian = 0
    axisymmetric = 1

class Boundary:
    def __init__(self, kind: BoundaryKind, values: Values, a: float, b: float, /) -> None: ...

class PoissonOptions:
    def __init__(
        self,
        *,
        spacing: Sequence[float],
        boundary: Sequence[Boundary],
        grid: PoissonGrid,
        permittivity: Values,
        fixed: View | None,
        method: PoissonMethod,
        tol: float,
        max_iterations: int | None,
        initial: View | None,
        remove_mean: bool,
        screening: Values | None,
        face_permittivity: Sequence[View],
        graded: Sequence[Sequence[float]],
        coordinates: Coordinates,
        rank: int | None,
    ) -> None: ...

class PoissonReport:
    converged: bool
    iterations: int
    residual: float
    at_rounding_floor: bool
    imbalance: float
    error: float

class PoissonOutcome:
    potential: Array
    report: PoissonReport
    failure: str

class PoissonSolver:
    def __init__(self, call: Call, shape: Sequence[int], options: PoissonOptions) -> None: ...
    def solve(self, call: Call, initial: View | None, out: Array | None) -> PoissonOutcome: ...

def poisson(call: Call, options: PoissonOptions, out: Array | None) -> PoissonOutcome: ...
def electric_field(call: Call, options: PoissonOptions, out: Array | None) -> Array: ...
def field_energy(call: Call, options: PoissonOptions) -> float: ...
def wall_charges(call: Call, f: Values | None, options: PoissonOptions) -> list[float]: ...
def enclosed_charge(call: Call, region: View, options: PoissonOptions) -> float: ...

# Electrostatics.

class Box:
    def __init__(self, start: list[float], end: list[float], /) -> None: ...

class Ball:
    def __init__(self, centre: list[float], radius: float, /) -> None: ...

class Cylinder:
    def __init__(self, start: list[float], end: list[float], radius: float, /) -> None: ...

class Polygon:
    def __init__(self, vertices: list[list[float]], z: list[float] | None) -> None: ...

class Surface:
    def __init__(self, triangles: View, /) -> None: ...

class Distance:
    def __init__(self, values: View, /) -> None: ...

class Mask:
    def __init__(self, values: View, /) -> None: ...

class Region:
    def __init__(
        self, shape: Box | Ball | Cylinder | Polygon | Surface | Distance | Mask, outside: bool, /
    ) -> None: ...

class Electrode:
    def __init__(
        self, *, regions: list[Region], potential: float | None, charge: float, name: str
    ) -> None: ...

class Dielectric:
    def __init__(self, region: Region, permittivity: float, /) -> None: ...

class Charge:
    def __init__(self, at: list[float], charge: float, /) -> None: ...

class FaceKind(Enum):
    potential = 0
    derivative = 1
    periodic = 2
    open = 3

class Face:
    def __init__(self, kind: FaceKind, value: float, /) -> None: ...

class ElectrostaticsProblem:
    def __init__(self, **fields: Any) -> None: ...

class ElectrostaticsOptions:
    def __init__(self, **fields: Any) -> None: ...

class ElectrostaticsOutcome:
    coordinates: list[list[float]]
    potentials: list[float]
    charges: list[float]
    wall_charges: list[float]
    energy: float
    capacitance: float | None
    impedance: float | None
    capacitance_matrix: list[float]
    peak_field: float
    peak_at: list[float]
    error_estimate: float
    peak_field_error: float | None
    notes: list[str]
    report: PoissonReport
    def potential(self) -> Array: ...
    def field(self) -> Array | None: ...

def electrostatics(
    call: Call, problem: ElectrostaticsProblem, options: ElectrostaticsOptions
) -> ElectrostaticsOutcome | str:
    """The outcome, or the message of NotConverged."""

# N-body.

class GravityMethod(Enum):
    direct = 0
    tree = 1

class Integrator(Enum):
    auto = 0
    euler = 1
    leapfrog = 2
    hermite = 3
    radau = 4
    # And "wisdom-holman", which is no identifier.

class Collisions(Enum):
    merge = ...
    stop = ...

class PotentialKind(Enum):
    point_mass = ...
    plummer = ...
    hernquist = ...
    nfw = ...
    miyamoto_nagai = ...
    logarithmic = ...

class Status(Enum):
    running = ...
    collision = ...
    encounter = ...
    failure = ...

class EventKind(Enum):
    collision = ...
    merger = ...
    escape = ...
    encounter = ...
    failure = ...

class Potential:
    def __init__(self, *, kind: PotentialKind, **fields: Any) -> None: ...

class Changes:
    def __init__(self, **fields: View) -> None: ...

class Ranks:
    def __init__(self, rank: int, count: int, add_up: Callable[[int, int], None], /) -> None: ...

class SimulationOptions:
    def __init__(
        self,
        *,
        softening: Values,
        G: float,
        method: GravityMethod,
        theta: float,
        exact: bool,
        ranks: Ranks | None,
        integrator: Integrator,
        damping: float,
        time: float,
        step_factor: float,
        radii: Values | None,
        collisions: Collisions | None,
        escape: float | None,
        external: list[Potential],
        relativity: float | None,
    ) -> None: ...

class Leg:
    dt: float | None
    def __init__(self, *, steps: int | None, dt: float | None, until: float | None) -> None: ...

class Clock:
    integrator: Integrator
    steps: int
    time: float
    dt: float
    def __init__(self, **fields: Any) -> None: ...

class Simulation:
    def __init__(self, call: Call, velocities: View, masses: View, options: SimulationOptions) -> None: ...
    def run(self, call: Call, leg: Leg) -> None: ...
    def resume(self, call: Call, clock: Clock, history: View) -> None: ...
    def positions(self, call: Call) -> Array: ...
    def velocities(self, call: Call) -> Array: ...
    def masses(self, call: Call) -> Array: ...
    def history(self, call: Call) -> Array: ...
    def radii(self, call: Call) -> Array: ...
    def systems(self, call: Call) -> Array: ...
    def energies(self, call: Call) -> list[float]: ...
    def momenta(self, call: Call) -> list[list[float]]: ...
    def angular_momenta(self, call: Call) -> list[list[float]]: ...
    def megno(self, call: Call) -> list[float]: ...
    def structure(
        self, call: Call, fractions: list[float]
    ) -> tuple[list[float], float, list[float], list[tuple[int, int, float, float, float]]]: ...
    def statuses(self, call: Call) -> list[Status]: ...
    def times(self, call: Call) -> list[float]: ...
    def events(self, call: Call, first: int) -> list[tuple[EventKind, float, int, int, int, float]]: ...
    def resume_systems(self, call: Call, systems: View, events: list[tuple[Any, ...]]) -> None: ...
    def sample(self, call: Call, times: View, dt: float | None) -> Array: ...
    def set(self, call: Call, changes: Changes) -> None: ...
    def move_to_centre_of_mass(self, call: Call) -> None: ...
    def clock(self) -> Clock: ...

def gravity(
    call: Call,
    masses: Array,
    targets: Array | None,
    ranks: Ranks | None,
    potential: bool,
    out: Array | None,
    softening: Values,
    G: float,
    method: GravityMethod,
    theta: float,
    exact: bool,
) -> Array: ...
def from_elements(call: Call, masses: View, G: float, jacobi: bool) -> tuple[Array, Array, Array]: ...
def to_elements(call: Call, velocities: View, masses: View, G: float, jacobi: bool) -> Array: ...
def plummer_sphere(count: int, seed: int) -> tuple[Array, Array, Array]: ...
def colliding_discs(count: int, seed: int) -> tuple[Array, Array, Array]: ...
