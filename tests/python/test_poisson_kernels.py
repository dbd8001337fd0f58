"""The direct solver has several kernels for each pass. Whichever a back end takes, the bits are the same."""

import itertools

import numpy as np
import pytest
import twinkern as tk
from twinkern.sameness import all_backends

GROUNDED, INSULATED = tk.Dirichlet(), tk.Neumann()
ENDS = [("periodic", "periodic"), *itertools.product((tk.Dirichlet(2), tk.Neumann(-1)), repeat=2)]
# No transform serves this face, so its axis is that of the tridiagonal systems.
ROBIN = (tk.Robin(1, 1, 0.5), INSULATED)


def assert_same_everywhere(f, batch=0, **options):
    found = {}
    for backend in all_backends():
        with backend.applied():
            solver = tk.PoissonSolver(
                f.shape[batch:], method="direct", remove_mean=True, **options, **backend.arguments
            )
            result = solver.solve(f)
        found[str(backend)] = (result.potential.tobytes(), result.residual, result.error, result.imbalance)
    first = next(iter(found.values()))
    assert [name for name, bits in found.items() if bits != first] == [], (f.shape, options)


@pytest.mark.parametrize("grid", ["node", "cell"])
@pytest.mark.parametrize("ends", ENDS, ids=["periodic", "DD", "DN", "ND", "NN"])
def test_transforms_of_each_kind_of_length(ends, grid):
    # Small radices, large ones first and later, Bluestein's, and lines too long for shared memory.
    lengths = [*range(2, 40), 61, 64, 65, 121, 122, 143, 210, 251, 256, 339, 513, 1000, 1024, 4099, 16386]
    random = np.random.default_rng(0)
    for count in lengths:
        assert_same_everywhere(random.standard_normal((19, count)), boundary=[ROBIN, ends], grid=grid)
        if count <= 1024:
            f = random.standard_normal((2, count, 18))
            assert_same_everywhere(f, boundary=[ROBIN, ends, "periodic"], grid=grid)


@pytest.mark.parametrize("count", [2, 15, 16, 17, 33, 256, 257, 600, 1536, 1537, 1793, 4096, 4113, 70001])
def test_rings_of_each_depth(count):
    random = np.random.default_rng(count)
    f = random.standard_normal((count, 11))
    steps = random.uniform(1, 2, count)
    assert_same_everywhere(f, boundary=[ROBIN, "periodic"])
    assert_same_everywhere(f, boundary=["open", GROUNDED], grid="cell")
    assert_same_everywhere(f, boundary="periodic", grid="cell", spacing=[steps, 1])


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
@pytest.mark.parametrize("order", ["C", "F"])
def test_types_layouts_batches_and_driven_faces(dtype, order):
    random = np.random.default_rng(1)
    for shape in [(40, 24, 32), (48, 50, 3), (3, 33, 20)]:
        f = np.asarray(100 * random.standard_normal((3, *shape)), dtype, order)
        driven = (tk.Dirichlet(1.5), tk.Neumann(-2))
        for faces in itertools.product(["periodic", driven], repeat=3):
            assert_same_everywhere(f, batch=1, boundary=list(faces), spacing=[1, 2, 3])
