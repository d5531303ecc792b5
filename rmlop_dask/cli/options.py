"""The options that commands share. Each has the name that it has in Python."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from rmlop_dask.errors import InputError

Command = Callable[..., Any]


def _together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def apply(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


def _choice(*names: str) -> click.Choice[str]:
    return click.Choice(names, case_sensitive=False)


def _storage_options(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
    """The error never quotes the text, which may hold secrets."""
    try:
        options = None if text is None else json.loads(text if "{" in text else Path(text).read_bytes())
        if isinstance(options, dict | None):
            return options
    except (OSError, ValueError):
        pass
    raise InputError("--storage-options takes a JSON object, or the path of a file that holds one")


storage = click.option(
    "--storage-options", metavar="FILE.json|JSON", callback=_storage_options, help="fsspec's options for every URL."
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
force = click.option("--force", is_flag=True, help="Replace an existing output.")
verb = click.option(
    "--verb", type=_choice("repair", "denoise", "smooth", "fill"), help="What is done to each file (repair)."
)

writing = _together(
    force,
    click.option("--report", metavar="FILE.html", help="Also write a page that shows the result."),
    click.option("--dry-run", is_flag=True, help="Print the chunks, memory, scratch space and time, and stop."),
)

marking = _together(
    click.option("--hole", multiple=True, metavar="X,Y,...:RADIUS", help="A ball round a hole, or @ROW:RADIUS."),
    click.option(
        "--holes", metavar="FILE|auto", help="Holes in JSON, or polygons in GeoJSON. By default they are found."
    ),
)

finding = _together(
    click.option("--fill", type=_choice("auto", "curved", "flat"), help="As the data support (auto), curved or flat."),
    click.option("--max-hole-radius", type=float, help="Of the gaps found, fill those up to this radius."),
    click.option("--keep-open", metavar="FILE.geojson", help="Polygons under which nothing is filled."),
)

spacing = click.option("--spacing", type=float, help="The distance between new points.")

sampling = _together(
    click.option("--n-points", type=int, help="Output points; by default as many as the input has."),
    spacing,
    click.option("--repulsion-radius", type=float, help="How far output points push each other."),
    click.option("--max-steps", type=int, help="The most steps."),
    click.option("--tolerance", type=float, help="Stop when the force is below this many spacings."),
)

meshing = _together(
    click.option("--mesh", is_flag=True, help="Also store triangles, in .ply, .obj, .stl or .zarr."),
    click.option("--normals", is_flag=True, help="Also store normals, oriented alike over each surface."),
)

fitting = _together(
    click.option("--seed", "rng", type=int, help="The random seed (0)."),
    click.option("--chunk-size", type=int, help="Output points in a chunk."),
    click.option("--neighbors", type=_choice("auto", "exact", "approximate"), help="How neighbours are found."),
    click.option("--dimension", type=int, help="One intrinsic dimension for the whole input."),
    click.option("--noise", type=float, help="The noise's standard deviation in one direction."),
    click.option("--keep-outliers", is_flag=True, help="Take no row for an outlier."),
    click.option("--attraction-radius", type=float, help="One support size for the input."),
    click.option("--sketch-size", type=int, help="The dimension in which distances are taken."),
    click.option("--rank", type=int, help="Principal directions that the output keeps."),
)

solving = _together(sampling, fitting)

reading = _together(
    click.option("--columns", metavar="A,B,...", help="The coordinates, by name or by position from 0."),
    click.option("--classes", metavar="N,...", help="Use only these LAS classes."),
    click.option("--labels", metavar="A,B,...", help="Attributes to copy, never blend."),
    click.option("--measurements", metavar="A,B,...", help="Attributes to interpolate."),
    click.option("--key", help="The array in a .zarr or .npz file, or the obsm key in a .h5ad."),
    storage,
)

running = _together(
    click.option("--workers", type=click.IntRange(1), help="Start a local cluster of this many processes."),
    click.option("--memory-limit", metavar="SIZE", help="Memory for each of those workers, such as 2GB."),
    click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask scheduler."),
    click.option("--scratch", metavar="PLACE", help="Where scratch data go; by default beside the output."),
)


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were typed; the library has the defaults of the others."""
    return {name: value for name, value in options.items() if value is not None}


def marked_holes(options: dict[str, Any]) -> Any:
    """Take `--hole` and `--holes` out of `options`, and return them as the library's `holes`."""
    from rmlop_dask.params import read_holes

    balls, listed = [_ball(text) for text in options.pop("hole")], options.pop("holes")
    if listed is None:
        return balls or "auto"
    if listed.lower() != "auto":
        return read_holes(listed) + balls
    return ["auto", *balls] if balls else "auto"


def _ball(text: str) -> dict[str, Any]:
    center, _, radius = text.strip().rpartition(":")
    try:
        if center.startswith("@"):
            return {"row": int(center[1:]), "radius": float(radius)}
        return {"center": [float(value) for value in center.strip("()[] ").split(",")], "radius": float(radius)}
    except ValueError:
        raise InputError(f"--hole takes X,Y,...:RADIUS or @ROW:RADIUS, not {text!r}") from None


@contextmanager
def cluster(options: dict[str, Any]) -> Iterator[None]:
    """Take the cluster's options out of `options`, and keep that cluster active meanwhile."""
    from rmlop_dask.engine.tasks.cluster import connect

    with connect(options.pop("workers"), options.pop("memory_limit"), options.pop("scheduler")):
        yield
