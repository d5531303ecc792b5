"""Matplotlib pictures of a repair. Each takes and returns `ax`, an ordinary two-dimensional one.

Those that show points share these options:

    axes: What to show them on: "principal", or two or three columns (by name or position) or vectors of R^n.
        By default, the coordinates if there are up to three, and otherwise the principal axes.
    hole: Show only the surroundings of the hole with this number, by default in its own local axes.
    angles: The elevation and azimuth, in degrees, from which three axes are seen.
    max_points: Larger clouds are subsampled at random to this many points.
"""

from typing import Any

import numpy as np
from scipy.spatial import KDTree

from .errors import InputError
from .io.common.files import require
from .io.inputs.sources import open_source
from .params import parse_holes
from .results.result import Result
from .show.page import BINS
from .show.scene import DATA, FILL, INPUT, OUTLIER, Extras, Marking, Moves, Scene, make_scene
from .show.section import make_section

Angles = tuple[float, float] | None

_HAZE = 0.72  # how far the colour of the farthest point fades to white
_MOST_MARKS = 60  # numbered holes: more would hide the cloud
_HALO_NEIGHBORS = 24  # looked at to tell whether a point borders another chunk: more are surer, and slower
_INK, _DOT_AREAS = 60_000, (1.5, 30)  # the area of all dots, and the range of each, in pt²: more closes a surface


def before_after(result: Result, points: Any, ax: Any = None, *, angles: Angles = None, **options: Any) -> Any:
    """The input `points` beside the result, whose fill or outliers are coloured. `ax` is a pair."""
    scene = make_scene(result, points, **options)
    if ax is None:
        ax = _pyplot().subplots(1, 2, figsize=(11, 4.8), layout="constrained")[1]
    elif np.shape(ax) != (2,):
        raise InputError("ax must be a pair of axes, such as plt.subplots(1, 2)[1]")
    hole, counts = options.get("hole"), result.summary["counts"]
    before, after = (f"{counts[name]:,} points" if hole is None else f"hole {hole}" for name in ("input", "output"))
    _Canvas(ax[0], scene, angles, f"Before: {before}").dots(scene.before, INPUT)
    _Canvas(ax[1], scene, angles, f"After: {after}").repaired()
    return ax


def repaired(result: Result, ax: Any = None, *, angles: Angles = None, **options: Any) -> Any:
    """The result, with its fill or its outliers coloured."""
    title = {"smooth": "Smoothed", "fill": "Filled"}.get(result.summary.get("verb", ""), "Repaired")
    return _Canvas(ax, make_scene(result, **options), angles, title).repaired()


def deviation(result: Result, points: Any, ax: Any = None, *, angles: Angles = None, **options: Any) -> Any:
    """The input `points`, coloured by how far each moved, with a cross on each outlier or dropped row.

    For a new sample, that is a row's distance from the repaired manifold.
    """
    scene, moves = _with_moves(result, points, options)
    canvas = _Canvas(ax, scene, angles, "Distance moved")
    canvas.scale(moves.kept, "distance moved", moves.most, scene.before[~moves.lost])
    return canvas.crosses(scene.before[moves.lost], moves.lost_name)


def movement(result: Result, points: Any, ax: Any = None, **options: Any) -> Any:
    """A histogram of the distances that `deviation` shows, for the rows that moved."""
    moves, ax = _with_moves(result, points, options)[1], _or_new(ax)
    moved = moves.kept[moves.kept > 0]
    ax.hist(np.minimum(moved, moves.most), BINS, range=(0, moves.most), color=DATA)
    title = f"Moved: {len(moved):,} of {len(moves.distance):,} rows drawn"
    ax.set(xlabel="distance moved; the last bar has all that moved further", ylabel="rows", title=title)
    return ax


def section(
    result: Result, points: Any, ax: Any = None, *, line: Any = None, width: float | None = None, **options: Any
) -> Any:
    """A thin, upright slice with all the points in it: the input `points` in grey, and the result over them.

    Args:
        line: Its two ends on the first two axes. By default it follows the first, through the middle or the `hole`.
        width: Its thickness; by default the support size.
    """
    (scene, cut), ax = make_section(result, points, line, width, **options), _or_new(ax)
    marking, after, style = Marking.of(scene), cut.place(scene.after), {"linewidths": 0, "rasterized": True}
    ax.scatter(*cut.place(scene.before).T[:2], s=14, color=INPUT, alpha=0.45, label="input", **style)
    for rows, name, colour in zip((~marking.marked, marking.marked), marking.names, marking.colours, strict=True):
        if rows.any():
            ax.scatter(*after[rows].T[:2], s=5, color=colour, label=f"result: {name}", **style)
    start, end = (", ".join(f"{value:.8g}" if abs(value) > 1e3 else f"{value:.3g}" for value in at) for at in cut[:2])
    ax.set(title=f"Section, {cut.width:.3g} thick", xlabel=f"along the line from ({start}) to ({end})")
    ax.set_ylabel(scene.labels[2], parse_math=False)
    ax.legend(fontsize="small", markerscale=2)
    return ax


