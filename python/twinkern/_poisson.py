"""The Poisson problem. docs/poisson.md has the discretisation and the stopping rule."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from . import _core
from ._arguments import integers
from ._arrays import Array, library_of, rank_of
from ._call import Call, values
from ._devices import Device
from ._operations import Arrays, Axes, Operation, Options, Signature, apply, is_direct, register, unfollowed
from ._poisson_problem import (
    DEFAULT_TOLERANCE,
    FACES,
    LINKS,
    OPTIONAL_ARRAYS,
    PROBLEM_ARRAYS,
    PROBLEM_OPTIONS,
    Coordinates,
    Faces,
    Grid,
    Method,
    Problem,
    Spacing,
    core_options,
    grid_rank,
    problem_of,
)


def _call(name: str, first: str, given: Mapping[str, Any]) -> Call:
    return Call(name, first, given[first], given["device"], given["threads"])


def _results(outcome: _core.PoissonOutcome, given: Mapping[str, Any]) -> tuple[Any, ...]:
    """The public fields of a PoissonResult. Raises NotConvergedError if the solve failed."""
    report = outcome.report
    results = (
        outcome.potential,
        report.converged,
        report.iterations,
        report.residual,
        report.at_rounding_floor,
        report.imbalance,
        report.error,
    )
    if outcome.failure:
        problem = Problem(
            {name: given[name] for name in PROBLEM_ARRAYS}, {name: given[name] for name in PROBLEM_OPTIONS}
        )
        raise NotConvergedError(outcome.failure, _result(results, problem.copied()))
    return results


def _poisson(**given: Any) -> tuple[Any, ...]:
    call = _call("poisson", "f", given)
    return _results(_core.poisson(call, core_options(call, given), given["out"]), given)


def _field(**given: Any) -> Array:
    call = _call("field", "potential", given)
    return _core.electric_field(call, core_options(call, given), given["out"])


def _energy(**given: Any) -> float:
    call = _call("energy", "potential", given)
    return _core.field_energy(call, core_options(call, given))


def _charge(**given: Any) -> float:
    call = _call("charge", "potential", given)
    return _core.enclosed_charge(call, call.view("region", given["region"]), core_options(call, given))


def _wall_charges(**given: Any) -> tuple[float, ...]:
    call = _call("wall_charges", "potential", given)
    f = None if given["f"] is None else values(call, "f", given["f"])
    return (*_core.wall_charges(call, f, core_options(call, given)), 0.0, 0.0)[: len(FACES)]


def _grid_axes(arguments: Sequence[str], rank: int) -> dict[str, Axes]:
    """The axes of each array. A face lacks the axis normal to it, and links have their own along theirs."""
    across = {face: place // 2 for place, face in enumerate(FACES)}
    along = {link: axis for axis, link in enumerate(LINKS)}
    return {
        name: tuple(
            name if axis == along.get(name) else axis for axis in range(rank) if axis != across.get(name)
        )
        for name in arguments
    }


def _batch_axes(ranks: Mapping[str, int], options: Options, first: str) -> dict[str, Axes]:
    """The first array and a starting guess may have the axes of a batch before the grid's."""
    rank = min(grid_rank(options) or ranks[first], ranks[first])
    batch = tuple(f"batch {axis}" for axis in range(ranks[first] - rank))
    axes = _grid_axes(list(ranks), rank)
    return {name: batch + own if name in (first, "initial") else own for name, own in axes.items()}


def _solving_signature(ranks: Mapping[str, int], options: Options) -> Signature:
    axes = _batch_axes(ranks, options, "f")
    return Signature(axes, [axes["f"]])


def _number_signature(ranks: Mapping[str, int], options: Options) -> Signature:
    return Signature(_batch_axes(ranks, options, "potential"), [])


def _field_signature(ranks: Mapping[str, int], options: Options) -> Signature:
    axes = _batch_axes(ranks, options, "potential")
    return Signature(axes, [(*axes["potential"], "component")])


