"""Pages that need no network: the rotating view, and the report that is built round it."""

import base64
import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np

from . import tables
from .scene import INPUT, Marking, Scene

_RAMP = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")
_CHUNKS = ("#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#76b7b2", "#edc948", "#b07aa1", "#9c755f", "#bab0ac")
_MOST_MARKS = 200  # numbered holes in the view: more would hide the cloud
_MOST_HOLES = 2000  # rows of a table of holes: more make the page slow to open
_DIMENSIONS = ("#bab0ac", "#e15759", "#2f6f9f", "#59a14f")  # no manifold, curve, surface, and higher

_VIEWER = """<div id="controls">
<label>Show <select id="layer"></select></label>
<span><span id="low"></span> <span id="key"></span> <span id="high"></span></span>
<label><input id="numbers" type="checkbox" checked> holes</label>
<small>Drag to turn, shift-drag to move, click and scroll to zoom.</small>
</div>
<canvas id="view" tabindex="0" role="img" aria-label="The points. The arrow keys turn them."></canvas>"""


@dataclass(frozen=True, repr=False)
class View:
    """A cloud that turns under the mouse when a notebook shows it. `html` is the whole page."""

    html: str

    def __repr__(self) -> str:
        return "<View: a notebook shows it, and its html is a page for a browser>"

    def _repr_html_(self) -> str:
        frame = 'title="Point cloud" sandbox="allow-scripts" style="width: 100%; height: 520px; border: 0"'
        return f'<iframe {frame} srcdoc="{escape(self.html)}"></iframe>'


def view(scene: Scene) -> View:
    """The rotating view alone."""
    return View(_page("Point cloud", _VIEWER, scene))


def report(scene: Scene, summary: Mapping[str, Any], headline: str, source_name: str | None) -> str:
    """The view, the changes, the holes, the estimates and the timings."""
    smoothed = summary.get("verb") == "smooth"
    job = "Smoothing" if smoothed else "Repair"
    title = f"{job} report" if source_name is None else f"{job} of {source_name}"
    if len(scene.after) < summary["counts"]["output"]:
        headline += f". The view shows {len(scene.after):,} of the points, drawn at random"
    outcome = {"What was done to the data": tables.changes_table(summary)}
    if not smoothed:
        outcome["Holes"] = tables.holes_table(summary["holes"], _MOST_HOLES)
    if summary["left_open"]:
        outcome["Gaps left open as too large"] = tables.holes_table(summary["left_open"], _MOST_HOLES)
    figures = {
        "Points": tables.counts_table(summary),
        "Estimates": tables.estimates_table(summary),
        "Timings": tables.timings_table(summary),
    }
    body = f"<h1>{escape(title)}</h1><p>{escape(headline)}.</p>{_VIEWER}{_sections(outcome)}"
    return _page(title, f'{body}<div class="row">{_sections(figures)}</div>', scene)


def _sections(bodies: Mapping[str, str]) -> str:
    return "".join(f"<section><h2>{name}</h2>{body}</section>" for name, body in bodies.items() if body)


def _page(title: str, body: str, scene: Scene) -> str:
    """Its policy lets the browser run the one script, and fetch nothing."""
    script, style = (files(__package__).joinpath(name).read_text("utf-8") for name in ("viewer.js", "page.css"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    data = json.dumps(_pack(scene)).replace("<", "\\u003c")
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


def _pack(scene: Scene) -> dict[str, Any]:
    """The scene for `viewer.js`: coordinates as 16-bit integers in a ball, and a byte of colour for each layer."""
    every = np.concatenate([scene.before, scene.after])
    middle = (every.min(0) + every.max(0)) / 2
    scale = 32767 / (np.linalg.norm(every - middle, axis=1).max() or 1.0)

    def placed(points: np.ndarray) -> np.ndarray:
        return np.pad((points - middle) * scale, ((0, 0), (0, 3 - len(middle))))

    return {
        "labels": scene.labels,
        "angles": scene.angles if len(middle) == 3 else (90, -90),
        "clouds": [_base64(placed(points).round().astype("<i2")) for points in (scene.after, scene.before)],
        "layers": _layers(scene),
        "marks": [
            {"number": number, "center": placed(center[None])[0].tolist(), "radius": radius * scale}
            for number, center, radius in scene.marks[:_MOST_MARKS]
        ],
    }


def _layers(scene: Scene) -> list[dict[str, Any]]:
    def layer(name: str, shades: np.ndarray, palette: Any, ends: tuple[str, str], haze: float, cloud: int = 0) -> dict:
        packed = _base64(shades.astype(np.uint8))
        return {"name": name, "shades": packed, "palette": palette, "ends": ends, "haze": haze, "cloud": cloud}

    values, anchors = scene.values, np.array(_rgb(*_RAMP))
    ramp = np.transpose([np.interp(np.linspace(0, 4, 64), range(5), channel) for channel in anchors.T]).astype(int)
    marking, uncertainty = Marking.of(scene), values["uncertainty"]
    layers = [layer("result", marking.marked, _rgb(*marking.colours), marking.names, 0.8)]
    if len(scene.before):
        layers.append(layer("input", np.zeros(len(scene.before)), _rgb(INPUT), ("", ""), 0.8, cloud=1))
    most = float(np.nanmax(uncertainty, initial=0)) or 1.0
    shades = np.nan_to_num(63 * uncertainty / most, nan=63)  # what is unknown looks as the least sure does
    layers.append(layer("uncertainty", shades, ramp.tolist(), ("0", f"{most:.3g}"), 0.35))
    if "tau" in values:
        layers.append(layer("hole weight τ", 63 * values["tau"].clip(0, 1), ramp.tolist(), ("0", "1"), 0.35))
        layers.append(layer("chunks", values["chunk"] % len(_CHUNKS), _rgb(*_CHUNKS), ("", ""), 0.5))
    shades = np.minimum(values["dimension"], len(_DIMENSIONS) - 1)
    return [*layers, layer("dimension", shades, _rgb(*_DIMENSIONS), ("0: no manifold", "3 or more"), 0.5)]


def _rgb(*colours: str) -> list[list[int]]:
    return [list(bytes.fromhex(colour[1:])) for colour in colours]


def _base64(values: np.ndarray) -> str:
    return base64.b64encode(values.tobytes()).decode()
