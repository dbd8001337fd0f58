"""The Poisson problem. docs/poisson.md has the discretisation and the stopping rule."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from . import _core
from ._arguments import choice, integer, integers, plain, real
from ._arrays import Array, copy_of, is_array, library_of, rank_of
from ._call import Call, values
from ._devices import Device
from ._operations import Arrays, Axes, Operation, Options, Signature, apply, register, unfollowed

Grid: TypeAlias = Literal["node", "cell"]
Method: TypeAlias = Literal["multigrid", "jacobi"]

DEFAULT_TOLERANCE = 1e-10
FACES = ("low_0", "high_0", "low_1", "high_1", "low_2", "high_2")
"""The names, as arrays of an operation, of the values on each axis's two faces."""


@dataclass(frozen=True)
class Dirichlet:
    """A face held at a potential: a number, or an array over the face."""

    value: Array = 0.0


@dataclass(frozen=True)
class Neumann:
    """A face with a given outward derivative of the potential: a number, or an array over the face."""

    value: Array = 0.0


def _face(name: str, condition: Any) -> tuple[str, Array]:
    """Its kind and its values."""
    if isinstance(condition, (Dirichlet, Neumann)):
        return "neumann" if isinstance(condition, Neumann) else "dirichlet", condition.value
    if isinstance(condition, str):
        if condition != "periodic":
            raise ValueError(
                f"{name}: boundary is {condition!r}; use 'periodic', a number, tk.Dirichlet or tk.Neumann"
            )
        return condition, 0.0
    if is_array(plain(name, "boundary", condition)):
        raise TypeError(f"{name}: boundary holds a bare array; wrap it in tk.Dirichlet or tk.Neumann")
    return "dirichlet", condition


class _Box(NamedTuple):
    """All that the field, the energy and a charge need beside the potential."""

    arrays: Arrays
    """The permittivity and the faces' values, each a number or an array."""
    options: Options

    def copied(self) -> _Box:
        """So that the caller may go on to change the arrays."""
        return _Box(
            {name: None if given is None else copy_of(given) for name, given in self.arrays.items()},
            self.options,
        )


_BOX_ARRAYS = ("permittivity", *FACES)
# `kinds` has a word for each face, since torch.jit.trace takes no list of strings.
_BOX_OPTIONS = {"spacing": list[float], "kinds": str, "grid": str}


def _box_of(name: str, rank: int, spacing: Any, boundary: Any, grid: Grid, permittivity: Array) -> _Box:
    conditions = [boundary] * (2 * rank)
    if isinstance(boundary, (list, tuple)):
        pairs = [axis if isinstance(axis, (list, tuple)) else (axis, axis) for axis in boundary]
        if len(pairs) != rank or any(len(pair) != 2 for pair in pairs):
            raise ValueError(
                f"{name}: boundary must give each of {rank} axes one condition or a (low, high) pair"
            )
        conditions = [face for pair in pairs for face in pair]
    faces = [_face(name, condition) for condition in conditions[: len(FACES)]]
    steps = plain(name, "spacing", spacing) if is_array(spacing) else [spacing]
    arrays = {face: faces[place][1] if place < len(faces) else None for place, face in enumerate(FACES)}
    return _Box(
        {"permittivity": 1.0 if permittivity is None else permittivity, **arrays},
        {
            "spacing": tuple(real(name, "spacing", step) for step in steps),
            "kinds": " ".join([kind for kind, _ in faces]),
            "grid": grid,
        },
    )


def _options(call: Call, given: Mapping[str, Any]) -> _core.PoissonOptions:
    """From an operation's arrays and options. Those of solving may be absent."""
    name, limit = call.name, given.get("max_iterations")
    faces = zip(given["kinds"].split(), FACES, strict=False)
    return _core.PoissonOptions(
        spacing=given["spacing"],
        boundary=[
            _core.Boundary(_core.BoundaryKind[kind], values(call, "boundary", given[face]))
            for kind, face in faces
        ],
        grid=choice(name, "grid", given["grid"], _core.PoissonGrid),
        permittivity=values(call, "permittivity", given["permittivity"]),
        fixed=call.optional_view("fixed", given.get("fixed")),
        method=choice(name, "method", given.get("method", "multigrid"), _core.PoissonMethod),
        tol=real(name, "tol", given.get("tol", DEFAULT_TOLERANCE)),
        max_iterations=None if limit is None else integer(name, "max_iterations", limit),
        initial=call.optional_view("initial", given.get("initial")),
        remove_mean=bool(given.get("remove_mean")),
    )


def _call(name: str, first: str, given: Mapping[str, Any]) -> Call:
    return Call(name, first, given[first], given["device"], given["threads"])


def _results(
    outcome: _core.PoissonOutcome, given: Mapping[str, Any]
) -> tuple[Array, bool, int, float, bool, float]:
    """The public fields of a PoissonResult."""
    report = outcome.report
    results = (
        outcome.potential,
        report.converged,
        report.iterations,
        report.residual,
        report.at_rounding_floor,
        report.imbalance,
    )
    if outcome.failure:
        box = _Box({name: given[name] for name in _BOX_ARRAYS}, {name: given[name] for name in _BOX_OPTIONS})
        raise NotConvergedError(outcome.failure, PoissonResult(*results, box.copied()))
    return results


