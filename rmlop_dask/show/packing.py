"""Scenes as the data that `viewer.js` draws."""

import base64
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .scene import DATA, FILL, INPUT, OUTLIER, Marking, Scene
from .skin import Skin

RAMP = ("#440154", "#3b528b", "#21918c", "#5ec962", "#fde725")
SHADES = 64

_CHUNKS = ("#4e79a7", "#f28e2b", "#59a14f", "#e15759", "#76b7b2", "#edc948", "#b07aa1", "#9c755f", "#bab0ac")
_QUIET, _SKIN = "#bab0ac", "#8fbbdb"
_DIMENSIONS = {"no manifold": _QUIET, "curve": "#e15759", "surface": DATA, "higher": "#59a14f"}
_FRAMED = 0.999  # the share of the points that the view first fits, so that a far stray does not shrink the rest
_AFTER, _BEFORE = 0, 1


class _Layer(NamedTuple):
    """One colouring of a cloud. `key` names each colour of the palette, or the two ends of a ramp."""

    name: str
    cloud: int
    shades: np.ndarray
    palette: list[list[int]]
    key: Sequence[str]
    haze: float  # how far the farthest point fades to white
    bold: int = -1  # the shade that is drawn larger, since few points have it


def ramp() -> list[list[int]]:
    """The colours of a scale, from its start to its end."""
    places = np.linspace(0, len(RAMP) - 1, SHADES)
    channels = [np.interp(places, range(len(RAMP)), channel) for channel in np.transpose(_rgb(*RAMP))]
    return np.transpose(channels).astype(int).tolist()


def pack(scenes: Sequence[Scene], holes: int | None = None, skin: Skin | None = None) -> dict[str, Any]:
    """Coordinates as float32 in a unit ball, and a byte of colour for each layer.

    Any scene after the first holds more points round the holes. Marks from the number `holes` on are open gaps.
    A `skin` is the first layer: it brings its own triangles, and has a shade for each.
    """
    whole = scenes[0]
    every = np.concatenate([whole.before, whole.after])
    middle = np.quantile(every, [1 - _FRAMED, _FRAMED], axis=0).mean(0)
    unit = float(np.quantile(np.linalg.norm(every - middle, axis=1), _FRAMED)) or 1.0

    def placed(points: np.ndarray) -> np.ndarray:
        return np.pad((points - middle) / unit, ((0, 0), (0, 3 - len(middle))))

    def mark(number: int, center: np.ndarray, radius: float) -> dict[str, Any]:
        name = str(number) if holes is None or number < holes else f"gap {number - holes}"
        return {"name": name, "center": placed(center[None])[0].tolist(), "radius": radius / unit}

    meshes = []
    if skin is not None:
        name = "mesh, coarsened" if skin.coarsened else "mesh"
        arrays = {"shades": skin.fill.astype(np.uint8), "faces": skin.faces.astype("<u4")}
        arrays["points"] = placed(skin.points).astype("<f4")
        layer = _Layer(name, _AFTER, skin.fill, _rgb(_SKIN, FILL), ("from data", "fill"), 0)
        packed = {key: _base64(values) for key, values in arrays.items()}
        meshes.append(layer._asdict() | packed | {"side": skin.side / unit})

    clouds = np.concatenate([scene.after for scene in scenes]), np.concatenate([scene.before for scene in scenes])
    layers = [
        parts[0]._asdict() | {"shades": _base64(np.concatenate([part.shades for part in parts]).astype(np.uint8))}
        for parts in zip(*(_layers(scene, whole) for scene in scenes), strict=True)
    ]
    return {
        "labels": whole.labels,
        "angles": whole.axes.angles if len(middle) == 3 else (90, -90),
        "unit": unit,
        "middle": middle.tolist(),
        "clouds": [_base64(placed(points).astype("<f4")) for points in clouds],
        "overview": [len(whole.after), len(whole.before)],
        "layers": meshes + layers,
        "marks": [mark(*entry) for entry in whole.marks],
    }


def _layers(scene: Scene, whole: Scene) -> list[_Layer]:
    """The scene's layers, on the scales of the `whole`."""

    def scale(name: str, cloud: int, values: np.ndarray, most: float) -> _Layer:
        shades = np.nan_to_num(values / most, nan=1).clip(0, 1)  # what is unknown looks as the least sure does
        return _Layer(name, cloud, (SHADES - 1) * shades, ramp(), ("0", f"{most:.3g}"), 0.25)

    values, marking = scene.values, Marking.of(scene, whole)
    layers = [_Layer("result", _AFTER, marking.marked, _rgb(*marking.colours), marking.names, 0.7)]
    if len(whole.before):
        layers.append(_Layer("input", _BEFORE, np.zeros(len(scene.before)), _rgb(INPUT), (), 0.7))
    if scene.moves and whole.moves:
        distance, lost, name = scene.moves
        layers.append(scale("distance moved", _BEFORE, distance, whole.moves.most))
        layers.append(_Layer(name, _BEFORE, lost, _rgb(_QUIET, OUTLIER), ("kept", name), 0.4, bold=1))
    shades = np.minimum(values["dimension"], len(_DIMENSIONS) - 1)
    layers.append(_Layer("dimension", _AFTER, shades, _rgb(*_DIMENSIONS.values()), list(_DIMENSIONS), 0.4))
    most = float(np.nanmax(whole.values["uncertainty"], initial=0)) or 1.0
    layers.append(scale("uncertainty", _AFTER, values["uncertainty"], most))
    if "tau" in values:
        layers.append(scale("hole weight τ", _AFTER, values["tau"], 1))
        layers.append(_Layer("chunks", _AFTER, values["chunk"] % len(_CHUNKS), _rgb(*_CHUNKS), (), 0.5))
    return layers


def _rgb(*colours: str) -> list[list[int]]:
    return [list(bytes.fromhex(colour[1:])) for colour in colours]


def _base64(values: np.ndarray) -> str:
    return base64.b64encode(values.tobytes()).decode()
