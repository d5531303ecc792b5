"""Carry attributes from input rows to new points."""

import numpy as np


def blend(values: np.ndarray, kind: str, neighbors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """An attribute at each output, from its `neighbors` (outputs, k), which are rows of `values`.

    `weights` are non-negative and in no order. A "label" is that of the heaviest neighbour. A "measurement" is the
    weighted mean of the neighbours that have one, within their range. A "direction" is a unit vector, on the side of
    the heaviest neighbour. The result has the type of `values`.
    """
    if kind == "label":
        return values[_heaviest(neighbors, weights)]
    if kind == "direction":
        return _blend_directions(values, neighbors, weights)
    if values.ndim == 1:
        return _interpolate(values[neighbors], weights)
    return np.stack([_interpolate(column[neighbors], weights) for column in values.T], axis=1)


def _heaviest(items: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return items[np.arange(len(items)), weights.argmax(axis=1)]


def _interpolate(near: np.ndarray, weights: np.ndarray) -> np.ndarray:
    known = np.where(np.isfinite(near), weights, 0.0)
    total = known.sum(axis=1, keepdims=True)
    known /= np.where(total > 0, total, 1)
    base = _heaviest(near, np.where(total > 0, known, weights))
    near = np.where(known > 0, near, base[:, None])
    if near.dtype.kind == "f":
        mean = (known * np.where(known > 0, near, 0)).sum(axis=1)
        return np.where(total[:, 0] > 0, np.clip(mean, near.min(axis=1), near.max(axis=1)), base).astype(near.dtype)

    # Whole numbers and times are blended as offsets from the least, since float64 does not hold all 64 bits.
    whole = near.astype(np.uint64 if near.dtype.kind == "u" else np.int64)
    least = whole.min(axis=1).astype(np.uint64)
    offsets = whole.astype(np.uint64) - least[:, None]
    mean = np.minimum(np.rint((known * offsets).sum(axis=1)), np.nextafter(2.0**64, 0)).astype(np.uint64)
    return (least + np.minimum(mean, offsets.max(axis=1))).astype(whole.dtype).astype(near.dtype)


def _blend_directions(values: np.ndarray, neighbors: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Opposed neighbours, as on a thin wall or among unoriented normals, are turned round so as not to cancel."""
    near = values[neighbors].astype(np.float64)
    lengths = np.linalg.norm(near, axis=2)
    usable = np.isfinite(lengths) & (lengths > 0)
    near = np.divide(near, lengths[..., None], out=np.zeros_like(near), where=usable[..., None])
    known = np.where(usable, weights, 0.0)
    opposed = np.einsum("okc,oc->ok", near, _heaviest(near, known)) < 0
    mean = np.einsum("ok,okc->oc", np.where(opposed, -known, known), near)
    length = np.linalg.norm(mean, axis=1, keepdims=True)
    nearest = values[_heaviest(neighbors, weights)].astype(np.float64)
    return np.divide(mean, length, out=nearest, where=length > 0).astype(values.dtype)
