"""The commands that read a cloud: repair, denoise, smooth, fill and holes."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rmlop_dask.errors import InputError

from . import options as shared
from .paths import inputs_and_output
from .text import describe, hole_lines, table

if TYPE_CHECKING:
    from rmlop_dask.engine.planning import Plan

_MOST_NAMED = 4  # inputs in a report's title


@click.command()
@inputs_and_output(tiles=True)
@shared.marking
@shared.finding
@shared.solving
@shared.reading
@shared.running
@shared.meshing
@shared.writing
@shared.as_json
def repair(**options: Any) -> None:
    """Denoise INPUT, even it out, fill its holes, and write OUTPUT.

    Several inputs, or a glob, are tiles of one cloud. The output's extension gives its format.
    If a run is cut short, the same command resumes it.
    """
    _solve("repair", holes=shared.marked_holes(options), **options)


@click.command()
@inputs_and_output(tiles=True)
@shared.solving
@shared.reading
@shared.running
@shared.meshing
@shared.writing
@shared.as_json
def denoise(**options: Any) -> None:
    """Denoise INPUT and even it out, inventing nothing, and write OUTPUT."""
    _solve("denoise", **options)


@click.command()
@inputs_and_output(tiles=True)
@shared.fitting
@shared.reading
@shared.running
@shared.writing
@shared.as_json
def smooth(**options: Any) -> None:
    """Denoise INPUT row for row, and write OUTPUT.

    Every row is kept, in its order and with its other columns. Outliers are flagged, and not moved.
    """
    _solve("smooth", **options)


@click.command()
@inputs_and_output(tiles=True)
@shared.marking
@shared.finding
@shared.spacing
@shared.fitting
@shared.reading
@shared.running
@shared.writing
@shared.as_json
def fill(**options: Any) -> None:
    """Fill the holes of INPUT, and write OUTPUT.

    Every row is kept as it is, in its order. The new points follow, and the column `hole` marks them.
    """
    _solve("fill", holes=shared.marked_holes(options), **options)


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@shared.finding
@shared.solving
@shared.reading
@shared.running
@shared.as_json
def holes(inputs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """List the holes of INPUT. The JSON, edited or not, feeds `repair --holes`."""
    from rmlop_dask.api import find_holes

    with shared.cluster(options):
        gaps = find_holes(list(inputs), left_open=not as_json, **shared.given(options))
    entries = [hole.to_json() for hole in gaps]
    click.echo(json.dumps(entries, indent=1) if as_json else "\n".join(hole_lines(entries)) or "no holes")


def _solve(
    verb: str,
    /,
    *,
    inputs: tuple[str, ...],
    output: str | None,
    as_json: bool,
    report: str | None,
    dry_run: bool,
    **options: Any,
) -> None:
    from rmlop_dask import api

    if report is not None:
        _check_report(report, [*inputs, *filter(None, [output])], options["force"])
    if dry_run or options["memory_limit"]:  # workers with too little memory would not even start
        planned = _plan(list(inputs), verb, output, **options)
        if dry_run:
            click.echo(json.dumps(planned.to_json(), indent=1) if as_json else table(planned.lines()))
            return
    with shared.cluster(options):
        result = getattr(api, "fill_holes" if verb == "fill" else verb)(
            list(inputs), store=output, load=report is not None, **shared.given(options)
        )
        if report is not None:
            reading = {name: options[name] for name in ("columns", "classes", "key", "storage_options")}
            name = ", ".join(map(_short_name, inputs)) if len(inputs) <= _MOST_NAMED else f"{len(inputs):,} files"
            result.report(report, list(inputs), source_name=name, force=options["force"], **reading)
    click.echo(json.dumps(result.summary, indent=1) if as_json else describe(result.summary))


def _plan(inputs: list[str], verb: str, output: str | None, /, scheduler: str | None, **options: Any) -> "Plan":
    """The plan for a running cluster, or for a local one, which need not be started for that."""
    from rmlop_dask.api import plan
    from rmlop_dask.engine.tasks.cluster import check_cluster, connect

    check_cluster(options["workers"], options["memory_limit"], scheduler)
    with connect(None, None, scheduler):
        return plan(inputs, store=output, verb=verb, **shared.given(options))


def _check_report(report: str, others: list[str], force: bool) -> None:
    from rmlop_dask.io.outputs.places import check_output

    if "://" in report or not report.lower().endswith((".html", ".htm")):
        raise InputError(f"--report takes a local file whose name ends in .html, not {_short_name(report)!r}")
    check_output(Path(report), others, force, lambda _: False)


def _short_name(path: str) -> str:
    """A file's own name, without its folders or the secrets of a URL."""
    from rmlop_dask.io.common.files import File

    return Path(str(File(path))).name
