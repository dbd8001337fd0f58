"""Shapes whose capacitance is known, at default settings, and the time for many electrodes."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import twinkern as tk
from trials import Experiment, Figures
from twinkern import Ball, Box, Dielectric, Electrode


@dataclass
class Known:
    problem: dict[str, Any]
    capacitance: float | None = None
    impedance: float | None = None
    mutual: float | None = None
    peak_field: float | None = None

    def solve(self, **options: Any) -> tk.ElectrostaticsResult:
        return tk.electrostatics(**self.problem, epsilon0=1, **options)

    def error(self, result: tk.ElectrostaticsResult) -> float:
        """The largest of the relative errors in capacitance and impedance."""
        matrix = result.capacitance_matrix
        pairs = [
            (result.capacitance, self.capacitance),
            (result.impedance, self.impedance),
            (None if matrix is None else matrix[0, -1], self.mutual),
        ]
        return max(abs((found or math.nan) / right - 1) for found, right in pairs if right is not None)


def centred(*size: float, **rest: Any) -> dict[str, Any]:
    return {"size": size, "origin": [-each / 2 for each in size], **rest}


def concentric(inner: float, outer: float, rank: int) -> dict[str, Any]:
    electrodes = [Electrode(Ball([0] * rank, inner), 1), Electrode(Ball([0] * rank, outer, outside=True), 0)]
    return centred(*[outer * 16 / 7.5] * rank, electrodes=electrodes)


def wire(radius: float) -> Known:
    capacitance = 2 * math.pi / math.log(1.0787052 / (2 * radius))
    problem = centred(1, 1, electrodes=[Electrode(Ball((0, 0), radius), 1)])
    return Known(problem, capacitance, peak_field=capacitance / (2 * math.pi * radius))


def between_plates(**rest: Any) -> dict[str, Any]:
    return {"size": (1, 1), "boundary": ["insulating", (0, 1)], **rest}


def round_the_axis(*electrodes: Electrode) -> dict[str, Any]:
    return {
        "size": (2, 8),
        "origin": (0, -4),
        "coordinates": "axisymmetric",
        "boundary": "open",
        "electrodes": electrodes,
    }


KNOWN = {
    "coaxial line": Known(concentric(0.45, 1.5, 2), 5.218710, peak_field=1.845741),
    "wire of radius 1e-4": wire(1e-4),
    "wire of radius 4.9e-3": wire(4.9e-3),
    "thin layer": Known(
        between_plates(dielectrics=[Dielectric(Box((0, 0.4137), (1, 0.4157)), 0.001)]),
        1 / 2.998,
        peak_field=1000 / 2.998,
    ),
    "stripline": Known(centred(10, 1, electrodes=[Electrode(Box((-0.5, 0), (0.5, 0)), 1)]), impedance=65.354),
    "dielectric cylinder": Known(
        centred(100, 100, boundary=[(50, -50), "insulating"], dielectrics=[Dielectric(Ball((0, 0), 1), 4)]),
        1 + 2 * 0.6 * math.pi / 100**2,
        peak_field=1.6,
    ),
    "floating slab": Known(
        between_plates(electrodes=[Electrode(Box((0, 0.33), (1, 0.53)), floating=True)]),
        1.25,
        peak_field=1.25,
    ),
    "sphere, r-z": Known(round_the_axis(Electrode(Ball((0, 0), 1), 1)), 4 * math.pi, peak_field=1),
    "two spheres, r-z": Known(
        round_the_axis(Electrode(Ball((0, -2), 1), 1), Electrode(Ball((0, 2), 1), 0)),
        13.46891,
        mutual=-3.383349,
    ),
    "concentric spheres": Known(concentric(1, 2, 3), 8 * math.pi, peak_field=2),
    "sphere": Known(
        centred(4, 4, 4, boundary="open", electrodes=[Electrode(Ball((0, 0, 0), 1), 1)]),
        4 * math.pi,
        peak_field=1,
    ),
    "cube": Known(
        centred(2, 2, 2, boundary="open", electrodes=[Electrode(Box([-0.5] * 3, [0.5] * 3), 1)]), 8.302326
    ),
    "two spheres": Known(
        centred(
            8,
            4,
            4,
            boundary="open",
            electrodes=[Electrode(Ball((-2, 0, 0), 1), 1), Electrode(Ball((2, 0, 0), 1), 0)],
        ),
        13.46891,
        mutual=-3.383349,
    ),
}


def _known(case: Known, tolerance: float, **options: Any) -> Figures:
    start = time.perf_counter()
    result = case.solve(device="cpu", **options)
    figures = {
        "ms": 1000 * (time.perf_counter() - start),
        "error": case.error(result),
        "estimated": result.error_estimate,
    }
    if case.peak_field:
        figures["in the peak field"] = abs(result.peak_field / case.peak_field - 1)
    if not (
        figures["error"] <= min(tolerance, 2 * result.error_estimate)
        and figures.get("in the peak field", 0) <= 0.01
    ):
        raise AssertionError(f"the result is wrong: {figures}")
    return figures, {}


def _many_electrodes() -> Figures:
    def milliseconds(count: int) -> float:
        places = (np.random.default_rng(0).permutation(1600)[:count, None] // [1, 40] % 40 + 0.5) / 40
        electrodes = [Electrode(Ball(place, 0.004), number % 2) for number, place in enumerate(places)]
        start = time.perf_counter()
        tk.electrostatics((1, 1), electrodes, points=(1001, 1001), field=False, device="cpu")
        return 1000 * (time.perf_counter() - start)

    few, many = milliseconds(100), milliseconds(1000)
    return {"ms": many, "x as long as 100": many / few}, {}


def cpu(_with_peers: bool) -> Iterator[Experiment]:
    for name, case in KNOWN.items():
        most = 1000 if len(case.problem["size"]) == 2 else 20000
        yield Experiment(f"electrostatics, {name}", partial(_known, case, 1e-3), {"ms": most})
    yield Experiment(
        "electrostatics, coaxial line at 101^2",
        partial(_known, KNOWN["coaxial line"], 2e-4, points=(101, 101)),
    )
    yield Experiment("electrostatics, 1000 electrodes at 1001^2", _many_electrodes, {"x as long as 100": 10})
