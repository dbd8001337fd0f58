"""The commands that turn bodies into an array: their states at given times, and a stability map."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

import numpy as np
import typer
from numpy.typing import NDArray

import twinkern as tk

from ..files.data import Axis, Data
from ..files.snapshots import Snapshot
from ..plots.motion import draw_samples, stability_map
from ..sameness import Results
from .bodies import Bodies, Step, described
from .options import Input, Output, Reading, Running, numbers
from .outcome import energy_summary, warn
from .running import Job

_STEPS_PER_PASSAGE = 20


def _values(option: str, text: str) -> NDArray[np.float64]:
    """From "1,2,5", or "0:10:101" for so many from the first to the last."""
    if ":" not in text:
        return np.array(numbers(option, text, float))
    try:
        first, last, count = text.split(":")
        if int(count) > 0:
            return np.linspace(float(first), float(last), int(count))
    except ValueError:
        pass
    raise ValueError(f"{option} is {text!r}; give FIRST:LAST:COUNT, or numbers separated by commas")


def _energy_of_sample(start: Snapshot, state: NDArray[Any]) -> Any:
    return tk.Simulation(state[..., :3], state[..., 3:], start.masses, **start.options).energy()


def sample(
    source: Input,
    output: Output,
    times: Annotated[str, typer.Option(metavar="T,...", help="A list, or FIRST:LAST:COUNT.")],
    dt: Step = None,
    *,
    bodies: Bodies,
    reading: Reading,
    running: Running,
) -> None:
    """Write the positions and velocities of bodies at given times, as one array.

    IN is as for nbody. OUT is times x bodies x 6, or times x systems x bodies x 6.

    Example: twinkern sample planets.txt -o states.npy --times 0:100:501
    """
    wanted = _values("--times", times)
    job = Job("sample", [source], output, running, reading.request())
    start = bodies.read(source, job.request, float(wanted[-1]) if len(wanted) else None)
    job.summary["input"] = described(source, start)
    if running.plot and start.masses.ndim > 1:
        raise ValueError(f"--plot draws one system, and {source} holds {len(start.masses)}")

    def compute(**where: Any) -> Results:
        return {"states": tk.Simulation.from_snapshot(start, **where).sample(wanted, dt)}

    states = job.run(compute)["states"]
    if np.isnan(states[-1]).any():
        job.summary["warning"] = warn(
            "bodies that were removed, and systems that ended, are NaN; nbody lists the events"
        )
    else:
        with warnings.catch_warnings(action="ignore"):
            simulation = tk.Simulation.from_snapshot(start)
            before = simulation.energy()
            simulation.run(0, dt or (start.clock or {}).get("dt") or None)  # This chooses the integrator.
        after = _energy_of_sample(start, states[-1])
        job.summary |= energy_summary(start, simulation.snapshot(), np.array(before), np.array(after))
    axes = (
        Axis.named("time").at(wanted),
        *(Axis(name, "channel") for name in ("system", "body")[2 - start.masses.ndim :]),
        Axis("component", "channel", labels=["x", "y", "z", "vx", "vy", "vz"]),
    )
    job.finish(Data(states, axes), partial(draw_samples, states=states))


def _grid(start: Snapshot, body: int, a: NDArray[Any], e: NDArray[Any]) -> tuple[Snapshot, float]:
    """An ensemble in which that body has each e and a, and a step that is short enough for all its orbits."""
    orbits = tk.Simulation.from_snapshot(start).elements()
    each = tk.Elements(*(np.tile(values, (e.size * a.size, 1)) for values in orbits))
    each.e[:, body - 1], each.a[:, body - 1] = (values.ravel() for values in np.meshgrid(e, a, indexing="ij"))
    positions, velocities, masses = tk.from_elements(start.masses, *each, G=start.options["G"])
    # The period of a circular orbit at the least pericentre.
    closest = float((each.a * (1 - each.e)).min())
    passage = 2 * np.pi * closest * np.sqrt(closest / (start.options["G"] * start.masses[0]))
    return Snapshot(positions, velocities, masses, start.time, start.options), passage / _STEPS_PER_PASSAGE


def stability(
    source: Input,
    output: Output,
    body: Annotated[int, typer.Option(min=1, metavar="N", help="The body to vary; the central one is 0.")],
    a: Annotated[str, typer.Option("--a", metavar="FIRST:LAST:COUNT", help="Its semi-major axes.")],
    e: Annotated[str, typer.Option("--e", metavar="FIRST:LAST:COUNT", help="Its eccentricities.")],
    until: Annotated[float, typer.Option(metavar="T", help="The time to end at.")],
    dt: Annotated[
        float | None,
        typer.Option("--dt", metavar="DT", help="By default a twentieth of the quickest pericentre passage."),
    ] = None,
    *,
    bodies: Bodies,
    reading: Reading,
    running: Running,
) -> None:
    """Map the MEGNO of a planetary system over one body's semi-major axis and eccentricity.

    IN is as for nbody. OUT has a row for each eccentricity: 2 is regular, more is chaotic, and NaN has had a
    close encounter, a collision or an escape. The integrator is wisdom-holman unless it is named.

    Example: twinkern stability planets.txt -o megno.npy --body 2 --a 1.2:2.2:100 --e 0:0.4:40 --until 5000
    """
    axes, eccentricities = _values("--a", a), _values("--e", e)
    job = Job("stability", [source], output, running, reading.request())
    start = bodies.read(source, job.request, until).without_removed()
    if start.masses.ndim > 1:
        raise ValueError(f"{source} holds {len(start.masses)} systems; give one to vary")
    if body >= len(start.masses):
        raise ValueError(f"--body is {body}, but {source} has only bodies 0 to {len(start.masses) - 1}")
    if until == start.time:
        raise ValueError(f"--until is {until:g}, the time of {source}; give a later one")
    grid, step = _grid(start, body, axes, eccentricities)
    integrator = bodies.integrator or "wisdom-holman"
    grid = replace(grid, options=grid.options | {"integrator": str(integrator)})
    if dt is None and integrator == "wisdom-holman":
        dt = float(np.copysign(step, until - start.time))

    def compute(**where: Any) -> Results:
        simulation = tk.Simulation.from_snapshot(grid, **where)
        before = simulation.energy()
        simulation.run(0, dt, until=until)
        simulation.megno()  # An integrator that has none is refused before the run.
        simulation.run(dt=dt, until=until)
        megno = simulation.megno()
        # Systems that ended are shown as such, whatever their energy.
        after = np.where(np.isnan(megno), np.nan, simulation.energy())
        ends.append(simulation)
        return {"megno": megno.reshape(eccentricities.size, axes.size), "before": before, "after": after}

    ends: list[tk.Simulation] = []
    results = job.run(compute)
    megno = results["megno"]
    job.summary = {
        "input": described(source, start),
        "integrator": ends[0].integrator,
        "dt": dt,
        "systems": megno.size,
        "ended": int(np.isnan(megno).sum()),
        **energy_summary(grid, ends[0].snapshot(), results["before"], results["after"]),
        **job.summary,
    }
    described_axes = Axis("e").at(eccentricities), Axis("a").at(axes)
    job.finish(
        Data(megno, described_axes), partial(stability_map, megno=megno, a=axes, e=eccentricities, body=body)
    )
