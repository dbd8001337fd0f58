"""Local entropy by plain counting, and by a box filter for each label."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from trials import Work, compiled

SIGNS: dict[str, dict[tuple[int, ...], int]] = {
    "entropy": {(0,): 1},
    "joint_entropy": {(0, 1): 1},
    "conditional_entropy": {(0, 1): 1, (1,): -1},
    "mutual_information": {(0,): 1, (1,): 1, (0, 1): -1},
}
"""Each measure as a sum of the entropies of its inputs, alone and together."""


def counting_error(
    footprint: Any,
    images: Sequence[Any],
    found: Any,
    measure: str = "entropy",
    border: str = "crop",
    mask: Any = None,
) -> float:
    """At two corners and a few other points. The footprint is no wider than the images."""

    def entropy(columns: list[Any]) -> float:
        counts = np.unique(np.column_stack(columns), axis=0, return_counts=True)[1]
        return float(-(counts / counts.sum() * np.log2(counts / counts.sum())).sum())

    shape, errors = np.array(found.shape), []
    for point in [0 * shape, shape - 1, *np.random.default_rng(0).integers(0, shape, (6, len(shape)))]:
        at = np.argwhere(footprint) - np.array(footprint.shape) // 2 + point
        if border == "symmetric":
            at = np.minimum(np.maximum(at, -1 - at), 2 * shape - 1 - at)
        at = at % shape if border == "wrap" else at[((at >= 0) & (at < shape)).all(axis=1)]
        at = at if mask is None else at[mask[tuple(at.T)]]
        values = [np.array(image[tuple(at.T)].tolist()) for image in images]
        exact = sum(sign * entropy([values[i] for i in inputs]) for inputs, sign in SIGNS[measure].items())
        errors.append(abs(float(found[tuple(point.tolist())]) - exact))
    return float(np.max(errors))


def _box_sums(values: Any, window: tuple[int, ...], widest_summed_directly: int) -> Any:
    """Over the last axes, with zeros outside. Running sums may overflow; their differences are right."""
    import torch

    for axis, width in enumerate(window, -len(window)):
        length, later_axes = values.shape[axis], [0, 0] * (-1 - axis)
        if width > widest_summed_directly:
            padded = torch.nn.functional.pad(values, [*later_axes, width // 2 + 1, width // 2])
            running = padded.cumsum(axis, dtype=values.dtype)
            values = running.narrow(axis, width, length) - running.narrow(axis, 0, length)
        elif width > 1:
            padded = torch.nn.functional.pad(values, [*later_axes, width // 2, width // 2])
            values = padded.unfold(axis, width, 1).sum(-1, dtype=values.dtype)
    return values


def box_filters(window: tuple[int, ...], compiles: bool) -> Callable[[Any, int], Work]:
    """Makes entropy maps in PyTorch, for a window of odd widths and tensors of labels from 0 to a count.

    Points with a negative label are not counted. Labels go in batches, to fill the device on small images.
    """
    import torch

    widest = 15 if compiles else 3
    # PyTorch 2.11 cannot compile a running sum of int16 for the GPU.
    narrow = math.prod(window) < 1 << 15 and not (compiles and max(window) > widest)
    counter = torch.int16 if narrow else torch.int32

    def add_batch(labels: Any, batch: Any, totals: Any, sums: Any) -> tuple[Any, Any]:
        counts = _box_sums((labels == batch).to(counter), window, widest).float()
        return totals + counts.sum(0), sums + torch.xlogy(counts, counts).sum(0)

    step: Callable[..., Any] = compiled(add_batch) if compiles else add_batch

    def prepared(labels: Any, count: int) -> Work:
        at_once = max(1, (1 << (26 if labels.is_cuda else 18)) // labels.numel())
        size = math.ceil(count / math.ceil(count / at_once))
        numbers = torch.arange(count + -count % size, device=labels.device).to(labels.dtype)
        batches = [each.clone() for each in numbers.view(-1, size, *[1] * labels.ndim)]
        nothing = [torch.zeros(labels.shape, device=labels.device) for _ in range(2)]

        def entropy() -> Any:
            totals, sums = nothing
            for batch in batches:
                totals, sums = step(labels, batch, totals, sums)
            totals.clamp_(min=1)
            return totals.log2().addcdiv_(sums, totals, value=-1 / math.log(2))

        return entropy

    return prepared
