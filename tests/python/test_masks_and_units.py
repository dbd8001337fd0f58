"""A mask or a unit is refused wherever it is passed, and never dropped."""

import subprocess
import sys

import numpy as np
import pytest
import twinkern as tk
from numpy.testing import assert_array_equal

GRID, BODIES, MASSES = np.ones((3, 3)), np.eye(3), np.ones(3)


def masked_by(array):
    return np.arange(np.size(array)).reshape(np.shape(array)) == 0


KINDS = {
    "numpy.ma": (lambda ma, x: ma.array(x, mask=masked_by(x)), "has masked values"),
    "astropy.utils.masked": (lambda module, x: module.Masked(x, mask=masked_by(x)), "has masked values"),
    "astropy.units": (lambda units, x: x * units.kpc, "has the unit kpc"),
    "pint": (lambda pint, x: pint.Quantity(x, "km"), "has the unit kilometer"),
    "unyt": (lambda unyt, x: x * unyt.kpc, "has the unit kpc"),
}


@pytest.fixture(params=KINDS)
def kind(request):
    """A function that gives values a mask or a unit, and the words of the refusal."""
    module, (wrap, words) = pytest.importorskip(request.param), KINDS[request.param]
    return lambda x: wrap(module, x), words


def simulation(**options):
    return tk.Simulation(BODIES, BODIES, MASSES, **options)


ARGUMENTS = [
    ("x", GRID, tk.mean),
    ("x", GRID, tk.detrend),
    ("out", MASSES, lambda v: tk.mean(GRID, out=v)),
    ("ddof", 1.0, lambda v: tk.var(GRID, ddof=v)),
    ("bp", np.array([1, 2]), lambda v: tk.detrend(GRID, bp=v)),
    ("a", GRID, lambda v: tk.gemv(v, MASSES)),
    ("x", MASSES, lambda v: tk.gemv(GRID, v)),
    ("y", MASSES, lambda v: tk.gemv(GRID, MASSES, v, beta=1)),
    ("alpha", 2.0, lambda v: tk.gemv(GRID, MASSES, alpha=v)),
    ("beta", 2.0, lambda v: tk.gemv(GRID, MASSES, MASSES, beta=v)),
    ("image", GRID, lambda v: tk.local_entropy(v, 3)),
    ("mask", GRID, lambda v: tk.local_entropy(GRID, 3, mask=v)),
    ("window", 3, lambda v: tk.local_entropy(GRID, v)),
    ("range", np.array([0.0, 2.0]), lambda v: tk.local_entropy(GRID, 3, range=v)),
    ("vectors", GRID, tk.direction_bins),
    ("f", GRID, tk.poisson),
    ("spacing", 2.0, lambda v: tk.poisson(GRID, v)),
    ("spacing", np.array([1.0, 2.0]), lambda v: tk.poisson(GRID, v)),
    ("boundary", 2.0, lambda v: tk.poisson(GRID, boundary=v)),
    ("boundary", MASSES, lambda v: tk.poisson(GRID, boundary=tk.Dirichlet(v))),
    ("permittivity", 2.0, lambda v: tk.poisson(GRID, permittivity=v)),
    ("fixed", GRID, lambda v: tk.PoissonSolver((3, 3), fixed=v)),
    ("positions", BODIES, lambda v: tk.gravity(v, MASSES)),
    ("masses", MASSES, lambda v: tk.gravity(BODIES, v)),
    ("softening", 0.5, lambda v: tk.gravity(BODIES, MASSES, softening=v)),
    ("G", 2.0, lambda v: simulation(G=v)),
    ("dt", 0.5, lambda v: simulation().run(1, v)),
    ("until", 0.5, lambda v: simulation().run(until=v)),
]


@pytest.mark.parametrize(("name", "value", "call"), ARGUMENTS, ids=[each[0] for each in ARGUMENTS])
def test_every_argument_refuses_them(kind, name, value, call):
    wrap, words = kind
    with pytest.raises(TypeError, match=f": {name} {words}"):
        call(wrap(value))


def test_lists_are_searched(kind):
    wrap, words = kind
    for nested in ([MASSES, wrap(MASSES)], ([MASSES], (wrap(MASSES),)), [[1.0, 2.0], [3.0, wrap(4.0)]]):
        with pytest.raises(TypeError, match=f"mean: x {words}"):
            tk.mean(nested)


def test_the_chunks_of_dask_arrays_are_searched(kind):
    da = pytest.importorskip("dask.array")
    wrap, words = kind
    plain = da.ones((6, 3), chunks=2)
    # Dask is told that the chunks are plain, so only reading them shows otherwise.
    lazy = plain.map_blocks(wrap, meta=np.empty((0, 0)))
    for call in (
        lambda: tk.mean(lazy).compute(),
        lambda: tk.gemv(lazy, MASSES).compute(),
        lambda: tk.gemv(plain, wrap(MASSES)),
        lambda: tk.local_entropy(lazy, 3).compute(),
        lambda: tk.local_entropy(plain, 3, mask=wrap(np.ones((6, 3)))),
        lambda: tk.direction_bins(lazy).compute(),
        lambda: tk.poisson(lazy),
    ):
        with pytest.raises(TypeError, match=words):
            call()


def test_what_loses_nothing_is_taken():
    units, pandas = pytest.importorskip("astropy.units"), pytest.importorskip("pandas")
    table = pandas.DataFrame(GRID, columns=["unit", "units", "mask"])
    for x in ([np.ma.array(row, mask=False) for row in GRID], GRID * units.dimensionless_unscaled, table):
        assert_array_equal(tk.sum(x), [3, 3, 3])


def test_the_search_imports_nothing():
    program = (
        "import sys, twinkern as tk; tk.mean([[1.0], (2.0,)]); "
        "assert not {'astropy', 'dask', 'jax', 'pint', 'torch', 'unyt', 'xarray'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
