"""Reverse-mode derivatives, written once for PyTorch and JAX.

A rule takes the gradient g of a result and gives J^H g for each array, as PyTorch counts complex gradients.

They have the same bits on both devices. Every sum over an axis and every product of two complex numbers is a
call of twinkern. The framework does only what no compiler can round differently: it never adds to a product,
which could be fused, and it divides only in float64, as GPU compilers approximate a division in float32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ._arrays import Array, Shape
from ._operations import OPERATIONS, Arrays, Operation, Options, reduced_axes
from ._poisson_problem import FACES, LINKS, grid_rank
from ._transforms import Framework


@dataclass(frozen=True)
class Backward:
    """What a rule knows of the call."""

    framework: Framework
    operation: Operation
    options: Options
    shapes: Mapping[str, Shape]
    dtypes: Mapping[str, Any]
    kept: Arrays
    wanted: Collection[str]

    def call(self, name: str, arrays: Arrays, **options: Any) -> Array:
        """Another call, on the same device and threads."""
        where = {"device": self.options["device"], "threads": self.options["threads"]}
        return self.framework.apply(OPERATIONS[name], arrays, options | where)[0]

    def sum(self, array: Array, axis: int) -> Array:
        return self.call("sum", {"x": array}, axis=(axis,), keepdims=False, skipna=False)

    def widened(self, array: Array) -> Array:
        np = self.framework.np
        return self.framework.cast(
            array, np.complex128 if self.framework.is_complex(array.dtype) else np.float64
        )

    def narrowed(self, array: Array, dtype: Any) -> Array:
        is_complex = self.framework.is_complex
        return self.framework.cast(
            array.real if is_complex(array.dtype) and not is_complex(dtype) else array, dtype
        )

    def gradients(self, g: Array) -> Arrays:
        require_derivative(self.operation, self.options, self.wanted)
        found = _RULES[self.operation.name].backward(self, g)
        return {argument: self.narrowed(found[argument], self.dtypes[argument]) for argument in self.wanted}


# Rows. NaN that were skipped get a gradient of 0.


def _reduction(rule: Callable[[Backward, Array], Arrays]) -> Callable[[Backward, Array], Arrays]:
    """Gives a rule the rows along one axis, and g and the result without it."""

    def backward(step: Backward, g: Array) -> Arrays:
        shape = step.shapes["x"]
        axes = reduced_axes(step.options["axis"], len(shape))
        rest = tuple(extent for axis, extent in enumerate(shape) if axis not in axes)
        kept = dict(step.kept)
        if (result := kept.get("result")) is not None:
            kept["result"] = result.reshape(rest)
        if len(axes) == 1:
            return rule(replace(step, options=step.options | {"axis": axes[0]}, kept=kept), g.reshape(rest))
        if "x" in kept:
            kept["x"] = _gathered(step, kept["x"], axes)
        extents = [shape[axis] for axis in axes]
        shapes = {"x": (*rest, math.prod(extents))}
        flat: Array = rule(
            replace(step, options=step.options | {"axis": -1}, shapes=shapes, kept=kept), g.reshape(rest)
        )["x"]
        places = tuple(range(len(rest), len(shape)))
        return {"x": step.framework.np.moveaxis(flat.reshape((*rest, *extents)), places, tuple(axes))}

    return backward


def _on_rows(step: Backward, per_row: Array) -> Array:
    """With an axis of length 1 where the rows were."""
    return per_row[(*[slice(None)] * (step.options["axis"] % len(step.shapes["x"])), None)]


def _where_counted(step: Backward, array: Array) -> Array:
    np = step.framework.np
    return np.where(np.isnan(step.kept["x"]), 0, array) if step.options["skipna"] else array


def _count(step: Backward, g: Array) -> Array:
    """The number of samples in each row, in float64."""
    np, axis = step.framework.np, step.options["axis"]
    if step.options["skipna"]:
        return step.framework.cast((~np.isnan(step.kept["x"])).sum(axis), np.float64)
    return np.ones_like(g, dtype=np.float64) * step.shapes["x"][axis]


def _shared(step: Backward, g: Array, count: Array) -> Array:
    """g / count on each row."""
    share = step.widened(g) * (1 / step.framework.np.where(count > 0, count, 1))
    return _on_rows(step, step.narrowed(share, g.dtype))


def _sum(step: Backward, g: Array) -> Arrays:
    return {"x": _where_counted(step, step.framework.np.broadcast_to(_on_rows(step, g), step.shapes["x"]))}


def _mean(step: Backward, g: Array) -> Arrays:
    share = _shared(step, g, _count(step, g))
    return {"x": _where_counted(step, step.framework.np.broadcast_to(share, step.shapes["x"]))}


def _variance(step: Backward, g: Array) -> Arrays:
    """2 g (x - mean) / (n - ddof) for var. For std, g (x - mean) / ((n - ddof) std), or 0 where it is 0."""
    np, options = step.framework.np, step.options
    count = _count(step, g)
    freedom = np.where(count > options["ddof"], count - options["ddof"], math.nan)
    if step.operation.name == "var":
        factor = step.widened(g) * (2 * (1 / freedom))
    else:
        std = step.widened(step.kept["result"])
        factor = np.where(std == 0, 0, step.widened(g) / (freedom * np.where(std == 0, 1, std)))
    centred = step.call(
        "remove_dc", {"x": step.kept["x"]}, axis=options["axis"], window=None, skipna=options["skipna"]
    )
    return {
        "x": _where_counted(
            step, _where_counted(step, centred) * _on_rows(step, step.narrowed(factor, g.dtype))
        )
    }


def _extreme(step: Backward, g: Array) -> Arrays:
    """The samples that tie share the gradient equally, as do the NaN that spoil a row."""
    np, x = step.framework.np, step.kept["x"]
    chosen = x == _on_rows(step, step.kept["result"])
    if not step.options["skipna"]:
        chosen = chosen | np.isnan(x)
    count = step.framework.cast(chosen.sum(step.options["axis"]), np.float64)
    return {"x": np.where(chosen, _shared(step, g, count), 0)}


def _projection(step: Backward, g: Array) -> Arrays:
    """Removing a least-squares fit is an orthogonal projection, which is its own adjoint."""
    np = step.framework.np
    if step.options["skipna"]:
        g = np.where(np.isnan(step.kept["x"]), math.nan, g)
    arrays = {"x": g} | {argument: step.kept[argument] for argument in step.operation.optional}
    return {"x": _where_counted(step, step.call(step.operation.name, arrays, **step.options))}


def _window_counts(step: Backward, present: Array, before: int, after: int) -> Array:
    """The sum of whole numbers over each window along the first axis, in float64 and at least 1."""
    np, totals = step.framework.np, present.cumsum(0)
    length, *rest = totals.shape
    before, after = min(before, length - 1), min(after, length - 1)
    upper = np.concatenate([totals[after:], np.broadcast_to(totals[-1:], (after, *rest))])
    lower = np.concatenate([0 * totals[: before + 1], totals[: length - before - 1]])
    return step.framework.cast(np.where(upper > lower, upper - lower, 1), np.float64)


def _remove_dc(step: Backward, g: Array) -> Arrays:
    """With a window, g - B^T y for y = g / n, where B sums over each window and n counts its samples.

    B^T sums over the mirrored windows, which hold m samples. The mirrored call gives r = y - B^T y / m,
    so the gradient is m r + (n - m) y. For an odd width, m = n.
    """
    np, axis, width = step.framework.np, step.options["axis"], step.options["window"]
    if width is None or g.shape[axis] == 0:
        return _projection(step, g)
    wide = step.widened(np.moveaxis(g, axis, 0))
    present = np.ones_like(wide, dtype=np.int64)
    if step.options["skipna"]:
        present = np.where(np.isnan(np.moveaxis(step.kept["x"], axis, 0)), 0, present)
    n = _window_counts(step, present, width // 2, (width - 1) // 2)
    m = _window_counts(step, present, (width - 1) // 2, width // 2)
    y = np.where(present > 0, wide, 0) * (1 / n)
    mirrored = np.flip(np.where(present > 0, y, math.nan), (0,))
    r = np.flip(step.call("remove_dc", {"x": mirrored}, **step.options | {"axis": 0}), (0,))
    found = np.where(present > 0, r, 0) * m
    if width % 2 == 0:
        found = step.sum(np.stack([found, (n - m) * y]), 0)
    return {"x": np.moveaxis(found, 0, axis)}


# GEMV.


def _broadcast_axes(batch: Shape, own: Shape) -> list[int]:
    """The axes of the batch along which an array with the leading axes `own` was repeated."""
    padded = (1,) * (len(batch) - len(own)) + tuple(own)
    return [axis for axis, extent in enumerate(batch) if padded[axis] == 1 and extent != 1]


def _gathered(step: Backward, array: Array, axes: list[int]) -> Array:
    """With those axes made into one, which is the last."""
    rest = [extent for axis, extent in enumerate(array.shape) if axis not in axes]
    moved = step.framework.np.moveaxis(array, tuple(axes), tuple(range(len(rest), array.ndim)))
    return moved.reshape((*rest, math.prod([array.shape[axis] for axis in axes])))


def _sum_to_vector(step: Backward, array: Array, shape: Shape) -> Array:
    axes = _broadcast_axes(array.shape[:-1], shape[:-1])
    return (step.sum(_gathered(step, array, axes), -1) if axes else array).reshape(shape)


def _gemv(step: Backward, g: Array) -> Arrays:
    """For alpha A x + beta y: alpha* g x^H, alpha* A^H g and beta* g, summed over the broadcast axes."""
    np, options = step.framework.np, step.options
    alpha, conjugate = options["alpha"].conjugate(), options["conjugate"]

    def product(a: Array, x: Array, alpha: complex, conjugate: bool) -> Array:
        return step.call("gemv", {"a": a, "x": x, "y": None}, alpha=alpha, beta=None, conjugate=conjugate)

    found = {}
    if "a" in step.wanted:
        x = step.framework.beside(step.kept["x"], g)
        axes = _broadcast_axes(g.shape[:-1], step.shapes["a"][:-2])
        xs = _gathered(step, np.broadcast_to(x, (*g.shape[:-1], x.shape[-1])), axes)
        outer = product(xs[..., None, :, :], _gathered(step, g, axes), alpha, True)
        found["a"] = (np.conj(outer) if conjugate else outer).reshape(step.shapes["a"])
    if "x" in step.wanted:
        back = product(np.swapaxes(step.kept["a"], -1, -2), g, alpha, not conjugate)
        found["x"] = _sum_to_vector(step, back, step.shapes["x"])
    return found | _added_vector(step, g)


def _added_vector(step: Backward, g: Array) -> Arrays:
    if "y" not in step.wanted:
        return {}
    # With no columns, the product is beta y alone.
    nothing = {"a": g[..., None][..., :0], "x": g[..., :0], "y": g}
    scaled = step.call("gemv", nothing, alpha=1.0, beta=step.options["beta"].conjugate(), conjugate=False)
    return {"y": _sum_to_vector(step, scaled, step.shapes["y"])}


def _sparse_gemv(step: Backward, g: Array) -> Arrays:
    """As for a dense matrix, with g x^H at the stored entries only."""
    np, options = step.framework.np, step.options
    alpha, conjugate = options["alpha"].conjugate(), options["conjugate"]
    found = _added_vector(step, g)
    if "x" in step.wanted:
        adjoint = {
            "shape": options["shape"][::-1],
            "by_columns": not options["by_columns"],
            "conjugate": not conjugate,
        }
        back = step.call("sparse_gemv", step.kept | {"x": g, "y": None}, alpha=alpha, beta=None, **adjoint)
        found["x"] = _sum_to_vector(step, back, step.shapes["x"])
    if "values" in step.wanted:
        indices, starts, x = (
            step.framework.beside(step.kept[name], g) for name in ("indices", "starts", "x")
        )
        lines = np.searchsorted(starts, np.ones_like(indices).cumsum(0)) - 1
        rows, columns = (indices, lines) if options["by_columns"] else (lines, indices)
        batch = list(range(g.ndim - 1))
        xs = _gathered(step, np.broadcast_to(x, (*g.shape[:-1], x.shape[-1])), batch)
        pairs = {"a": xs[columns][:, None], "x": _gathered(step, g, batch)[rows], "y": None}
        entries = step.call("gemv", pairs, alpha=alpha, beta=None, conjugate=True)[:, 0]
        entries = np.where(
            lines < starts.shape[0] - 1, entries, 0
        )  # JAX may pad a matrix beyond its last row.
        found["values"] = np.conj(entries) if conjugate else entries
    return found


def _operator_gemv(step: Backward, g: Array) -> Arrays:
    options, found = step.options, _added_vector(step, g)
    if "x" in step.wanted:
        adjoint = {
            "operator": options["operator"],
            "shape": options["shape"][::-1],
            "transposed": not options["transposed"],
            "alpha": options["alpha"].conjugate(),
            "conjugate": not options["conjugate"],
        }
        back = step.call("operator_gemv", {"x": g, "y": None}, beta=None, **adjoint)
        found["x"] = _sum_to_vector(step, back, step.shapes["x"])
    return found


def _dot(step: Backward, g: Array) -> Arrays:
    """That of gemv, with x as matrices of one row."""
    np, axis = step.framework.np, step.options["axis"]
    x, y = (np.moveaxis(step.kept[argument], axis, -1) for argument in "xy")
    roles, kept = {"x": "a", "y": "x"}, {"a": x[..., None, :], "x": y}
    as_gemv = replace(
        step,
        options=step.options | {"alpha": 1.0},
        shapes={role: tuple(array.shape) for role, array in kept.items()},
        kept=kept,
        wanted=[roles[argument] for argument in step.wanted],
    )
    found: dict[str, Array] = _gemv(as_gemv, g[..., None])
    shapes = {"x": x.shape, "y": y.shape}
    return {each: np.moveaxis(found[roles[each]].reshape(shapes[each]), -1, axis) for each in step.wanted}


# Poisson. With the points' volumes V the equations of src/poisson/operator are K u = V f + b, and K is
# symmetric. The adjoint potential w solves K w = g with all prescribed values at zero. The gradient is then
# V w for f, and w . d(b - K u) / dp for a permittivity p.


def _with_walls_scaled(step: Backward, array: Array, factor: float, but_axis: int | None = None) -> Array:
    """A node on a wall has half the volume of one inside, for each wall that it lies on."""
    np, kinds = step.framework.np, step.options["kinds"].split()
    rank = grid_rank(step.options)
    for axis in range(rank):
        if step.options["grid"] == "node" and axis != but_axis and kinds[2 * axis] != "periodic":
            rows = np.moveaxis(array, axis - rank, 0)
            scaled = np.concatenate([rows[:1] * factor, rows[1:-1], rows[-1:] * factor])
            array = np.moveaxis(scaled, 0, axis - rank)
    return array


def _permittivity_terms(step: Backward, adjoint: Array, axis: int) -> list[Array]:
    """Each point's part in the link or the wall below it along an axis, and in that above."""
    np, options = step.framework.np, step.options
    h, kinds = options["spacing"][axis % len(options["spacing"])], options["kinds"].split()

    def wide(array: Array) -> Array:
        return step.widened(step.framework.beside(array, adjoint))

    u, w, own = (
        np.moveaxis(np.broadcast_to(wide(array), adjoint.shape), axis, 0)
        for array in (step.kept["result"], adjoint, step.kept["permittivity"])
    )
    # A link conducts the harmonic mean 2 p q / (p + q), whose derivative in p is 2 (q / (p + q))^2.
    link = (u - np.roll(u, -1, 0)) * (w - np.roll(w, -1, 0)) * (-2 / h**2)
    next_ = np.roll(own, -1, 0)
    total = np.where(own + next_ > 0, own + next_, 1)
    of_next, of_own = (own / total) * (own / total), (next_ / total) * (next_ / total)
    if (fixed := step.kept["fixed"]) is not None:
        # A link into an electrode conducts p alone.
        is_metal = ~np.isnan(np.moveaxis(wide(fixed), axis, 0))
        is_next_metal = np.roll(is_metal, -1, 0)
        of_own = np.where(is_metal, 0, np.where(is_next_metal, 0.5, of_own))
        of_next = np.where(is_next_metal, 0, np.where(is_metal, 0.5, of_next))
    below, above = np.roll(link * of_next, 1, 0), link * of_own

    def wall(side: int, edge: slice) -> Array:
        value = wide(step.kept[FACES[2 * axis + side]])
        a, b = options["robin"][4 * axis + 2 * side :][:2]
        resistance = b + a * h / 2 * (options["grid"] == "cell")
        # Where that is 0 the wall holds its nodes, at which w is 0.
        return w[edge] * (value - a * u[edge]) * (1 / (h * (resistance or 1)))

    if kinds[2 * axis] != "periodic":
        below = np.concatenate([wall(0, slice(1)), below[1:]])
        above = np.concatenate([above[:-1], wall(1, slice(-1, None))])
    return [_with_walls_scaled(step, np.moveaxis(term, 0, axis), 0.5, axis) for term in (below, above)]