def tau(result: Result, ax: Any = None, *, angles: Angles = None, **options: Any) -> Any:
    """The hole weight τ of each point."""
    result.require_sample("plot.tau")
    canvas = _Canvas(ax, make_scene(result, **options), angles, "Hole weight")
    return canvas.scale(canvas.scene.values["tau"], "τ", 1.0)


def uncertainty(result: Result, ax: Any = None, *, angles: Angles = None, **options: Any) -> Any:
    """Each point's estimated distance from the true manifold; grey where there is no estimate."""
    canvas = _Canvas(ax, make_scene(result, **options), angles, "Uncertainty")
    values = canvas.scene.values["uncertainty"]
    return canvas.scale(values, "estimated distance from the truth", float(np.nanmax(values, initial=0)) or 1.0)


def holes(cloud: Any, holes: Any = None, ax: Any = None, *, angles: Angles = None, **options: Any) -> Any:
    """Numbered holes on a `cloud`: a result and its own, or input points and a list such as `find_holes` gives."""
    result = cloud if isinstance(cloud, Result) else None
    if holes is None and result is None:
        raise InputError("holes must be given with input points: find_holes(points) lists them")
    columns = len((open_source(cloud) if result is None else result).schema.columns)
    marked = None if holes is None else parse_holes(holes, columns, "auto")
    scene = make_scene(result, cloud if result is None else None, marked, **options)
    canvas = _Canvas(ax, scene, angles, "Holes")
    if result is None:
        canvas.dots(scene.before, INPUT)
    else:
        canvas.repaired()
    return canvas.marks()


def chunks(result: Result, ax: Any = None, *, angles: Angles = None, **options: Any) -> Any:
    """A colour for each chunk, darker in the halos: where points push those of another chunk, which reads them."""
    result.require_sample("plot.chunks")
    scene = make_scene(result, **options)
    places = (scene.full - np.asarray(result.model["center"])) @ _sketch_axes(result).T
    chunk, reach = scene.values["chunk"], result.estimates["repulsion_radius"]
    near = KDTree(places).query(places, _HALO_NEIGHBORS, distance_upper_bound=reach)[1]
    halo = ((np.append(chunk, 0)[near] != chunk[:, None]) & (near < len(chunk))).any(1)
    colours = _pyplot().get_cmap("Set3")(chunk % 12)[:, :3] * np.where(halo, 0.5, 0.92)[:, None]
    canvas = _Canvas(ax, scene, angles, f"Chunks: {result.estimates['chunks']:,}; halos are dark")
    return canvas.dots(scene.after, colours, haze=0.3)


def convergence(result: Result, ax: Any = None) -> Any:
    """The force and the movement at each step, and the tolerance at which the steps end."""
    result.require_sample("plot.convergence")
    ax, history = _or_new(ax), result.history
    ax.semilogy([step.number for step in history], [step.force for step in history], ".-", color=DATA, label="force")
    moved = history[1:]
    ax.semilogy([step.number for step in moved], [step.movement for step in moved], ".-", color=FILL, label="movement")
    if tolerance := result.summary["settings"]["tolerance"]:
        ax.axhline(tolerance, color=INPUT, linestyle=":", label="tolerance")
    ax.set(xlabel="step", ylabel="RMS, in spacings", title=f"Steps: {result.summary['status']}")
    ax.xaxis.get_major_locator().set_params(integer=True)
    ax.legend()
    return ax


def _with_moves(result: Result, points: Any, options: dict[str, Any]) -> tuple[Scene, Moves]:
    scene = make_scene(result, points, extras=Extras(moves=True), **options)
    if scene.moves is None:
        raise InputError("points must be the result's input, to show how far its rows moved")
    return scene, scene.moves


def _pyplot() -> Any:
    return require("matplotlib.pyplot", "Plotting")


def _or_new(ax: Any) -> Any:
    return _pyplot().subplots(figsize=(6.8, 5), layout="constrained")[1] if ax is None else ax


def _sketch_axes(result: Result) -> np.ndarray:
    basis = np.asarray(result.model["basis"])
    return basis if len(basis) else np.eye(basis.shape[1])


