"""Pictures of a simulation: orbits or a density map, a cluster's radii, and the energy error."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._structure import FRACTIONS, Structure, is_cluster
from . import figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from .._simulation import Simulation

_MOST_ORBITS = 20
_MOST_DOTS = 3000
_MOST_KEPT = 300_000
_PICTURES = 60
# An energy costs up to 10 of the tree's steps, so this keeps energies to a tenth of the run's time.
_STEPS_PER_ENERGY = 100


class Film:
    """Frames of a run, seen from above."""

    def __init__(self, masses: NDArray[Any]) -> None:
        self.count = len(masses)
        self.frames = 3000 if self.count <= _MOST_ORBITS else _PICTURES
        self.kept = slice(None, None, self.count // _MOST_KEPT + 1)
        self.times: list[float] = []
        self.points: list[NDArray[Any]] = []
        self.energies: dict[float, float] = {}
        self.initial_energy = 0.0
        self.structures: dict[float, Structure] = {}
        self._is_cluster = is_cluster(masses)
        self._measured_at = 0

    def take(self, simulation: Simulation) -> None:
        if self.times[-1:] == [simulation.time]:
            return
        if self.count <= _MOST_DOTS:
            is_due = len(self.times) % (self.frames // _PICTURES) == 0
        else:
            is_due = simulation.steps - self._measured_at >= _STEPS_PER_ENERGY and len(self.times) % 6 == 0
        if is_due:
            self.energies[simulation.time] = simulation.energy()
            self._measured_at = simulation.steps
        if self._is_cluster and (is_due or not self.times):
            self.structures[simulation.time] = simulation.structure()
        self.times.append(simulation.time)
        self.points.append(simulation.positions[self.kept, :2].copy())

    def end(self, start: float, initial_energy: float, energy: float, structure: Structure | None) -> None:
        self.initial_energy = initial_energy
        if self.times[:1] == [start]:
            self.energies = {start: initial_energy} | self.energies
        self.energies.update(dict.fromkeys(self.times[-1:], energy))
        if structure:
            self.structures.update(dict.fromkeys(self.times[-1:], structure))

    def _window(self, points: NDArray[Any]) -> tuple[tuple[float, float], ...]:
        """In a cluster, a few escapers would shrink the rest to a dot."""
        points = points[np.isfinite(points[:, 0])]
        spared = 0 if self.count <= _MOST_ORBITS else 0.02
        low, high = np.quantile(points, [spared, 1 - spared], axis=0) if len(points) else np.zeros((2, 2))
        reach = float(0.55 * (high - low).max() * (1 + 10 * spared)) or 1
        return tuple((middle - reach, middle + reach) for middle in ((low + high) / 2).tolist())

    def _draw_bodies(self, axes: Axes, frame: int, window: Any, bar: bool) -> None:
        points = self.points[frame]
        if self.count <= _MOST_ORBITS:
            for body, path in enumerate(np.stack(self.points[: frame + 1], axis=1)):
                axes.plot(*path.T, linewidth=0.8, marker="o", markevery=[-1], label=f"body {body}")
            if 0 < self.count <= 10:
                axes.legend(fontsize="small", loc="upper right", framealpha=0.6)
        elif self.count <= _MOST_DOTS:
            axes.scatter(points[:, 0], points[:, 1], min(4000 / self.count, 20), linewidths=0)
            if (found := self.structures.get(self.times[frame])) and found.binaries:
                x, y = points[[binary.first for binary in found.binaries]].T
                axes.scatter(x, y, 60, facecolors="none", edgecolors="C3", label=f"binaries: {len(x)}")
                axes.legend(fontsize="small", loc="upper right")
        else:
            side = int(np.clip(1.5 * len(points) ** 0.5, 120, 400))
            counts = np.histogram2d(points[:, 0], points[:, 1], side, window)[0].T * self.count / len(points)
            image = axes.imshow(
                np.maximum(counts, 0.5),
                "magma",
                "log",
                vmin=0.5,
                origin="lower",
                extent=(*window[0], *window[1]),
            )
            if bar:
                axes.figure.colorbar(image, ax=axes, label="bodies per pixel")
        title = f"{self.count:,} bodies at t = {self.times[frame]:.6g}"
        axes.set(title=title, xlabel="x", ylabel="y", aspect="equal", xlim=window[0], ylim=window[1])

    def _draw_errors(self, axes: Axes) -> None:
        errors = (np.array(list(self.energies.values())) - self.initial_energy) / (
            abs(self.initial_energy) or 1
        )
        axes.plot(list(self.energies), errors, ".-", linewidth=0.8, markersize=3)
        axes.set(xlabel="time", ylabel="relative error", title=f"Energy error {abs(errors[-1]):.1e}")

    def _draw_radii(self, axes: Axes) -> None:
        times, found = list(self.structures), self.structures.values()
        radii = np.transpose([each.lagrangian_radii for each in found])
        for fraction, values in reversed(list(zip(FRACTIONS, radii, strict=True))):
            axes.plot(times, values, linewidth=0.8, label=f"{fraction:.0%}")
        axes.plot(times, [each.core_radius for each in found], "k--", linewidth=0.8, label="core")
        axes.set(ylabel="radius", yscale="log" if radii.max() > 0 else "linear", title="Lagrangian radii")
        axes.legend(fontsize="small", loc="upper left", bbox_to_anchor=(1, 1))

    def _panels(self, axes: Axes) -> tuple[Axes, Axes]:
        """For the bodies and for the energy error. A cluster's radii are drawn between them."""
        picture: Any = axes.figure
        axes.remove()
        heights = (4, 1.5, 1) if self.structures else (4, 1)
        picture.set_size_inches(6.5, 1.5 * sum(heights))
        top, *middle, bottom = picture.subplots(len(heights), height_ratios=heights)
        if middle:
            self._draw_radii(middle[0])
        return top, bottom

    def draw(self, axes: Axes) -> None:
        top, bottom = self._panels(axes)
        shown = self.points if self.count <= _MOST_ORBITS else self.points[-1:]
        self._draw_bodies(top, len(self.points) - 1, self._window(np.concatenate(shown)), bar=True)
        self._draw_errors(bottom)

    def animate(self) -> list[Any]:
        """The frames, as RGB arrays."""
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        picture = figure()
        picture.set_dpi(80)
        canvas: Any = FigureCanvasAgg(picture)
        top, bottom = self._panels(picture.subplots())
        self._draw_errors(bottom)
        cursor = bottom.axvline(self.times[0], color="0.5")
        window, images = self._window(np.concatenate(self.points)), []
        for frame in np.unique(np.linspace(0, len(self.points) - 1, _PICTURES + 1).astype(int)).tolist():
            top.clear()
            self._draw_bodies(top, frame, window, bar=False)
            cursor.set_xdata([self.times[frame]])
            canvas.draw()
            picture.set_layout_engine("none")
            images.append(np.array(canvas.buffer_rgba())[..., :3])
        return images


def draw_samples(axes: Axes, states: NDArray[Any]) -> None:
    """The paths of the first bodies, seen from above."""
    for path in np.moveaxis(states[:, :_MOST_ORBITS, :2], 1, 0):
        axes.plot(*path.T, ".", markersize=2)
    axes.set(title=f"{len(states):,} times", xlabel="x", ylabel="y", aspect="equal")


def stability_map(axes: Axes, megno: NDArray[Any], a: NDArray[Any], e: NDArray[Any], body: int) -> None:
    axes.set_facecolor("0.8")
    image = axes.pcolormesh(a, e, megno, cmap="viridis", vmin=2, vmax=8, shading="nearest")
    axes.figure.colorbar(image, ax=axes, label="MEGNO", extend="both")
    title = f"Stability of body {body}" + "; grey systems have ended" * bool(np.isnan(megno).any())
    axes.set(title=title, xlabel="semi-major axis", ylabel="eccentricity")