_POISSON = register(
    Operation(
        "poisson",
        "poisson",
        _poisson,
        _solving_signature,
        PROBLEM_OPTIONS | {"method": str, "tol": float, "max_iterations": int | None, "remove_mean": bool},
        ("f", "permittivity"),
        (*OPTIONAL_ARRAYS, "initial"),
        scalar_results=(bool, int, float, bool, float, float),
    )
)
_FIELD = register(
    Operation(
        "field",
        "poisson",
        _field,
        _field_signature,
        PROBLEM_OPTIONS,
        ("potential", "permittivity"),
        OPTIONAL_ARRAYS,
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
_WALL_CHARGES = register(
    replace(
        _ENERGY,
        name="wall_charges",
        run=_wall_charges,
        optional=("f", *OPTIONAL_ARRAYS),
        scalar_results=(float,) * len(FACES),
    )
)


@dataclass(frozen=True)
class PoissonResult:
    """A potential, how it was reached, and what follows from it. In 2D, energy and charge are per length."""

    potential: Array
    converged: bool
    iterations: int
    residual: float
    """Relative to the residual of a zero guess."""
    at_rounding_floor: bool
    """Converged although the residual is above `tol`, because corrections no longer change the answer."""
    imbalance: float
    """What was removed from `f` to balance the flux, as a fraction of the total absolute source and flux."""
    error: float
    """An estimate of the largest difference from the discrete solution, relative to the largest |u|."""
    _problem: Problem = dataclasses.field(repr=False)

    def _derived(
        self, operation: Operation, arrays: Arrays, out: Array | None, device: Device, threads: int | None
    ) -> Any:
        options = {**self._problem.options, "device": device, "threads": threads}
        return apply(operation, {"potential": self.potential, **arrays, **self._problem.arrays}, options, out)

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

    def wall_charges(
        self, f: Array | None = None, *, device: Device = None, threads: int | None = None
    ) -> list[tuple[float, float]]:
        """The charge on the low and the high wall of each axis.

        Where nodes lie on a wall of prescribed potential it needs the source `f`, which may be one number.

        >>> plates = tk.poisson(np.zeros((4, 8)), boundary=[(0, 1), "insulating"], grid="cell")
        >>> np.round(plates.wall_charges()[0], 6)
        array([-2.,  2.])
        """
        charges = self._derived(_WALL_CHARGES, {"f": f}, None, device, threads)
        return [(charges[2 * axis], charges[2 * axis + 1]) for axis in range(rank_of(self.potential))]


def flatten_result(result: PoissonResult) -> tuple[list[Array], Any]:
    """As a pytree's leaves and static data, so that a function under jit or vmap may return it."""
    arrays, options = result._problem
    numbers = {
        name: given for name, given in arrays.items() if given is None or isinstance(given, (int, float))
    }
    public = [getattr(result, field.name) for field in dataclasses.fields(result)[:-1]]
    others = [given for name, given in arrays.items() if name not in numbers]
    return public + others, (tuple(numbers.items()), tuple(options.items()))


def unflatten_result(rest: Any, arrays: Sequence[Array]) -> PoissonResult:
    numbers, options = map(dict, rest)
    others = list(arrays[7:])
    problem = Problem(
        {name: numbers[name] if name in numbers else others.pop(0) for name in PROBLEM_ARRAYS}, options
    )
    return _result(arrays[:7], problem)


class NotConvergedError(RuntimeError):
    """The tolerance was not reached. `result` holds the last iterate."""

    def __init__(self, message: str, result: PoissonResult | None = None) -> None:
        super().__init__(message)
        self.result = result


def _result(results: Sequence[Any], problem: Problem) -> PoissonResult:
    potential, converged, iterations, residual, at_rounding_floor, imbalance, error = results
    return PoissonResult(
        potential, converged, iterations, residual, at_rounding_floor, imbalance, error, problem
    )


def poisson(
    f: Array,
    spacing: Spacing = 1.0,
    *,
    boundary: Any = 0.0,
    grid: Grid = "node",
    coordinates: Coordinates = "cartesian",
    permittivity: Array | Faces | None = None,
    screening: Array | None = None,
    fixed: Array | None = None,
    method: Method = "auto",
    tol: float = DEFAULT_TOLERANCE,
    max_iterations: int | None = None,
    initial: Array | None = None,
    remove_mean: bool = False,
    out: Array | None = None,
    device: Device = None,
    threads: int | None = None,
) -> PoissonResult:
    """Solves -div(permittivity grad u) + screening u = f in a 2D or 3D box.

    A grid of nodes includes the walls; those of a grid of cells lie half a spacing outside it. An axis's
    `spacing` may be an array, which grades it. `boundary` is a number, "periodic", "insulating", "open", a
    `Dirichlet`, a `Neumann` or a `Robin`, or a list with one of those or a (low, high) pair for each axis.
    `fixed` holds the potentials of electrodes, and NaN at free points. Where no potential is prescribed, in
    the box or in a part that insulators seal off, the solution has a mean of zero, and `f` must balance the
    flux to 1% unless `remove_mean`.

    A plain box is solved directly, by transforms, and any other problem by iteration. That stops once the
    residual is `tol` times that of a zero guess and the estimated error is under 100 `tol`. If it cannot get
    there it raises `NotConvergedError`, unless `max_iterations` is given; with `tol=0` exactly that many
    multigrid cycles are run.

    >>> f = np.zeros((66, 66))
    >>> f[33, 33] = 10 * 65**2
    >>> print(f"{tk.poisson(f, 1 / 65).potential[33, 33]:.6f}")
    8.233773
    """
    problem = problem_of(
        "poisson", rank_of(f), spacing, boundary, grid, coordinates, permittivity, screening, fixed
    )
    # The result keeps copies of the problem's arrays. They are made after the solve, to lower the peak
    # memory, unless `out` might overwrite one of them.
    if out is not None:
        problem = problem.copied()
    solving = {"method": method, "tol": tol, "max_iterations": max_iterations, "remove_mean": remove_mean}
    arrays = {"f": f, **problem.arrays, "initial": initial}
    results = apply(
        _POISSON, arrays, {**problem.options, **solving, "device": device, "threads": threads}, out
    )
    return _result(results, problem.copied() if out is None else problem)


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
        spacing: Spacing = 1.0,
        *,
        boundary: Any = 0.0,
        grid: Grid = "node",
        coordinates: Coordinates = "cartesian",
        permittivity: Array | Faces | None = None,
        screening: Array | None = None,
        fixed: Array | None = None,
        method: Method = "auto",
        tol: float = DEFAULT_TOLERANCE,
        max_iterations: int | None = None,
        remove_mean: bool = False,
        device: Device = None,
        threads: int | None = None,
    ) -> None:
        name = "PoissonSolver"
        extents = integers(name, "shape", shape)
        problem = problem_of(
            name, len(extents), spacing, boundary, grid, coordinates, permittivity, screening, fixed
        )
        solving = {"method": method, "tol": tol, "max_iterations": max_iterations, "remove_mean": remove_mean}
        self._options = {**problem.options, **solving, "device": device, "threads": threads}
        arrays = {"fixed": fixed, **problem.arrays}
        given, _ = unfollowed(name, arrays, Signature(_grid_axes(list(arrays), len(extents)), []))
        first = next(
            (
                each
                for each in ("permittivity", "fixed", "screening", *LINKS)
                if library_of(given[each]).is_on_gpu(given[each])
            ),
            None,
        )
        call = Call(name, first, first and given[first], device, threads)
        self._solver = _core.PoissonSolver(call, extents, core_options(call, given | self._options))
        self._problem = problem.copied()
        self._given = {**self._problem.arrays, **self._problem.options}
        self._is_direct = is_direct(*self._problem.arrays.values())

    def _outcome(
        self, f: Array, initial: Array | None, out: Array | None, device: Device, threads: int | None
    ) -> _core.PoissonOutcome:
        call = Call("solve", "f", f, device, threads)
        return self._solver.solve(call, call.optional_view("initial", initial), out)

    def _run(self, **given: Any) -> tuple[Any, ...]:
        return _results(self._outcome(*map(given.get, ("f", "initial", "out", "device", "threads"))), given)

    def solve(
        self,
        f: Array,
        *,
        initial: Array | None = None,
        out: Array | None = None,
        device: Device = None,
        threads: int | None = None,
    ) -> PoissonResult:
        """Axes of `f` before the solver's shape are a batch, whose worst residual and error are reported.

        In a time-stepping loop with multigrid, the last potential as `initial` saves cycles.
        """
        device, threads = device or self._options["device"], threads or self._options["threads"]
        if self._is_direct and is_direct(f, initial, out):
            outcome = self._outcome(f, initial, out, device, threads)
            return _result(_results(outcome, self._given), self._problem)
        # A call that PyTorch or JAX traces becomes the operator `poisson`, which sets the problem up anew.
        # The solver's arrays come first, because for xarray the first array decides the order of the axes.
        arrays = {"fixed": None, **self._problem.arrays, "f": f, "initial": initial}
        options = {**self._options, "device": device, "threads": threads}
        return _result(apply(replace(_POISSON, run=self._run), arrays, options, out), self._problem)
