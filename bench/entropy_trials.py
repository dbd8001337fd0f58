"""Local entropy beside cuCIM, box filters in PyTorch and scikit-image."""

import importlib
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from typing import Any

import arrays
import numpy as np
import twinkern as tk
from entropy_peers import box_filters, counting_error
from skimage import data
from skimage.filters import rank
from trials import Trial, added_memory


def flow_angles(xp: Any, side: int, periods: int) -> tuple[Any, Any]:
    """The azimuth and elevation, 0..359, of an ABC flow."""
    z, y, x = xp.meshgrid(
        *[xp.arange(side, dtype="float32") * (2 * np.pi * periods / side)] * 3, indexing="ij", sparse=True
    )
    u, v, w = (
        3**0.5 * xp.sin(z) + xp.cos(y),
        2**0.5 * xp.sin(x) + 3**0.5 * xp.cos(z),
        xp.sin(y) + 2**0.5 * xp.cos(x),
    )
    azimuth, elevation = xp.arctan2(v, u) / (2 * np.pi) + 0.5, xp.arctan2(w, xp.hypot(u, v)) / np.pi + 0.5
    return xp.minimum(360 * azimuth, 359).astype("int16"), xp.minimum(360 * elevation, 359).astype("int16")


def volume(side: int) -> Any:
    """8-bit: smooth structure under noise."""
    z, y, x = np.meshgrid(
        *[np.arange(side, dtype="float32") * (2 * np.pi / side)] * 3, indexing="ij", sparse=True
    )
    return (120 + 100 * np.sin(x) * np.cos(y + z)).astype("uint8") + np.random.default_rng(0).integers(
        0, 16, (side,) * 3, "uint8"
    )


def gpu(with_peers: bool) -> Iterator[Trial]:
    import cupy

    cube = np.ones((13,) * 3, bool)
    noise = tuple(cupy.random.default_rng(0).integers(0, 360, (2, 256, 256, 256), "int32").astype("int16"))
    for kind, (a, b) in {
        "smooth": flow_angles(cupy, 256, 1),
        "turbulent": flow_angles(cupy, 256, 8),
        "random": noise,
    }.items():
        yield Trial(
            f"joint entropy 256^3 13^3 {kind}",
            partial(tk.local_joint_entropy, a, b, 13),
            partial(counting_error, cube, (a, b), measure="joint_entropy"),
            2e-6,
            with_transfers=partial(tk.local_joint_entropy, a.get(), b.get(), 13, device="gpu"),
            targets={"ms": 3.5},
        )
        yield Trial(
            f"mutual information 256^3 13^3 {kind} 360 bins",
            partial(tk.local_mutual_information, a, b, 13, bins="distinct"),
            partial(counting_error, cube, (a, b), measure="mutual_information"),
            2e-6,
            targets={"ms": 18},
        )
        floats = [each + cupy.random.default_rng(1).random(a.shape, "float32") for each in (a, b)]
        used = tk.local_mutual_information(floats[0], floats[1], 13, return_bins=True)[1]
        binned = [
            cupy.digitize(each, cupy.asarray(edges[1:-1])) for each, edges in zip(floats, used, strict=True)
        ]
        yield Trial(
            f"mutual information 256^3 13^3 {kind} floats, automatic bins",
            partial(tk.local_mutual_information, floats[0], floats[1], 13),
            partial(counting_error, cube, binned, measure="mutual_information"),
            2e-6,
            targets={"ms": 6},
        )

    def single(name: str, host: Any, footprint: Any, speedup: float | None = None, **targets: float) -> Trial:
        image = cupy.asarray(host)
        window = footprint.shape if footprint.all() else footprint
        trial = Trial(
            f"entropy {name}",
            lambda: tk.local_entropy(image, window),
            partial(counting_error, footprint, [host]),
            2e-6,
            targets=targets,
        )
        if speedup and with_peers and find_spec("cucim"):
            from cucim.skimage.filters import rank as cucim_rank

            trial.peers = {"cuCIM": partial(cucim_rank.entropy, image, cupy.asarray(footprint))}
            trial.targets["cuCIM"] = speedup
            trial.with_transfers = lambda: tk.local_entropy(host, window, device="gpu")
        if speedup and with_peers and footprint.all():
            for peer, compiles in (("box filters", False), ("compiled box filters", True)):
                trial.peers[peer] = box_filters(footprint.shape, compiles)(
                    arrays.put(host, "gpu", "int16"), 256
                )
        return trial

    photograph = np.tile(data.camera(), (8, 8))
    yield single("4096^2 8-bit 3^2", photograph, np.ones((3, 3), bool), 5, ms=0.1)
    for width, speedup in ((9, 25), (25, 50), (51, 30)):
        yield single(f"4096^2 8-bit {width}^2", photograph, np.ones((width, width), bool), speedup)
    yield single("256^3 8-bit 13^3", volume(256), cube, 200)
    yield single(
        "256^3 8-bit ball 6", volume(256), np.square(np.indices(cube.shape) - 6).sum(axis=0) <= 36, 200
    )

    square = np.ones((9, 9), bool)
    wide = photograph.astype("uint16")
    yield single("4096^2 uint16 9^2", wide, square)
    yield single(
        "4096^2 uint16 9^2, one pixel of 65535",
        np.where(np.arange(wide.size).reshape(wide.shape) == 12345, np.uint16(65535), wide),
        square,
    )
    for bits in (4, 8, 12, 16, 32):
        yield single(
            f"256^3 {bits}-bit noise 13^3",
            np.random.default_rng(0).integers(0, 2**bits, (256,) * 3, "uint32"),
            cube,
        )
    for width in (7, 19, 31):
        yield single(f"256^3 8-bit {width}^3", volume(256), np.ones((width,) * 3, bool))

    for labels, most in ((2, 1.2), (16, 1.2), (256, 20)):
        image = np.random.default_rng(0).integers(0, labels, (256,) * 3, "uint8")
        for width in (7, 15, 31, 63):
            yield single(
                f"256^3 noise of {labels} labels {width}^3", image, np.ones((width,) * 3, bool), ms=most
            )

    for side in (256, 552):
        a, b = flow_angles(cupy, side, 8)
        for measure in ("joint_entropy", "mutual_information"):
            yield Trial(
                f"{measure.replace('_', ' ')} {side}^3 13^3, memory",
                partial(getattr(tk, f"local_{measure}"), a, b, 13, bins="distinct"),
                partial(counting_error, cube, (a, b), measure=measure),
                2e-6,
                working_memory=partial(_working_memory, measure, "gpu", side),
                targets={"x arrays in memory": 3},
            )