def _poisson(step: Backward, g: Array) -> Arrays:
    np, options, fixed = step.framework.np, step.options, step.kept["fixed"]
    rank = grid_rank(options)
    arrays = {
        "f": _with_walls_scaled(step, g, 2),
        **{name: step.kept[name] for name in ("permittivity", "screening", *LINKS)},
        "fixed": None if fixed is None else np.where(np.isnan(fixed), fixed, 0),
        "initial": None,
        **{face: 0.0 if number < 2 * rank else None for number, face in enumerate(FACES)},
    }
    # Where nothing holds the potential, removing the mean is the adjoint of centring it.
    solving = {"method": "auto", "max_iterations": None, "remove_mean": True}
    adjoint = step.call("poisson", arrays, **options | solving)
    found = {"f": _with_walls_scaled(step, adjoint, 0.5)}
    if "permittivity" in step.wanted:
        terms = np.stack([term for axis in range(rank) for term in _permittivity_terms(step, adjoint, axis)])
        found["permittivity"] = step.sum(terms if step.shapes["permittivity"] else terms.reshape(-1), 0)
    return found


class _Rule(NamedTuple):
    backward: Callable[[Backward, Array], Arrays]
    arguments: tuple[str, ...] = ("x",)
    """Those that get a gradient."""
    reads: tuple[str, ...] = ()
    """The arrays that must be kept for it. "result" is the first result."""