class _Canvas:
    """An `ax` that shows a scene. Three axes are drawn in parallel projection, with the far side paler."""

    def __init__(self, ax: Any, scene: Scene, angles: Angles, title: str) -> None:
        self.ax, self.scene = _or_new(ax), scene
        self._camera = np.eye(3)[:, :2]
        if len(scene.labels) == 3:
            up, turn = np.radians(angles or scene.axes.angles)
            toward = np.array([np.cos(up) * np.cos(turn), np.cos(up) * np.sin(turn), np.sin(up)])
            right = np.array([-np.sin(turn), np.cos(turn), 0])
            self._camera = np.array([right, np.cross(toward, right), toward])
        seen = np.concatenate([scene.before, scene.after]) @ self._camera.T
        self._low, self._high = seen.min(0), seen.max(0)
        margin = 0.04 * (self._high - self._low)[:2].max() or 1.0
        xlim, ylim = zip(self._low[:2] - margin, self._high[:2] + margin, strict=True)
        self.ax.set(xlim=xlim, ylim=ylim, aspect="equal", title=title)
        if len(scene.labels) == 3:
            self._tripod()
        else:
            self.ax.set_xlabel(scene.labels[0], parse_math=False)
            self.ax.set_ylabel(scene.labels[1], parse_math=False)

    def dots(self, points: np.ndarray, colours: Any, haze: Any = _HAZE) -> Any:
        from matplotlib.colors import to_rgba_array

        seen = points @ self._camera.T
        far = (self._high[2] - seen[:, 2:]) / ((self._high[2] - self._low[2]) or 1.0)
        faded = to_rgba_array(colours)[:, :3] * (1 - haze * far) + haze * far
        order, size = np.argsort(seen[:, 2]), np.clip(_INK / max(len(points), 1), *_DOT_AREAS)
        self.ax.scatter(*seen[order, :2].T, s=size, c=faded[order].clip(0, 1), linewidths=0, rasterized=True)
        return self.ax

    def repaired(self) -> Any:
        from matplotlib.colors import to_rgba_array

        marking = Marking.of(self.scene)
        colours = to_rgba_array(list(marking.colours))[marking.marked.astype(int)]
        self.dots(self.scene.after, colours, np.where(marking.marked, 0.3, _HAZE)[:, None])
        if marking.marked.any():
            keys = [_pyplot().Line2D([], [], color=colour, marker="o", linestyle="") for colour in marking.colours]
            self.ax.legend(keys, marking.names, loc="upper right", fontsize="small", handletextpad=0)
        return self.ax

    def scale(self, values: np.ndarray, label: str, most: float, points: np.ndarray | None = None) -> Any:
        colours = _pyplot().get_cmap("viridis").with_extremes(bad=INPUT)
        scale = _pyplot().cm.ScalarMappable(_pyplot().Normalize(0, most), colours)
        self.ax.figure.colorbar(scale, ax=self.ax, label=label, shrink=0.7)
        return self.dots(self.scene.after if points is None else points, scale.to_rgba(values), haze=0.25)

    def crosses(self, points: np.ndarray, label: str) -> Any:
        if len(points):
            self.ax.scatter(
                *(self._camera @ points.T)[:2], s=12, color=OUTLIER, marker="x", linewidths=0.8, label=label
            )
            self.ax.legend(loc="upper right", fontsize="small", handletextpad=0)
        return self.ax

    def marks(self) -> Any:
        box = {"boxstyle": "round,pad=0.2", "facecolor": "white", "edgecolor": "none", "alpha": 0.85}
        for number, center, radius in self.scene.marks[:_MOST_MARKS]:
            x, y, _ = self._camera @ center
            self.ax.add_patch(_pyplot().Circle((x, y), radius, fill=False, color="black", linewidth=1, clip_on=False))
            self.ax.text(x, y + radius, str(number), ha="center", va="center", weight="bold", bbox=box)
        return self.ax

    def _tripod(self) -> None:
        """In place of a frame, the directions of the three axes."""
        self.ax.set_axis_off()
        common = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "center", "va": "center"}
        for label, direction in zip(self.scene.labels, self._camera[:2].T, strict=True):
            line = {"arrowstyle": "-", "color": INPUT, "shrinkA": 0, "shrinkB": 0, "linewidth": 0.7}
            style = {"color": INPUT, "fontsize": 8, "parse_math": False, "arrowprops": line}
            self.ax.annotate(label, (0.03, 0.05), 32 * direction, **common, **style)
