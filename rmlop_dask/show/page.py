"""Pages that need no network: the rotating view, and the report that is built round it."""

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np

from rmlop_dask.engine.queries.probing import Keep
from rmlop_dask.io.scans.mesh_writers import Mesh
from rmlop_dask.params import Hole

from . import tables
from .packing import SHADES, pack, ramp
from .scene import Extras, Moves, Scene, Shown, make_scene, near
from .skin import Skin, make_skin

BINS = 32  # of a histogram of movement

_REPORT_POINTS = 100_000  # of the whole cloud: more give a finer section, and cost 40 bytes each
_CLOSE_POINTS = 50_000  # more points round the holes, for when the view goes to one
_MOST_HOLES = 2000  # rows of a table of holes: more make the page slow to open

_VIEWER = """<div id="controls">
<label>Show <select id="layer"></select></label>
<span id="key"></span>
<label><input id="numbers" type="checkbox" checked> holes</label>
<label><input id="cutting" type="checkbox"{cutting}> section</label>
<button id="home" type="button">Whole cloud</button>
<small>Drag to turn, shift-drag to move, click and scroll to zoom.</small>
</div>
<canvas id="view" tabindex="0" role="img" aria-label="The points. The arrow keys turn them."></canvas>
<div id="cut"><div>
<label>Thickness <input id="thickness" type="range" min="-3" max="3" step="0.1" value="0"></label>
<label><input id="stretch" type="checkbox" checked> stretch the height</label>
<small id="measures"></small></div>
<canvas id="section" role="img" aria-label="The section: the input in grey, the result in colour."></canvas></div>"""


@dataclass(frozen=True, repr=False)
class View:
    """A cloud that turns under the mouse when a notebook shows it. `html` is the whole page."""

    html: str

    def __repr__(self) -> str:
        return "<View: a notebook shows it, and its html is a page for a browser>"

    def _repr_html_(self) -> str:
        frame = 'title="Point cloud" sandbox="allow-scripts" style="width: 100%; height: 560px; border: 0"'
        return f'<iframe {frame} srcdoc="{escape(self.html)}"></iframe>'


def view(result: Shown, points: Any, options: Mapping[str, Any], faces: Any = None) -> View:
    """The rotating view alone. With the result's `faces`, it shows the mesh first."""
    scene = make_scene(result, points, extras=Extras(moves=True), **options)
    keep = None if (hole := options.get("hole")) is None else partial(near, [result.holes[hole]])
    return View(_page("Point cloud", _VIEWER.format(cutting=""), pack([scene], skin=_skin(result, faces, scene, keep))))


def _skin(result: Shown, faces: Any, scene: Scene, keep: Keep | None = None) -> Skin | None:
    if faces is None or not len(faces):
        return None
    spacing = result.summary["estimates"]["spacing"]
    return make_skin(Mesh(faces, result.points), result.per_row("hole"), spacing, scene.axes, keep)


def report(
    result: Shown, points: Any, reading: Mapping[str, Any], headline: str, source_name: str | None, faces: Any = None
) -> str:
    """The view, the changes, the holes, the estimates and the timings. The input `points` show what moved."""
    summary, extras = result.summary, Extras(moves=True, reading=reading)
    holes, gaps = summary["holes"][:_MOST_HOLES], summary["left_open"][:_MOST_HOLES]
    marked = list(map(Hole.from_json, [*holes, *gaps]))
    scenes = [whole := make_scene(result, points, marked, extras, max_points=_REPORT_POINTS)]
    if len(whole.after) < len(result):
        headline += f". The view shows {len(whole.after):,} of the points, drawn at random"
        if marked:
            extras = replace(extras, keep=partial(near, marked))
            scenes.append(make_scene(result, points, [], extras, axes=whole.axes, max_points=_CLOSE_POINTS))
    smoothed = summary.get("verb") == "smooth"
    job = {"smooth": "Smoothing", "fill": "Filling"}.get(summary.get("verb", ""), "Repair")
    title = f"{job} report" if source_name is None else f"{job} of {source_name}"
    outcome = {"What was done to the data": tables.changes_table(summary) + _histogram(whole.moves)}
    if not smoothed:
        outcome["Holes"] = tables.holes_table(summary["holes"], _MOST_HOLES, first_mark=0)
    if gaps:
        outcome["Gaps left open"] = tables.holes_table(summary["left_open"], _MOST_HOLES, first_mark=len(holes))
    figures = {
        "Points": tables.counts_table(summary),
        "Estimates": tables.estimates_table(summary),
        "Timings": tables.timings_table(summary),
    }
    body = f"<h1>{escape(title)}</h1><p>{escape(headline)}.</p>{_VIEWER.format(cutting=' checked')}{_sections(outcome)}"
    packed = pack(scenes, len(holes), _skin(result, faces, whole))
    return _page(title, f'{body}<div class="row">{_sections(figures)}</div>', packed)


def _histogram(moves: Moves | None) -> str:
    """Of the rows that moved, in the colours of the view. The last bar has all that moved further."""
    if moves is None or not len(moved := moves.kept[moves.kept > 0]):
        return ""
    counts, edges = np.histogram(np.minimum(moved, moves.most), BINS, (0, moves.most))
    bars = "".join(
        f'<i style="height: {100 * count / counts.max():.1f}%; background: rgb{tuple(colour)}"'
        f' title="{count:,} rows from {edge:.3g}"></i>'
        for count, edge, colour in zip(counts, edges, ramp()[:: SHADES // BINS], strict=False)
    )
    ticks = "".join(f"<span>{share * moves.most:.3g}{' or more' * (share == 1)}</span>" for share in (0, 0.5, 1))
    return (
        f'<figure><div id="histogram" role="img" aria-label="A histogram">{bars}</div><div id="ticks">{ticks}</div>'
        f"<figcaption>The distance moved, for the {len(moved):,} that moved of {len(moves.distance):,} input rows "
        "in the view.</figcaption></figure>"
    )


def _sections(bodies: Mapping[str, str]) -> str:
    return "".join(f"<section><h2>{name}</h2>{body}</section>" for name, body in bodies.items() if body)


def _page(title: str, body: str, packed: Mapping[str, Any]) -> str:
    """Its policy lets the browser run the one script, and fetch nothing."""
    script, style = (files(__package__).joinpath(name).read_text("utf-8") for name in ("viewer.js", "page.css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    data = json.dumps(packed).replace("<", "\\u003c")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{escape(title)}</title><style>{style}</style></head>
<body>{body}
<script id="scene" type="application/json">{data}</script>
<script>{script}</script></body></html>
"""
