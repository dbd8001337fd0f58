"""The Poisson equations as a sparse matrix, a point at a time, for SciPy to solve."""

import numpy as np
import scipy.sparse
import scipy.sparse.linalg
import twinkern as tk


def solve_directly(f, spacing, boundary, grid, permittivity=None, fixed=None):
    """`boundary` has a pair for each axis. With no potential given, imbalance and mean are removed."""
    shape = f.shape
    permittivity = np.broadcast_to(1.0 if permittivity is None else permittivity, shape)
    number = np.arange(f.size).reshape(shape)
    matrix = scipy.sparse.dok_array((f.size, f.size))
    charges, volumes, known = np.zeros(f.size), np.zeros(f.size), np.full(f.size, np.nan)
    grounded = False
    for point in np.ndindex(shape):
        row, walls = number[point], []
        widths = [
            h / 2 if grid == "node" and pair[0] != "periodic" and i in (0, n - 1) else h
            for h, pair, i, n in zip(spacing, boundary, point, shape, strict=True)
        ]
        volumes[row] = np.prod(widths)
        charges[row] = f[point] * volumes[row]
        for axis, side in np.ndindex(len(shape), 2):
            area, face, i = volumes[row] / widths[axis], boundary[axis][side], point[axis] + 2 * side - 1
            if 0 <= i < shape[axis] or face == "periodic":
                other = (*point[:axis], i % shape[axis], *point[axis + 1 :])
                link = 2 / (1 / permittivity[point] + 1 / permittivity[other]) * area / spacing[axis]
                if other != point:
                    matrix[row, row] += link
                    matrix[row, number[other]] -= link
                continue
            value = face.value[point[:axis] + point[axis + 1 :]] if np.ndim(face.value) else face.value
            if isinstance(face, tk.Neumann):
                charges[row] += permittivity[point] * value * area
            elif grid == "node":
                walls.append(value)
            else:
                grounded, link = True, permittivity[point] * area / (spacing[axis] / 2)
                matrix[row, row] += link
                charges[row] += link * value
        if fixed is not None and not np.isnan(fixed[point]):
            walls = [fixed[point]]
        known[row] = np.mean(walls) if walls else np.nan

    if floating := not grounded and np.isnan(known).all():
        charges -= volumes * charges.sum() / volumes.sum()
        known[0] = 0
    free, u, matrix = np.isnan(known), np.nan_to_num(known), matrix.tocsr()
    if free.any():
        u[free] = scipy.sparse.linalg.spsolve(matrix[free][:, free].tocsc(), (charges - matrix @ u)[free])
    return (u - floating * np.average(u, weights=volumes)).reshape(shape)
