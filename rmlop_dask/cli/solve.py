"""The commands that read a cloud: repair, denoise and holes."""

import json
from typing import Any

import click

from . import options as shared
from .text import describe, hole_lines


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.argument("output")
@shared.marking
@shared.finding
@shared.solving
@shared.reading
@shared.running
@shared.force
@shared.as_json
def repair(**options: Any) -> None:
    """Denoise INPUT, even it out, fill its holes, and write OUTPUT.

    Several inputs, or a glob, are tiles of one cloud. The output's extension gives its format.
    """
    _solve(shared.marked_holes(options), **options)


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@click.argument("output")
@shared.solving
@shared.reading
@shared.running
@shared.force
@shared.as_json
def denoise(**options: Any) -> None:
    """Denoise INPUT and even it out, inventing nothing, and write OUTPUT."""
    _solve([], **options)


@click.command()
@click.argument("inputs", metavar="INPUT...", nargs=-1, required=True)
@shared.finding
@shared.solving
@shared.reading
@shared.running
@shared.as_json
def holes(inputs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """List the holes of INPUT. The JSON, edited or not, feeds `repair --holes`."""
    from ..api import find_holes

    with shared.cluster(options):
        gaps = find_holes(list(inputs), left_open=not as_json, **shared.given(options))
    entries = [hole.to_json() for hole in gaps]
    click.echo(json.dumps(entries, indent=1) if as_json else "\n".join(hole_lines(entries)) or "no holes")


def _solve(marked: Any, /, inputs: tuple[str, ...], output: str, as_json: bool, **options: Any) -> None:
    from ..api import repair

    with shared.cluster(options):
        summary = repair(list(inputs), marked, store=output, load=False, **shared.given(options)).summary
    click.echo(json.dumps(summary, indent=1) if as_json else describe(summary))
