"""Local entropy beside scikit-image, cuCIM and box filters in PyTorch.

Peers get the labels ready made and keep their own rule at the borders, so they are compared away from those.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import arrays
import numpy as np
import twinkern as tk
from entropy_peers import SIGNS, box_filters, counting_error
from trials import Work

from .case import Case, Contest, Device, Peer
from .draw import Draw

# The most work that a slow peer is given, which takes it a few tenths of a second.
_LABELS_TIMES_POINTS = {"cpu": 2**26, "gpu": 2**32}
_SORTED_VALUES = 2**33
_WIDEST_SORT = 15**3


@dataclass(frozen=True, kw_only=True)
class Entropy(Case):
    has_compiled_peers = True
    measure: str
    shape: tuple[int, ...]
    dtype: str
    labels: int
    """Of each input. Floats fall in so many bins."""
    window: tuple[int, ...] = ()
    """Odd widths."""
    ball: bool = False
    smooth: bool = False
    border: str = "crop"
    masked: bool = False
    layout: str = "C"

    @classmethod
    def drawn(cls, draw: Draw, device: Device) -> Self:
        measure = draw.choice("measure", dict.fromkeys(SIGNS, 1) | {"entropy": 6, "mutual_information": 2})
        if measure == "entropy":
            labels = draw.choice("labels", {2: 2, 4: 1, 8: 1, 16: 2, 64: 1, 256: 5, 4096: 1})
        else:
            labels = draw.choice("labels", (2, 4, 8, 16, 64))
        rank = draw.choice("rank", (2, 3))
        form = draw.choice("form", {"box": 6, "flat": 2, "ball": 2})
        width = draw.size("width", 3, 15 if form == "ball" else 101 if rank == 2 else 63) | 1
        window = (1 if rank == 3 else 3, *[width] * (rank - 1)) if form == "flat" else (width,) * rank
        bins, volume = labels ** (1 + (measure != "entropy")), math.prod(window)
        if device == "cpu":
            # A second of scikit-image, whose nanoseconds a point grow with the window's face and the bins.
            most = 1e9 / (600 + 8 * volume / width + 9 * bins) / len(SIGNS[measure])
        else:
            by_boxes = 0 if form == "ball" else _LABELS_TIMES_POINTS[device] / bins
            most = min(2**25, max(by_boxes, _SORTED_VALUES / volume if volume <= _WIDEST_SORT else 0) / 2)
        shape = draw.rounded(draw.shape(draw.size("size", 256, most), rank, least=4, skew=8))
        dtype = draw.choice("dtype", {"uint8": 4, "int16": 2, "int32": 1, "float32": 2})
        return cls(
            device=device,
            threads=cls.drawn_threads(draw, device),
            measure=measure,
            shape=shape,
            dtype="int16" if dtype == "uint8" and labels > 256 else dtype,
            labels=labels,
            window=tuple(
                min(each, extent - 1 + extent % 2) for each, extent in zip(window, shape, strict=True)
            ),
            ball=form == "ball",
            smooth=draw.chance("smooth", 50),
            border=draw.choice("border", {"crop": 4, "symmetric": 1, "wrap": 1}),
            masked=draw.chance("masked", 15),
            layout=draw.choice("layout", {"C": 6, "F": 2, "padded": 1}),
        )

    def _image(self, seed: int) -> Any:
        if not self.smooth:
            return np.random.default_rng(seed).integers(0, self.labels, self.shape, np.int16)
        coordinates = np.ix_(*(np.arange(extent, dtype=np.float32) for extent in self.shape))
        waves: Any = sum(np.sin(each / (5 + 4 * axis + 3 * seed)) for axis, each in enumerate(coordinates))
        return ((waves / len(self.shape) + 1) * (0.4999 * self.labels)).astype(np.int16)

    def _footprint(self) -> Any:
        if not self.ball:
            return np.ones(self.window, bool)
        squares: Any = sum(each**2 for each in np.ix_(*(np.linspace(-1, 1, width) for width in self.window)))
        return squares <= 1 + 1e-9

    def _summed(self, images: list[Any], entropy: Callable[[Any, int], Work]) -> Work:
        """The measure, from a peer's entropy of one image of labels and their count."""
        terms = []
        for inputs, sign in SIGNS[self.measure].items():
            labels = images[inputs[0]] if len(inputs) == 1 else images[0] * self.labels + images[1]
            terms.append((sign, entropy(labels, self.labels ** len(inputs))))

        def total() -> Any:
            result = terms[0][1]()
            for sign, term in terms[1:]:
                result = result + term() if sign > 0 else result - term()
            return result

        return total

    def _peers(self, images: list[Any], footprint: Any, mask: Any) -> list[Peer]:
        def narrowest(labels: Any, count: int) -> Any:
            return labels.astype(np.uint8 if count <= 256 else np.uint16)

        def by_scikit_image(labels: Any, count: int) -> Work:
            from skimage.filters import rank

            return partial(rank.entropy, narrowest(labels, count), footprint, mask=mask)

        def by_cucim(labels: Any, count: int) -> Work:
            import cupy
            from cucim.skimage.filters import rank

            given = cupy.asarray(narrowest(labels, count)), cupy.asarray(footprint)
            return partial(
                rank.entropy, *given, mask=None if mask is None else cupy.asarray(mask), cast_to_uint8=False
            )

        def by_box_filters(compiles: bool) -> Work:
            entropy = box_filters(self.window, compiles)

            def of_labels(labels: Any, count: int) -> Work:
                counted = labels if mask is None else np.where(mask, labels, -1)
                narrow = counted.astype(np.int8 if count <= 64 else np.int16)
                return entropy(arrays.as_tensor(arrays.put(narrow, self.device)), count)

            return self._summed(images, of_labels)

        points, volume, bins = math.prod(self.shape), int(footprint.sum()), self.labels ** len(images)
        peers = []
        # cuCIM slides a histogram over large boxes of 8-bit pixels, and otherwise sorts each window.
        slides = len(self.shape) == 2 and bins <= 256 and volume >= 625 and not (self.ball or self.masked)
        if self.device == "cpu":
            peers.append(Peer("scikit-image", partial(self._summed, images, by_scikit_image), ("skimage",)))
        elif slides or (volume <= _WIDEST_SORT and points * volume <= 2 * _SORTED_VALUES):
            peers.append(
                Peer("cuCIM", partial(self._summed, images, by_cucim), ("cucim", "cupy"), compiles=True)
            )
        if not self.ball and points * bins <= 2 * _LABELS_TIMES_POINTS[self.device]:
            peers += [
                Peer("box filters", partial(by_box_filters, False), ("torch",)),
                Peer(
                    "compiled box filters",
                    partial(by_box_filters, True),
                    ("torch",),
                    slow=True,
                    compiles=True,
                ),
            ]
        return peers

    def contest(self) -> Contest:
        images = [self._image(seed) for seed in range(1 + (self.measure != "entropy"))]
        footprint, floats = self._footprint(), self.dtype == "float32"
        mask = np.random.default_rng(2).integers(0, 4, self.shape, np.uint8) > 0 if self.masked else None
        inputs = [
            arrays.laid_out(
                arrays.put(image + np.float32(0.5) if floats else image, self.device, self.dtype), self.layout
            )
            for image in images
        ]
        options = self.where | (
            {"bins": self.labels, "range": (0, self.labels)} if floats else {"bins": "distinct"}
        )
        ours = partial(
            getattr(tk, f"local_{self.measure}"),
            *inputs,
            footprint if self.ball else self.window,
            border=self.border,
            mask=None if mask is None else arrays.put(mask, self.device),
            **options,
        )
        inside = tuple(
            slice(width // 2, extent - width // 2)
            for width, extent in zip(self.window, self.shape, strict=True)
        )
        return Contest(
            ours,
            partial(counting_error, footprint, images, measure=self.measure, border=self.border, mask=mask),
            2e-6,
            self._peers(images, footprint, mask),
            lambda theirs, found: arrays.difference(theirs[inside], found[inside], least_scale=1),
            peer_tolerance=1e-3,
            error_is_complete=False,
        )
