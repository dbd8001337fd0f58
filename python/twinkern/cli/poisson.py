from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
import typer

import twinkern as tk

from ..files import arrays, problems
from ..files.data import Axis, Data
from ..files.requests import locate
from ..plots import outlines, potentials
from ..sameness import Results
from .options import Output, ReadingArrays, Running, numbers
from .running import Job, describe

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_TITLE = "Potential and field lines"


class Method(StrEnum):
    auto = "auto"
    direct = "direct"
    multigrid = "multigrid"
    jacobi = "jacobi"


class Grid(StrEnum):
    node = "node"
    cell = "cell"


def _stated_spacing(source: Path, data: Data) -> list[float]:
    """In the file's unit of length."""
    axes = data.axes
    if data.table is None and (others := data.find("time", "channel")):
        raise ValueError(
            f"axis {others[0]} of {source} is {axes[others[0]].kind}, not space; give --spacing to take it so"
        )
    if data.table is not None or not any(axis.spacing or axis.labels for axis in axes):
        return [1]
    directions = np.array(data.affine)[:3, : len(axes)] if data.affine else np.eye(len(axes))
    directions = directions / np.linalg.norm(directions, axis=0)
    is_square = np.allclose(directions.T @ directions, np.eye(len(directions.T)), atol=1e-3)
    if not (is_square and all(axis.spacing for axis in axes) and len({axis.unit for axis in axes}) == 1):
        raise ValueError(
            f"{source} does not give a right-angled, even grid in one unit of length; give --spacing"
        )
    return [abs(axis.spacing or 1) for axis in axes]


def _condition(boundary: str | None) -> Any:
    named = {None: 0.0, "periodic": "periodic", "open": "open", "insulating": tk.Neumann()}
    try:
        return named[boundary] if boundary in named else float(str(boundary))
    except ValueError:
        raise ValueError(
            f"--boundary is {boundary!r}; give a potential, periodic, insulating or open"
        ) from None


def _range_of(u: Any) -> dict[str, float]:
    return {"min": float(str(u.min())), "max": float(str(u.max()))}


def _solve_array(job: Job, source: Path, spacing: str | None, options: dict[str, Any]) -> None:
    data = job.read(source)
    f = data.values
    given = numbers("--spacing", spacing, float) if spacing else _stated_spacing(source, data)
    if len(given) not in (1, f.ndim):
        raise ValueError(f"--spacing has {len(given)} values; give one, or one for each of {f.ndim} axes")
    job.summary["spacing"] = given if job.options.as_json else ", ".join(f"{step:g}" for step in given)
    steps = np.broadcast_to(given, f.ndim).tolist()
    solved: list[tk.PoissonResult] = []

    def compute(stop: int | None = None, **where: Any) -> Results:
        asked = options if stop is None else options | {"tol": 0, "max_iterations": stop}
        result = tk.poisson(f, steps, **asked, **where)
        if asked.get("tol") != 0 and not result.converged:
            raise tk.NotConvergedError(
                f"poisson: the residual is {result.residual:.3g} after {result.iterations} iterations, "
                "short of --tol; raise --max-iterations or --tol"
            )
        solved[:] = solved or [result]
        return {"potential": result.potential, "report": np.array([result.iterations, result.residual])}

    u = job.run(compute, lambda _: solved[0].iterations)["potential"]
    result = solved[0]
    job.summary.update(method=options["method"], iterations=result.iterations, residual=result.residual)
    if result.at_rounding_floor:
        job.summary["at_rounding_floor"] = True
    if result.imbalance:
        job.summary["imbalance_removed"] = result.imbalance
    job.summary.update(_range_of(u), energy=result.energy())
    first = 0.5 if options["grid"] == "cell" else 0
    coordinates = [step * (np.arange(count) + first) for step, count in zip(steps, f.shape, strict=True)]

    def draw(axes: "Axes") -> None:
        potentials.draw(axes, u, result.field()[..., ::-1], coordinates[::-1], _TITLE)

    job.finish(data.derived(u), draw)


def _on_its_grid(result: tk.ElectrostaticsResult, problem: problems.Problem, output: Path) -> Data:
    """With its coordinates if they are the solver's choice, or the format has a place for them."""
    u, extension = result.potential, arrays.extension_of(locate(output)[0], arrays.WRITERS) or ""
    if "points" in problem.arguments and not arrays.WRITERS[extension].has_axes:
        return Data(u)
    axes = tuple(
        Axis(name, "space", unit="m" if problem.si else None).at(along)
        for name, along in zip("xyz", result.coordinates, strict=False)
    )
    unit = "V" if problem.si else None
    return Data(u.T, axes, unit) if extension.startswith(".nii") else Data(u, axes[::-1], unit)


