"""The Poisson equations as a sparse matrix, a point at a time, for SciPy to solve."""

import numpy as np
import scipy.sparse
import scipy.sparse.csgraph
import scipy.sparse.linalg
import twinkern as tk


def places(spacing, count, grid, periodic):
    """Of an axis's points, and of the faces round them."""
    steps = np.broadcast_to(spacing, count - (grid == "node" and not periodic))
    ends = np.concatenate([[0], np.cumsum(steps)])
    if grid == "cell":
        return (ends[:-1] + ends[1:]) / 2, ends
    middles = (ends[:-1] + ends[1:]) / 2
    if periodic:
        return ends[:-1], np.concatenate([[-steps[-1] / 2], middles])
    return ends, np.concatenate([[0], middles, ends[-1:]])


def as_robin(face):
    if isinstance(face, tk.Robin):
        return face.a, face.b, face.value
    return (0, 1, face.value) if isinstance(face, tk.Neumann) else (1, 0, face.value)


def solve_directly(
    f, spacing, boundary, grid, permittivity=None, fixed=None, screening=0, coordinates="cartesian"
):
    """`boundary` has a pair for each axis. Where no potential is given, imbalance and mean are removed."""
    shape, radial = f.shape, coordinates == "axisymmetric"
    on_faces = permittivity.along_axes if isinstance(permittivity, tk.Faces) else None
    at_points = np.broadcast_to(1.0 if permittivity is None or on_faces else permittivity, shape)
    is_metal = np.zeros(shape, bool) if fixed is None else ~np.isnan(fixed)
    axes = [
        places(*each, grid, pair[0] == "periodic")
        for *each, pair in zip(spacing, shape, boundary, strict=True)
    ]
    number = np.arange(f.size).reshape(shape)
    links = scipy.sparse.dok_array((f.size, f.size))
    charges, volumes, sinks, known = (
        np.zeros(f.size),
        np.zeros(f.size),
        np.zeros(f.size),
        np.full(f.size, np.nan),
    )
    for point in np.ndindex(shape):
        row, walls = number[point], []
        widths = [faces[i + 1] - faces[i] for (_, faces), i in zip(axes, point, strict=True)]
        if radial:
            widths[0] = np.pi * np.diff(axes[0][1][point[0] : point[0] + 2] ** 2)[0]
        volumes[row] = np.prod(widths)
        charges[row] = f[point] * volumes[row]
        sinks[row] = np.broadcast_to(screening, shape)[point] * volumes[row]
        for axis, side in np.ndindex(len(shape), 2):
            (points, faces), i, face = axes[axis], point[axis], boundary[axis][side]
            area = volumes[row] / widths[axis] * (2 * np.pi * faces[i + side] if radial and axis == 0 else 1)
            near, j, own = abs(faces[i + side] - points[i]), i + 2 * side - 1, at_points[point]
            if on_faces:
                count = on_faces[axis].shape[axis]
                place = i + side - (count <= shape[axis])
                place = place % count if face == "periodic" else np.clip(place, 0, count - 1)
                own = on_faces[axis][(*point[:axis], place, *point[axis + 1 :])]
            if 0 <= j < shape[axis] or face == "periodic":
                j %= shape[axis]
                other, far = (*point[:axis], j, *point[axis + 1 :]), abs(faces[j + 1 - side] - points[j])
                theirs = own if on_faces or is_metal[other] else at_points[other]
                if other != point and own and theirs:
                    links[row, number[other]] += area / (near / own + far / theirs)
                continue
            a, b, value = as_robin(face)
            value = value[point[:axis] + point[axis + 1 :]] if np.ndim(value) else value
            if area and b + a * near == 0:
                walls.append(value / a)
            elif area:
                sinks[row] += own * area * a / (b + a * near)
                charges[row] += own * area * value / (b + a * near)
        known[row] = fixed[point] if is_metal[point] else np.mean(walls) if walls else np.nan

    free, u, links = np.isnan(known), np.nan_to_num(known).astype(np.longdouble), links.tocsr()
    parts = scipy.sparse.csgraph.connected_components(links[free][:, free])[1]
    is_tied = (sinks + links @ ~free)[free] > 0
    islands = [np.flatnonzero(free)[parts == part] for part in set(parts) - set(parts[is_tied])]
    for island in islands:
        charges[island] -= volumes[island] * charges[island].sum() / volumes[island].sum()
        free[island[0]] = False
    if free.any():
        matrix = scipy.sparse.diags_array(sinks + links.sum(axis=1)) - links
        factors, pairs = scipy.sparse.linalg.splu(matrix.tocsr()[free][:, free].tocsc()), links.tocoo()
        # Refined by differences in extended precision, as the factors lose weak links beside strong ones.
        for _ in range(8):
            residual = charges - sinks * u
            np.add.at(residual, pairs.row, pairs.data * (u[pairs.col] - u[pairs.row]))
            u[free] += factors.solve(residual[free].astype(float))
    for island in islands:
        u[island] -= np.average(u[island], weights=volumes[island])
    return u.astype(float).reshape(shape)
