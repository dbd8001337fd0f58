from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import twinkern as tk

from .. import plots
from ..files import arrays, problems
from ..files.data import Axis, Data
from ..files.requests import locate
from ..sameness import Results
from .options import Output, ReadingArrays, Running, numbers
from .running import Job, describe


class Method(StrEnum):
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


def _bare_problem(f: Any, steps: list[float], boundary: str | None, grid: Grid | None) -> problems.Problem:
    named = {None: 0.0, "periodic": "periodic", "insulating": tk.Neumann()}
    try:
        condition = named[boundary] if boundary in named else float(str(boundary))
    except ValueError:
        raise ValueError(f"--boundary is {boundary!r}; give a potential, periodic or insulating") from None
    if len(steps) not in (1, f.ndim):
        raise ValueError(f"--spacing has {len(steps)} values; give one, or one for each of {f.ndim} axes")
    axes = [
        problems.make_axis(0, step, count, grid is Grid.cell, boundary == "periodic")
        for step, count in zip(np.broadcast_to(steps, f.ndim).tolist(), f.shape, strict=True)
    ]
    return problems.Problem(f, axes, {"boundary": condition, "grid": (grid or Grid.node).value})


def _on_its_grid(u: Any, problem: problems.Problem, output: Path) -> Data:
    """The potential of a problem file, with its coordinates where the format has a place for them."""
    extension = arrays.extension_of(locate(output)[0], arrays.WRITERS) or ""
    if not arrays.WRITERS[extension].has_axes:
        return Data(u)
    axes = tuple(
        Axis(name, "space", axis.spacing, "m" if problem.si else None, float(axis.points[0]))
        for name, axis in zip("zyx"[-u.ndim :], problem.axes, strict=True)
    )
    unit = "V" if problem.si else None
    return Data(u.T, axes[::-1], unit) if extension.startswith(".nii") else Data(u, axes, unit)


def _sum_up(problem: problems.Problem, result: tk.PoissonResult) -> dict[str, Any]:
    u = result.potential
    summary: dict[str, Any] = {"iterations": result.iterations, "residual": result.residual}
    if result.at_rounding_floor:
        summary["at_rounding_floor"] = True
    if result.imbalance:
        summary["imbalance_removed"] = result.imbalance
    summary.update(min=float(str(u.min())), max=float(str(u.max())), energy=result.energy())
    if problem.electrodes:
        summary["charges"] = {
            name: result.charge(region) - problem.charge_put_on(region)
            for name, region in problem.electrodes.items()
        }
    if problem.voltage:
        summary["capacitance"] = 2 * summary["energy"] / problem.voltage**2
    if problem.si:
        summary["units"] = "V, J, C and F" if u.ndim == 3 else "V, J/m, C/m and F/m"
    return summary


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
        typer.Option(metavar="V", help="Of F: the faces' potential, periodic or insulating; 0 by default."),
    ] = None,
    grid: Annotated[
        Grid | None, typer.Option(help="Of F: nodes, the default, include the walls and cells do not.")
    ] = None,
    method: Method = Method.multigrid,
    tol: Annotated[
        float,
        typer.Option(metavar="T", help="The relative residual to reach; 0 runs exactly --max-iterations."),
    ] = 1e-10,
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
    if described := (reading.format or source.suffix).lower().lstrip(".") == "toml":
        if spacing or boundary or grid:
            raise ValueError(f"--spacing, --boundary and --grid are for arrays; set them in {source}")
        problem = problems.read(source)
        job.protect(problem.mask_files)
        job.summary["input"] = f"{source}, {describe(problem.source)}"
    else:
        data = job.read(source)
        given = numbers("--spacing", spacing, float) if spacing else _stated_spacing(source, data)
        problem = _bare_problem(data.values, given, boundary, grid)
        job.summary["spacing"] = given if running.as_json else ", ".join(f"{step:g}" for step in given)
    steps = [axis.spacing for axis in problem.axes]
    solved: list[tk.PoissonResult] = []

    def compute(stop: int | None = None, **where: Any) -> Results:
        options = {"method": method.value, "tol": tol, "max_iterations": max_iterations, **problem.options}
        if stop is not None:
            options.update(tol=0, max_iterations=stop)
        result = tk.poisson(problem.source, steps, remove_mean=remove_mean, **options, **where)
        if options["tol"] > 0 and not result.converged:
            raise tk.NotConvergedError(
                f"poisson: the residual is {result.residual:.3g} after {result.iterations} iterations, "
                f"above --tol {tol:g}; raise --max-iterations or --tol"
            )
        solved[:] = solved or [result]
        return {"potential": result.potential, "report": np.array([result.iterations, result.residual])}

    u = job.run(compute, lambda _: solved[0].iterations)["potential"]
    job.summary.update(method=method.value, **_sum_up(problem, solved[0]))
    job.finish(
        _on_its_grid(u, problem, output) if described else data.derived(u),
        lambda axes: plots.potential(
            axes,
            solved[0],
            [axis.points for axis in problem.axes],
            "Potential and field lines",
            problem.options,
            problem.si,
        ),
    )
