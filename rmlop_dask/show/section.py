"""A thin, upright slice through a cloud, with all the points in it."""

from functools import partial
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from rmlop_dask.errors import InputError

from .axes import Axes
from .scene import MAX_POINTS, Extras, Scene, Shown, make_scene

_OVERVIEW_POINTS = 5000  # enough to find the axes, and the ends of a section through the middle


class Cut(NamedTuple):
    """A slice from `start` to `end` on the first two axes, `width` thick, and of any extent on the third."""

    start: np.ndarray
    end: np.ndarray
    width: float

    @property
    def length(self) -> float:
        """From the start to the end."""
        return float(np.linalg.norm(self.end - self.start))

    def place(self, points: np.ndarray) -> np.ndarray:
        """Points on three axes as their distance along the cut, their height, and their distance across it."""
        along = (self.end - self.start) / self.length
        offsets = points[:, :2] - self.start
        return np.column_stack([offsets @ along, points[:, 2], offsets @ [-along[1], along[0]]])


def make_section(result: Shown, points: Any, line: Any, width: Any, **options: Any) -> tuple[Scene, Cut]:
    """The points in a slice. By default it runs along the first axis, through the middle of the cloud or the hole."""
    count = options.pop("max_points", MAX_POINTS)
    overview = make_scene(result, max_points=_OVERVIEW_POINTS, **options)
    if len(overview.labels) != 3:
        raise InputError("a section needs three axes, and these points are shown on two: use before_after")
    if line is None:
        middle = np.median(overview.after, axis=0) if options.get("hole") is None else overview.marks[0][1]
        line = [(end, middle[1]) for end in (overview.after[:, 0].min(), overview.after[:, 0].max())]
    try:
        ends = np.array(line, float)
    except (TypeError, ValueError):
        ends = np.empty(0)
    if ends.shape != (2, 2) or not np.isfinite(ends).all() or (ends[0] == ends[1]).all():
        raise InputError(f"line must be two different places on the first two axes, as ((x, y), (x, y)), not {line!r}")
    estimates = result.summary["estimates"]
    width = max(estimates["attraction_radius"], 2 * estimates.get("spacing", 0)) if width is None else width
    if not (isinstance(width, Real) and float(width) > 0):
        raise InputError(f"width must be a positive number, not {width!r}")
    cut = Cut(ends[0], ends[1], float(width))
    keep = partial(_inside, overview.axes, cut, None if options.get("hole") is None else overview.after[:, 2])
    scene = make_scene(result, points, extras=Extras(keep=keep), axes=overview.axes, max_points=count)
    if not len(scene.before) + len(scene.after):
        raise InputError("no point lies in the section: give another line, or a greater width")
    return scene, cut


def _inside(axes: Axes, cut: Cut, heights: np.ndarray | None, points: np.ndarray) -> np.ndarray:
    """A section through a hole leaves out the sheets far above and below its `heights`."""
    with np.errstate(invalid="ignore"):  # rows with an infinite coordinate
        along, height, across = cut.place(axes.place(points)).T
    inside = (np.abs(across) <= cut.width / 2) & (along >= 0) & (along <= cut.length)
    return inside if heights is None else inside & (np.abs(height - np.median(heights)) < cut.length / 2)