_RULES = {
    "sum": _Rule(_reduction(_sum)),
    "mean": _Rule(_reduction(_mean)),
    "var": _Rule(_reduction(_variance), reads=("x",)),
    "std": _Rule(_reduction(_variance), reads=("x", "result")),
    "min": _Rule(_reduction(_extreme), reads=("x", "result")),
    "max": _Rule(_reduction(_extreme), reads=("x", "result")),
    "remove_dc": _Rule(_remove_dc),
    "detrend": _Rule(_projection, reads=("times",)),
    "gemv": _Rule(_gemv, ("a", "x", "y"), ("a", "x")),
    "sparse_gemv": _Rule(_sparse_gemv, ("values", "x", "y"), ("values", "indices", "starts", "x")),
    "operator_gemv": _Rule(_operator_gemv, ("x", "y")),
    "dot": _Rule(_dot, ("x", "y"), ("x", "y")),
    "poisson": _Rule(
        _poisson, ("f", "permittivity"), ("result", "permittivity", "fixed", "screening", *FACES, *LINKS)
    ),
}


_SPOKEN_OF = {**dict.fromkeys(FACES, "boundary"), **dict.fromkeys(LINKS, "the permittivity on faces")}


def kept_for_backward(operation: Operation, arrays: Arrays, options: Options, result: Array) -> Arrays:
    reads = _RULES[operation.name].reads if operation.name in _RULES else ()
    everything = arrays | {"result": result}
    return {name: everything[name] for name in (*reads, *(["x"] if options.get("skipna") else []))}


def require_derivative(operation: Operation, options: Options, wanted: Collection[str]) -> None:
    name = operation.name
    if "potential" in wanted:
        raise TypeError(
            f"{name}: the potential needs a gradient, which this call cannot carry; "
            "call it under torch.no_grad(), or pass the result through jax.lax.stop_gradient"
        )
    for argument in wanted:
        if name not in _RULES or argument not in _RULES[name].arguments:
            raise TypeError(
                f"{name}: {_SPOKEN_OF.get(argument, argument)} needs a gradient, "
                "which this call cannot carry; pass it through .detach() or jax.lax.stop_gradient"
            )
    if (
        wanted
        and name == "poisson"
        and (any(options["graded"]) or "open" in options["kinds"] or options["coordinates"] != "cartesian")
    ):
        raise ValueError(
            f"{name}: gradients need an even Cartesian grid with no open face; "
            "pass the arrays through .detach() or jax.lax.stop_gradient"
        )
    if wanted and options.get("tol") == 0:
        raise ValueError(
            f"{name}: tol is 0, but the gradient is that of the solution and not of a count of iterations; "
            "give a tol above 0"
        )
