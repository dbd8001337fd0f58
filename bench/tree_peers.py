"""The error of a tree's forces, pytreegrav set to the same, and jzfmm. There is no softening."""

import importlib
import os
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import arrays
import numpy as np
from gravity_peers import LEAST_SOFTENING, by_broadcasting
from trials import Work


class TreeCheck:
    """RMS relative errors over a sample of bodies."""

    def __init__(self, positions: Any, masses: Any, device: str) -> None:
        self.positions, self.masses, self.device = positions, masses, device
        self.sample = slice(None, None, max(len(masses) // 2000, 1))
        self._angles: dict[str, float] = {}

    @cached_property
    def exact(self) -> Any:
        positions, masses = (
            arrays.put(each, self.device, "float64") for each in (self.positions, self.masses)
        )
        points = positions[self.sample]
        at_once = max((1 << (25 if self.device == "gpu" else 17)) // len(masses), 1)
        parts = (points[first : first + at_once] for first in range(0, len(points), at_once))
        return np.vstack([by_broadcasting(positions, masses, part, softening=0).tolist() for part in parts])

    def error(self, found: Any) -> float:
        misses = np.array(found[self.sample].tolist()) - self.exact
        return float(np.sqrt(np.mean((misses**2).sum(axis=1) / (self.exact**2).sum(axis=1))))

    def equal_angle(self, ours: Work, peer: Callable[..., Any], variant: str) -> float:
        """The opening angle at which the peer's error passes ours, rounded up by at most 0.02."""
        if variant in self._angles:
            return self._angles[variant]
        allowed = self.error(ours())
        narrow, wide = 0.0, 1.28
        while wide - narrow > 0.021:
            middle = (narrow + wide) / 2
            narrow, wide = (middle, wide) if self.error(peer(theta=middle)) <= allowed else (narrow, middle)
        print(f"  errors: twinkern {allowed:.2e}, peer {self.error(peer(theta=wide)):.2e} at theta {wide:g}")
        return self._angles.setdefault(variant, wide)


def _accelerations(check: TreeCheck, **options: Any) -> Callable[..., Any]:
    import pytreegrav

    arrays = check.positions.astype(float), check.masses.astype(float)
    return partial(pytreegrav.Accel, *arrays, method="tree", **options)


def pytreegrav_on_cpu(check: TreeCheck, ours: Work, quadrupole: bool, parallel: bool = False) -> Work:
    """With the build of its tree."""
    whole = _accelerations(check, parallel=parallel, quadrupole=quadrupole)
    return lambda: whole(theta=check.equal_angle(ours, whole, f"cpu, quadrupole={quadrupole}"))


def _on_gpu(check: TreeCheck) -> Callable[..., Any]:
    # numba-cuda still asks for this name, which NumPy 2.5 has dropped.
    vars(np).setdefault("row_stack", np.vstack)
    return _accelerations(check, parallel=True, device="cuda")


def pytreegrav_kernel(check: TreeCheck, ours: Work) -> Work:
    """Its GPU kernel alone, which finds its tree on the device. The work returns what reads the result."""
    whole = _on_gpu(check)
    from pytreegrav.cuda import CudaAccel, _grav_kernels

    cuda = importlib.import_module("numba.cuda")
    angle = check.equal_angle(ours, whole, "gpu")
    expected, tree = whole(theta=angle, return_tree=True)
    held, order = CudaAccel(tree), tree.TreewalkIndices
    targets = cuda.to_device(check.positions[order].astype(np.float32))
    softenings = cuda.to_device(np.zeros(len(order), np.float32))
    out = cuda.to_device(np.zeros((len(order), 3), np.float32))
    launch = partial(
        _grav_kernels()[1][-(-len(order) // held.threads_x), held.threads_x],
        *(targets, softenings, held.d_nodes, held.d_links, held.npart, np.float32(1 / angle), out),
    )

    def accelerations() -> Any:
        return out.copy_to_host()[np.argsort(order)]

    launch()
    np.testing.assert_array_equal(accelerations(), expected)
    return lambda: launch() or accelerations


def pytreegrav_on_gpu(check: TreeCheck, ours: Work) -> dict[str, Work]:
    """Its whole call, which builds the tree on the host, and its kernel alone."""
    whole, kernel = _on_gpu(check), cache(partial(pytreegrav_kernel, check, ours))
    return {
        "pytreegrav": lambda: whole(theta=check.equal_angle(ours, whole, "gpu")),
        "its kernel alone": lambda: kernel()(),
    }


def jzfmm_forces(positions: Any, masses: Any, order: int, angle: float) -> Work:
    """Compiled, with the build of its tree. The work waits, since JAX has a stream of its own."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax, jzfmm = map(importlib.import_module, ("jax", "jzfmm"))
    settings = jzfmm.FMMConfig(
        kernel=jzfmm.PlummerKernel(LEAST_SOFTENING),
        p=order,
        opening=jzfmm.OpeningByAngle(angle),
        alloc_fac_ilist=64 * (0.8 / angle) ** 4,
    )
    bodies = jzfmm.data.PosMass(pos=jax.device_put(positions), mass=jax.device_put(masses))
    forces = jax.jit(lambda bodies: jzfmm.fmm.fast_multipole_method(bodies, settings).force())
    return lambda: forces(bodies).block_until_ready()


def jzfmm_on_gpu(check: TreeCheck) -> dict[str, Work]:
    """By default, and at about our error. Each name has the error that was measured."""
    peers = {}
    for order, angle in ((5, 0.8), (6, 0.6)):
        work = jzfmm_forces(check.positions, check.masses, order, angle)
        peers[f"jzfmm of order {order} (error {check.error(work()):.1e})"] = work
    return peers