def _poisson(**given: Any) -> tuple[Any, ...]:
    call = _call("poisson", "f", given)
    return _results(_core.poisson(call, _options(call, given), given["out"]), given)


def _field(**given: Any) -> Array:
    call = _call("field", "potential", given)
    return _core.electric_field(call, _options(call, given), given["out"])


def _energy(**given: Any) -> float:
    call = _call("energy", "potential", given)
    return _core.field_energy(call, _options(call, given))


def _charge(**given: Any) -> float:
    call = _call("charge", "potential", given)
    return _core.enclosed_charge(call, call.view("region", given["region"]), _options(call, given))


def _grid_axes(arguments: Sequence[str], rank: int) -> dict[str, Axes]:
    """A face lacks its own axis, and the other arrays have all."""
    across = {face: place // 2 for place, face in enumerate(FACES)}
    return {name: tuple(axis for axis in range(rank) if axis != across.get(name)) for name in arguments}


def _solving_signature(ranks: Mapping[str, int], options: Options) -> Signature:
    return Signature(_grid_axes(list(ranks), ranks["f"]), [tuple(range(ranks["f"]))])


def _number_signature(ranks: Mapping[str, int], options: Options) -> Signature:
    return Signature(_grid_axes(list(ranks), ranks["potential"]), [])


def _field_signature(ranks: Mapping[str, int], options: Options) -> Signature:
    axes = _grid_axes(list(ranks), ranks["potential"])
    return Signature(axes, [(*axes["potential"], "component")])


_POISSON = register(
    Operation(
        "poisson",
        "poisson",
        _poisson,
        _solving_signature,
        _BOX_OPTIONS | {"method": str, "tol": float, "max_iterations": int | None, "remove_mean": bool},
        ("f", "permittivity"),
        (*FACES, "fixed", "initial"),
        scalar_results=(bool, int, float, bool, float),
    )
)
_FIELD = register(
    Operation(
        "field", "poisson", _field, _field_signature, _BOX_OPTIONS, ("potential", "permittivity"), FACES
    )
)
_ENERGY = register(
    replace(
        _FIELD,
        name="energy",
        run=_energy,
        signature=_number_signature,
        array_results=0,
        scalar_results=(float,),
    )
)
_CHARGE = register(
    replace(_ENERGY, name="charge", run=_charge, required=("potential", "region", "permittivity"))
)


@dataclass(frozen=True)
class PoissonResult:
    """A potential, how it was reached, and what follows from it. In 2D, energy and charge are per length."""

    potential: Array
    converged: bool
    iterations: int
    residual: float
    """Relative to that of a zero guess."""
    at_rounding_floor: bool
    """Converged although the residual is above `tol`, because corrections no longer change the answer."""
    imbalance: float
    """What was removed from `f` to balance the flux, as a fraction of the total absolute source and flux."""
    _box: _Box = dataclasses.field(repr=False)

    def _derived(
        self, operation: Operation, arrays: Arrays, out: Array | None, device: Device, threads: int | None
    ) -> Any:
        options = {**self._box.options, "device": device, "threads": threads}
        return apply(operation, {"potential": self.potential, **arrays, **self._box.arrays}, options, out)

    def field(self, *, out: Array | None = None, device: Device = None, threads: int | None = None) -> Array:
        """-grad u at each point, with a component for each axis on a last axis."""
        return self._derived(_FIELD, {}, out, device, threads)

    def energy(self, *, device: Device = None, threads: int | None = None) -> float:
        """Half the integral of permittivity |grad u|^2."""
        energy: float = self._derived(_ENERGY, {}, None, device, threads)
        return energy

    def charge(self, region: Array, *, device: Device = None, threads: int | None = None) -> float:
        """The charge on the points where `region` is true, such as those of an electrode.

        >>> fixed = np.full((11, 5), np.nan)
        >>> fixed[0], fixed[10] = 0, 1
        >>> plates = tk.poisson(np.zeros((11, 5)), boundary=tk.Neumann(), fixed=fixed)
        >>> print(f"{plates.charge(fixed == 1):.6f}")  # The width over the gap.
        0.400000
        """
        charge: float = self._derived(_CHARGE, {"region": region}, None, device, threads)
        return charge


def flatten_result(result: PoissonResult) -> tuple[list[Array], Any]:
    """Its arrays and the rest, so that a function under jit or vmap may return it."""
    arrays, options = result._box
    numbers = {
        name: given for name, given in arrays.items() if given is None or isinstance(given, (int, float))
    }
    public = [getattr(result, field.name) for field in dataclasses.fields(result)[:-1]]
    others = [given for name, given in arrays.items() if name not in numbers]
    return public + others, (tuple(numbers.items()), tuple(options.items()))


def unflatten_result(rest: Any, arrays: Sequence[Array]) -> PoissonResult:
    numbers, options = map(dict, rest)
    others = list(arrays[6:])
    box = _Box({name: numbers[name] if name in numbers else others.pop(0) for name in _BOX_ARRAYS}, options)
    return _result(arrays[:6], box)


class NotConvergedError(RuntimeError):
    """The tolerance was not reached. `result` holds the last iterate."""

    def __init__(self, message: str, result: PoissonResult | None = None) -> None:
        super().__init__(message)
        self.result = result


def _result(results: Sequence[Any], box: _Box) -> PoissonResult:
    potential, converged, iterations, residual, at_rounding_floor, imbalance = results
    return PoissonResult(potential, converged, iterations, residual, at_rounding_floor, imbalance, box)


def poisson(
    f: Array,
    spacing: float | Sequence[float] = 1.0,
    *,
    boundary: Any = 0.0,
    grid: Grid = "node",
    permittivity: Array | None = None,
    fixed: Array | None = None,
    method: Method = "multigrid",
    tol: float = DEFAULT_TOLERANCE,
    max_iterations: int | None = None,
    initial: Array | None = None,
    remove_mean: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> PoissonResult:
    """Solves -div(permittivity grad u) = f in a 2D or 3D box.

    A grid of nodes includes the walls; those of a grid of cells lie half a spacing outside it. `boundary` is
    a number, "periodic", a `Dirichlet` or a `Neumann`, or a list with one of those or a (low, high) pair for
    each axis. `fixed` holds the potentials of electrodes, and NaN at free points. Where no potential is
    prescribed the solution has a mean of zero, and `f` must balance the flux to 1% unless `remove_mean`.

    Iteration stops once the residual is `tol` times that of a zero guess. If it cannot get there it raises
    `NotConvergedError`, unless `max_iterations` is given; with `tol=0` exactly that many are run.

    >>> f = np.zeros((66, 66))
    >>> f[33, 33] = 10 * 65**2
    >>> print(f"{tk.poisson(f, 1 / 65).potential[33, 33]:.6f}")
    8.233773
    """
    box = _box_of("poisson", rank_of(f), spacing, boundary, grid, permittivity)
    # `out` may be one of the box's arrays. Otherwise they are copied once the solver's memory is free again.
    if out is not None:
        box = box.copied()
    solving = {"method": method, "tol": tol, "max_iterations": max_iterations, "remove_mean": remove_mean}
    arrays = {"f": f, **box.arrays, "fixed": fixed, "initial": initial}
    results = apply(_POISSON, arrays, {**box.options, **solving, "device": device, "threads": threads}, out)
    return _result(results, box.copied() if out is None else box)


class PoissonSolver:
    """Keeps the set-up of one problem for many sources, and gives each the bits that `poisson` does.

    The arguments are those of `poisson`. `device` and `threads` are also the defaults of `solve`.

    >>> solver = tk.PoissonSolver((32, 32), boundary="periodic", remove_mean=True)
    >>> [solver.solve(np.eye(32) * strength).converged for strength in (1, 2)]
    [True, True]
    """

    def __init__(
        self,
        shape: Sequence[int],
        spacing: float | Sequence[float] = 1.0,
        *,
        boundary: Any = 0.0,
        grid: Grid = "node",
        permittivity: Array | None = None,
        fixed: Array | None = None,
        method: Method = "multigrid",
        tol: float = DEFAULT_TOLERANCE,
        max_iterations: int | None = None,
        remove_mean: bool = False,
        device: Device = None,
        threads: int | None = None,
    ) -> None:
        name = "PoissonSolver"
        extents = integers(name, "shape", shape)
        box = _box_of(name, len(extents), spacing, boundary, grid, permittivity)
        solving = {"method": method, "tol": tol, "max_iterations": max_iterations, "remove_mean": remove_mean}
        self._options = {**box.options, **solving, "device": device, "threads": threads}
        arrays = {"fixed": fixed, **box.arrays}
        given, _ = unfollowed(name, arrays, Signature(_grid_axes(list(arrays), len(extents)), []))
        first = next(
            (each for each in ("permittivity", "fixed") if library_of(given[each]).is_on_gpu(given[each])),
            None,
        )
        call = Call(name, first, first and given[first], device, threads)
        self._solver = _core.PoissonSolver(call, extents, _options(call, given | self._options))
        self._box, self._fixed = box.copied(), None if fixed is None else copy_of(fixed)

    def _run(self, **given: Any) -> tuple[Any, ...]:
        call = _call("solve", "f", given)
        return _results(
            self._solver.solve(call, call.optional_view("initial", given["initial"]), given["out"]), given
        )

    def solve(
        self,
        f: Array,
        *,
        initial: Array | None = None,
        out: Array | None = None,
        device: Device = None,
        threads: int | None = None,
    ) -> PoissonResult:
        """In a time-stepping loop, the last potential as `initial` saves iterations."""
        # Where PyTorch or JAX follows the call it is the operator `poisson`, which sets the problem up anew.
        # The solver's arrays come first, as for xarray theirs is the order of the axes.
        arrays = {"fixed": self._fixed, **self._box.arrays, "f": f, "initial": initial}
        where = {"device": device or self._options["device"], "threads": threads or self._options["threads"]}
        return _result(
            apply(replace(_POISSON, run=self._run), arrays, {**self._options, **where}, out), self._box
        )