def _working_memory(measure: str, device: str, side: int) -> float:
    """Over the bytes of inputs and output."""
    xp = importlib.import_module("cupy" if device == "gpu" else "numpy")
    a, b = xp.random.default_rng(0).integers(0, 360, (2, side, side, side), "int16")
    out = xp.ones(a.shape, "float32")
    function = partial(getattr(tk, f"local_{measure}"), window=13, bins="distinct", device=device)

    function(a[:1, :1], b[:1, :1])
    return float(added_memory(device, partial(function, a, b, out=out)) / (a.nbytes + b.nbytes + out.nbytes))


def cpu(with_peers: bool) -> Iterator[Trial]:
    twelve_bits = np.random.default_rng(0).integers(0, 4096, (64,) * 3, "uint16")
    for name, image, width, speedup in (
        ("1024^2 8-bit 9^2", np.tile(data.camera(), (2, 2)), 9, 20),
        ("128^3 8-bit 13^3", volume(128), 13, 10),
        ("64^3 12-bit 13^3", twelve_bits, 13, 100),
    ):
        footprint = np.ones((width,) * image.ndim, bool)
        yield Trial(
            f"entropy {name}, 1 thread",
            partial(tk.local_entropy, image, width, device="cpu", threads=1),
            partial(counting_error, footprint, [image]),
            2e-6,
            {"scikit-image": partial(rank.entropy, image, footprint)} if with_peers else {},
            on_gpu=False,
            targets={"scikit-image": speedup},
        )
    threads = tk.hardware().threads
    a, b = flow_angles(np, 256, 8)
    joint = partial(tk.local_joint_entropy, a, b, 13, device="cpu")
    yield Trial(
        f"joint entropy 256^3 13^3, {threads} threads",
        joint,
        partial(counting_error, np.ones((13,) * 3), (a, b), measure="joint_entropy"),
        2e-6,
        {"one thread": partial(joint, threads=1)},
        on_gpu=False,
        working_memory=partial(_working_memory, "joint_entropy", "cpu", 256),
        targets={"one thread": 0.75 * threads, "x arrays in memory": 3},
    )
