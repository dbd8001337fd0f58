from enum import Enum
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import twinkern as tk

from .. import plots
from ..files.arrays import Data
from ..sameness import Results
from .running import DeviceName, DeviceOption, Job, Json, Output, Plot, Threads, Verify, numbers


class Method(str, Enum):
    jacobi = "jacobi"


def poisson(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="F", help="The source density at each node, walls included.", show_default=False
        ),
    ],
    output: Output,
    spacing: Annotated[
        str, typer.Option(metavar="H[,H]", help="Between nodes; one, or one for each axis.")
    ] = "1",
    boundary: Annotated[float, typer.Option(metavar="V", help="The potential of the walls.")] = 0,
    method: Method = Method.jacobi,
    tol: Annotated[
        float,
        typer.Option(metavar="T", help="The relative residual to reach; 0 runs exactly --max-iterations."),
    ] = 1e-10,
    max_iterations: Annotated[
        int | None, typer.Option(metavar="N", help="Fail if --tol is not reached by then.")
    ] = None,
    device: DeviceOption = DeviceName.auto,
    threads: Threads = None,
    verify: Verify = False,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Solve -div grad u = f on a grid.

    Example: twinkern poisson charge.npy -o potential.tsv --spacing 0.01 --plot potential.png
    """
    job = Job("poisson", [source], output, device, threads, verify, plot, as_json)
    steps = numbers("--spacing", spacing, float)
    f = job.read(source).values

    def compute(stop: int | None = None, **where: Any) -> Results:
        stopping: dict[str, Any] = (
            {"tol": tol, "max_iterations": max_iterations}
            if stop is None
            else {"tol": 0, "max_iterations": stop}
        )
        result = tk.poisson(f, steps, boundary=boundary, method=method.value, **stopping, **where)
        if stopping["tol"] > 0 and not result.converged:
            raise tk.NotConvergedError(
                f"poisson: the residual is {result.residual:.3g} after {result.iterations} iterations, "
                f"above --tol {tol:g}; raise --max-iterations or --tol"
            )
        return {
            "potential": result.potential,
            "iterations": np.array(result.iterations),
            "residual": np.array(result.residual),
        }

    results = job.run(compute, lambda results: int(results["iterations"]))
    u = results["potential"]
    job.summary.update(
        method=method.value,
        iterations=int(results["iterations"]),
        residual=float(results["residual"]),
        min=float(str(u.min())),
        max=float(str(u.max())),
    )
    job.finish(Data(u), lambda axes: plots.potential(axes, u, (steps[0], steps[-1]), "Potential"))
