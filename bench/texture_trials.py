"""Mutual information as one number beside NumPy, and co-occurrence maps beside pyradiomics.

pyradiomics needs NumPy 1, so it runs in the Python that TWINKERN_RADIOMICS_PYTHON names.
"""

import itertools
import os
import subprocess
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, Literal

import arrays
import numpy as np
import twinkern as tk
from entropy_trials import volume
from scipy.stats import entropy
from trials import Experiment, Figures, Trial, cpu_milliseconds

_RADIOMICS = """
import sys, time
import numpy as np, SimpleITK as sitk
from radiomics.glcm import RadiomicsGLCM

names = "JointEntropy SumEntropy DifferenceEntropy Imc1 Imc2 JointEnergy Contrast Idm Correlation".split()
image = np.load(sys.argv[1])
images = [sitk.GetImageFromArray(each) for each in (image, np.ones(image.shape, "uint8"))]
seconds = []
for batch in (100, 100, 500, 2000):
    start = time.perf_counter()
    glcm = RadiomicsGLCM(*images, voxelBased=True, kernelRadius=2, binCount=32, voxelBatch=batch)
    for name in names:
        glcm.enableFeatureByName(name)
    maps = glcm.execute()
    seconds.append(time.perf_counter() - start)
np.save(sys.argv[1], [sitk.GetArrayFromImage(maps[name]) for name in names])
print(min(seconds))
"""


def _by_histogram(a: Any, b: Any, bins: Any) -> float:
    counts = np.histogram2d(a.ravel(), b.ravel(), bins)[0]
    return float(
        entropy(counts.sum(0), base=2) + entropy(counts.sum(1), base=2) - entropy(counts.ravel(), base=2)
    )


def _automatic_edges(values: Any, count: int) -> Any:
    """By the definition in docs/entropy.md."""
    ordered = np.sort(values, axis=None)
    if len(distinct := np.unique(ordered)) <= round((10 * ordered.size) ** (1 / 3)):
        return np.append(distinct, np.inf)
    tail = ordered.size // 200
    edges = np.histogram_bin_edges(ordered[[tail, -1 - tail]], count)
    return np.concatenate([ordered[:1], edges[1:-1], ordered[-1:]])


def _error(a: Any, b: Any, count: int, automatic: bool, found: float) -> float:
    return abs(
        found
        - _by_histogram(a, b, [_automatic_edges(each, count) for each in (a, b)] if automatic else count)
    )


def whole(device: Literal["cpu", "gpu"], _with_peers: bool) -> Iterator[Trial]:
    """NumPy is timed with as many equal bins, and finds no percentiles."""
    side = 256 if device == "gpu" else 96
    of_bytes = volume(side)
    finer = 16 * (of_bytes + np.random.default_rng(1).random(of_bytes.shape, "float32"))
    for bins, dtype in itertools.product((32, None), ("uint8", "int16", "float32", "float64")):
        first = of_bytes if dtype == "uint8" else finer
        a, b = first.astype(dtype), first[::-1, :, ::-1].astype(dtype)
        placed = [arrays.put(each, device, dtype) for each in (a, b)] if device == "gpu" else [a, b]
        count = bins or round(2 * a.size**0.25)
        yield Trial(
            f"mutual information of {side}^3 {dtype}, {bins or 'automatic'} bins",
            partial(tk.mutual_information, *placed, bins=bins, device=device, threads=1),
            partial(_error, a, b, count, bins is None),
            1e-12,
            {"histogram2d": partial(_by_histogram, a, b, count)} if device == "cpu" else {},
            on_gpu=device == "gpu",
            targets={"histogram2d": 10} if device == "cpu" else {"ms": 0.3},
        )


def _glcm(python: str | None) -> Figures:
    image = volume(64).astype("float32")
    rate = (
        1000
        * image.size
        / cpu_milliseconds(partial(tk.local_glcm, image, 5, bins=32, device="cpu", threads=1))
    )
    if python is None:
        return {"voxels/s": rate}, {}
    part = image[::4, ::4, ::4].copy()
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "image.npy"), part)
        seconds = float(
            subprocess.run([python, "-c", _RADIOMICS, path], capture_output=True, check=True).stdout
        )
        np.testing.assert_allclose(list(tk.local_glcm(part, 5, bins=32).values()), np.load(path), 1e-5, 1e-5)
    return {"voxels/s": rate}, {"pyradiomics": rate * seconds / part.size}


def _glcm_error(levels: Any, found: dict[str, Any]) -> float:
    """Of two features in a few windows of 5^3, by their definitions."""
    errors = []
    for centre in np.random.default_rng(0).integers(2, len(levels) - 2, (6, 3)).tolist():
        window, features = levels[tuple(slice(at - 2, at + 3) for at in centre)], []
        for step in list(itertools.product((-1, 0, 1), repeat=3))[:13]:
            i, j = (
                window[tuple(slice(max(way * each, 0), 5 + min(way * each, 0)) for each in step)].ravel()
                for way in (1, -1)
            )
            counts = np.bincount(np.concatenate([32 * i + j, 32 * j + i]))
            features.append((entropy(counts, base=2), np.mean((i - j) ** 2)))
        ours = [float(found[name][tuple(centre)]) for name in ("joint_entropy", "contrast")]
        errors.append(np.abs(ours / np.mean(features, axis=0) - 1).max())
    return float(max(errors))


def gpu_glcm(_with_peers: bool) -> Iterator[Trial]:
    image = volume(256).astype("float32")
    levels = np.digitize(image, np.histogram_bin_edges(image, 32)[1:-1])
    yield Trial(
        "GLCM of 256^3, all features, 5^3, 32 bins",
        partial(tk.local_glcm, arrays.put(image, "gpu"), 5, bins=32),
        partial(_glcm_error, levels),
        1e-6,
        targets={"ms": 100},
    )


def glcm(with_peers: bool) -> Iterator[Experiment]:
    python = os.environ.get("TWINKERN_RADIOMICS_PYTHON") if with_peers else None
    yield Experiment(
        "GLCM, all features, 5^3, 32 bins, 1 thread", partial(_glcm, python), {"pyradiomics": 500}
    )
