"""Which options each verb takes, checked before the input is opened."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from rmlop_dask.errors import InputError
from rmlop_dask.params import Settings, seed_of

from .meshes import MeshSettings

_VERBS = ("repair", "denoise", "smooth", "fill")
_READING = ("columns", "classes", "attributes", "labels", "measurements", "key", "storage_options")
_SAMPLING = ("n_points", "repulsion_radius", "max_steps", "tolerance")
_REFUSED = {"smooth": (*_SAMPLING, "spacing", "fill", "max_hole_radius", "keep_open"), "fill": _SAMPLING}


def split_options(verb: str, rng: Any, options: Mapping[str, Any]) -> tuple[Settings, dict[str, Any]]:
    """The checked settings, and the options that say how to read the input."""
    if verb not in _VERBS:
        raise InputError(f"verb must be one of {', '.join(_VERBS)}, not {verb!r}")
    names = {field.name for field in fields(MeshSettings)} - {"seed"}
    if refused := _REFUSED.get(verb):
        if given := [name for name in refused if options.get(name) is not None]:
            raise InputError(f"{verb} keeps the input's own rows, so it takes no {given[0]}: use repair or denoise")
        names, options = names - set(refused), {name: options[name] for name in options.keys() - set(refused)}
    if unknown := options.keys() - names - set(_READING):
        raise InputError(f"{min(unknown)!r} is not an option; the options are {', '.join(sorted([*names, *_READING]))}")
    settings = MeshSettings(seed=seed_of(rng), **{name: options[name] for name in options.keys() & names})
    return settings, {name: options[name] for name in _READING if name in options}


def holes_for(verb: str, holes: Any) -> Any:
    """`holes` for repair and fill. Any other verb fills none, and refuses holes that were marked."""
    if verb in ("repair", "fill"):
        return holes
    if holes.lower() == "auto" if isinstance(holes, str) else isinstance(holes, list | tuple) and not holes:
        return []
    raise InputError(f"{verb} fills no holes: use repair")
