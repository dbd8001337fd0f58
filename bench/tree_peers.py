"""The error of a tree's forces, and pytreegrav set to the same. There is no softening, since its differs."""

import importlib
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from trials import Work


class TreeCheck:
    """RMS relative errors over a sample of bodies."""

    def __init__(self, positions: Any, masses: Any, on_gpu: bool) -> None:
        self.positions, self.masses = positions, masses
        self.sample = slice(None, None, len(masses) // 2000)
        self.xp = importlib.import_module("cupy" if on_gpu else "numpy")

    @cached_property
    def exact(self) -> Any:
        positions, masses = self.xp.asarray(self.positions, float), self.xp.asarray(self.masses, float)

        def pull(point: Any) -> Any:
            offsets = positions - point
            squares = offsets[:, 0] ** 2 + offsets[:, 1] ** 2 + offsets[:, 2] ** 2
            return (masses / self.xp.where(squares > 0, squares, np.inf) ** 1.5) @ offsets

        return np.array([pull(point).tolist() for point in positions[self.sample]])

    def error(self, found: Any) -> float:
        misses = np.array(found[self.sample].tolist()) - self.exact
        return float(np.sqrt(np.mean((misses**2).sum(axis=1) / (self.exact**2).sum(axis=1))))

    def equal_angle(self, ours: Work, peer: Callable[..., Any]) -> float:
        """The opening angle at which the peer's error passes ours, rounded up by at most 0.02."""
        allowed = self.error(ours())
        narrow, wide = 0.0, 1.28
        while wide - narrow > 0.021:
            middle = (narrow + wide) / 2
            narrow, wide = (middle, wide) if self.error(peer(theta=middle)) <= allowed else (narrow, middle)
        print(f"  errors: twinkern {allowed:.2e}, peer {self.error(peer(theta=wide)):.2e} at theta {wide:g}")
        return wide


def _accelerations(check: TreeCheck, **options: Any) -> Callable[..., Any]:
    import pytreegrav

    arrays = check.positions.astype(float), check.masses.astype(float)
    return partial(pytreegrav.Accel, *arrays, method="tree", **options)


def pytreegrav_on_cpu(check: TreeCheck, ours: Work, quadrupole: bool) -> Work:
    """With the build of its tree."""
    whole = _accelerations(check, parallel=False, quadrupole=quadrupole)
    angle = cache(lambda: check.equal_angle(ours, whole))
    return lambda: whole(theta=angle())


def pytreegrav_on_gpu(check: TreeCheck, ours: Work) -> dict[str, Work]:
    """Its whole call builds the tree on the host. Its kernel alone finds all it needs on the device."""
    # numba-cuda still asks for this name, which NumPy 2.5 has dropped.
    vars(np).setdefault("row_stack", np.vstack)
    from pytreegrav.cuda import CudaAccel, _grav_kernels

    cuda = importlib.import_module("numba.cuda")
    whole = _accelerations(check, parallel=True, device="cuda")
    angle = cache(lambda: check.equal_angle(ours, whole))

    @cache
    def kernel() -> Work:
        expected, tree = whole(theta=angle(), return_tree=True)
        held, order = CudaAccel(tree), tree.TreewalkIndices
        targets = cuda.to_device(check.positions[order])
        softenings = cuda.to_device(np.zeros_like(check.masses))
        out = cuda.to_device(np.zeros_like(check.positions))
        launch = partial(
            _grav_kernels()[1][-(-len(order) // held.threads_x), held.threads_x],
            *(targets, softenings, held.d_nodes, held.d_links, held.npart, np.float32(1 / angle()), out),
        )
        launch()
        np.testing.assert_array_equal(out.copy_to_host(), expected[order])
        return launch

    return {"pytreegrav": lambda: whole(theta=angle()), "its kernel alone": lambda: kernel()()}