def _summary_of(result: tk.ElectrostaticsResult, problem: problems.Problem, as_json: bool) -> dict[str, Any]:
    matrix, per_length = result.capacitance_matrix, problem.rank == 2 and not problem.axisymmetric
    summary = {
        "points": [len(along) for along in result.coordinates],
        "iterations": result.iterations,
        "residual": result.residual,
        "imbalance_removed": result.imbalance or None,
        **_range_of(result.potential),
        "energy": result.energy,
        "potentials": result.potentials or None,
        "charges": result.charges or None,
        "wall_charges": result.wall_charges or None,
        "capacitance": result.capacitance,
        "capacitance_matrix": None if matrix is None else matrix.tolist(),
        "impedance": result.impedance,
        "peak_field": result.peak_field,
        "peak_at": list(result.peak_at) or None,
        "peak_field_error": result.peak_field_error,
        "error_estimate": result.error_estimate,
        "notes": (list(result.notes) if as_json else "; ".join(result.notes)) or None,
        "units": ("V, J/m, C/m, F/m, ohms and V/m" if per_length else "V, J, C, F and V/m")
        if problem.si
        else None,
    }
    return {key: value for key, value in summary.items() if value is not None}


def _solve_problem(job: Job, source: Path, output: Path, options: dict[str, Any]) -> None:
    problem = problems.read(source)
    job.protect(problem.array_files)
    job.summary["input"] = str(source)
    solved: list[tk.ElectrostaticsResult] = []

    def compute(**where: Any) -> Results:
        result = tk.electrostatics(
            **problem.arguments, field=job.options.plot is not None, **options, **where
        )
        solved[:] = solved or [result]
        return {"potential": result.potential, "figures": np.array([result.energy, *result.charges.values()])}

    job.run(compute)
    result = solved[0]
    job.summary["input"] += f", {describe(result.potential)}"
    job.summary.update(method=options["method"], **_summary_of(result, problem, job.options.as_json))

    def draw(axes: "Axes") -> None:
        names = "rz" if problem.axisymmetric else "xy"
        z = potentials.draw(
            axes, result.potential, np.asarray(result.field), result.coordinates, _TITLE, problem.si, names
        )
        outlines.draw(axes, problem.arguments, z)

    job.finish(_on_its_grid(result, problem, output), draw)


def poisson(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="F|PROBLEM.toml",
            help="The source density at each point, or a description of the problem.",
            show_default=False,
        ),
    ],
    output: Output,
    spacing: Annotated[
        str | None,
        typer.Option(
            metavar="H[,H..]", help="Of F: one, or one for each axis; by default the file's, else 1."
        ),
    ] = None,
    boundary: Annotated[
        str | None,
        typer.Option(
            metavar="V", help="Of F: the faces' potential, periodic, insulating or open; 0 by default."
        ),
    ] = None,
    grid: Annotated[
        Grid | None, typer.Option(help="Of F: nodes, the default, include the walls and cells do not.")
    ] = None,
    method: Method = Method.auto,
    tol: Annotated[
        float | None,
        typer.Option(
            metavar="T",
            help="The relative residual to reach, 1e-10 for F or points; 0 runs exactly --max-iterations.",
        ),
    ] = None,
    max_iterations: Annotated[
        int | None, typer.Option(metavar="N", help="Fail if --tol is not reached by then.")
    ] = None,
    remove_mean: Annotated[
        bool, typer.Option("--remove-mean", help="Where no potential is given, neutralise any net charge.")
    ] = False,
    *,
    reading: ReadingArrays,
    running: Running,
) -> None:
    """Solve -div(permittivity grad u) = f in a 2D or 3D box.

    Example: twinkern poisson examples/coaxial_line.toml -o potential.npy --plot potential.png
    """
    job = Job("poisson", [source], output, running, reading.request())
    options: dict[str, Any] = {
        "method": method.value,
        "max_iterations": max_iterations,
        "remove_mean": remove_mean,
    }
    if tol is not None:
        options["tol"] = tol
    if (reading.format or source.suffix).lower().lstrip(".") != "toml":
        options.update(boundary=_condition(boundary), grid=(grid or Grid.node).value)
        _solve_array(job, source, spacing, options)
    elif spacing or boundary or grid:
        raise ValueError(f"--spacing, --boundary and --grid are for arrays; set them in {source}")
    else:
        _solve_problem(job, source, output, options)
