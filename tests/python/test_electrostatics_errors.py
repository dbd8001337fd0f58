"""Problems that electrostatics must refuse, with a message that names the item."""

import numpy as np
import pytest
import twinkern as tk
from twinkern import Ball, Box, Charge, Cylinder, Dielectric, Distance, Electrode, Mask, Polygon

DISC = Ball((0.5, 0.5), 0.2)


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        (
            {"electrodes": [Electrode(DISC, 1, name="a"), Electrode(Ball((0.6, 0.5), 0.2), 0, name="b")]},
            ValueError,
            "a and b overlap",
        ),
        (
            {"electrodes": [Electrode(DISC, 1), Electrode(Ball((0.5, 0.51), 1e-5), 0)], "points": (9, 9)},
            ValueError,
            "overlap",
        ),
        (
            {"electrodes": [Electrode(Ball((0.1, 0.5), 0.2), floating=True)]},
            ValueError,
            "floats but touches the wall x_low",
        ),
        ({"electrodes": [Electrode(DISC)]}, ValueError, "exactly one of a potential and floating"),
        ({"electrodes": [Electrode(DISC, 1, charge=1)]}, ValueError, "both a potential and a charge"),
        ({"electrodes": [Electrode(Box((0.5, 0.5), (0.5, 0.5)), 1)]}, ValueError, "no cross-section"),
        (
            {"electrodes": [Electrode(Ball((0, 0, 0), 1), 1)]},
            ValueError,
            "centre of electrode 1 has 3 numbers",
        ),
        ({"electrodes": [Electrode(Cylinder((0, 0), (1, 1), 1), 1)]}, ValueError, "cylinder in 2D"),
        ({"electrodes": [Electrode(Mask(np.zeros((4, 4))), 1)]}, ValueError, "electrode 1 meets no line"),
        ({"electrodes": [Electrode(Distance(np.full((4, 4), np.nan)), 1)]}, ValueError, "must be finite"),
        ({"electrodes": [DISC]}, TypeError, "list of tk.Electrode"),
        ({"dielectrics": [Dielectric(DISC, -2)]}, ValueError, "permittivity of dielectric 1 is -2"),
        ({"charges": [Charge((0.5, 0.5), 1)], "boundary": "open"}, ValueError, "do not balance"),
        (
            {"electrodes": [Electrode(DISC, floating=True, charge=1)], "boundary": "insulating"},
            ValueError,
            "do not balance",
        ),
        (
            {"electrodes": [Electrode(Ball((-1, 0), 0.5), 1)], "coordinates": "axisymmetric"},
            ValueError,
            "below 0",
        ),
        ({"electrodes": [Electrode(DISC, 1)], "accuracy": 1e-13}, MemoryError, "an accuracy of 1e-13 needs"),
        ({"electrodes": [Electrode(DISC, 1)], "accuracy": 0}, ValueError, "accuracy is 0"),
        (
            {"electrodes": [Electrode(DISC, 1)], "max_iterations": 1},
            tk.NotConvergedError,
            "after 1 iterations",
        ),
    ],
)
def test_mistakes_are_named(options, error, words):
    with pytest.raises(error, match=words):
        tk.electrostatics(**{"size": (1, 1)}, **options, epsilon0=1)


@pytest.mark.parametrize(
    ("first", "second", "apart"),
    [
        (
            Polygon([(0.2, 0.2), (0.8, 0.8)]),
            Polygon([(0.2, 0.8), (0.81, 0.2)]),
            Polygon([(0.2, 0.8), (0.4, 0.5)]),
        ),
        (Ball((0.53, 0.53), 1e-3), Ball((0.531, 0.531), 1e-3), Ball((0.5316, 0.5316), 1e-3)),
        (Polygon([(0.2, 0.2), (0.8, 0.8)]), Ball((0.53, 0.531), 1e-3), Ball((0.53, 0.532), 1e-3)),
        (
            Cylinder((0.1, 0.1, 0.1), (0.9, 0.9, 0.9), 0.003),
            Cylinder((0.9, 0.1, 0.505), (0.1, 0.9, 0.505), 0.003),
            Cylinder((0.9, 0.1, 0.51), (0.1, 0.9, 0.51), 0.003),
        ),
        (
            Cylinder((0.1, 0.1, 0.1), (0.9, 0.8, 0.9), 0.003),
            Box((0.2, 0.2, 0.53), (0.8, 0.8, 0.53)),
            Box((0.2, 0.2, 0.53), (0.4, 0.8, 0.53)),
        ),
        (
            Polygon([(0.2, 0.2), (0.8, 0.8)], (0.3, 0.7)),
            Cylinder((0.9, 0.1, 0.4), (0.1, 0.8, 0.6), 0.003),
            Cylinder((0.9, 0.1, 0.7), (0.1, 0.8, 0.9), 0.003),
        ),
    ],
)
def test_thin_electrodes_may_not_cross_between_the_lines_of_the_grid(first, second, apart):
    rank = 3 if Cylinder in (type(first), type(second)) else 2

    def solve(other, potential):
        electrodes = [Electrode(first, 1, name="a"), Electrode(other, potential, name="b")]
        return tk.electrostatics((1,) * rank, electrodes, points=(12,) * rank)

    with pytest.raises(ValueError, match="a and b overlap"):
        solve(second, 2)
    solve(second, 1)
    assert solve(apart, 2).charges["b"] > 0
