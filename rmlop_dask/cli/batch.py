"""The command that repairs many files, each as a cloud of its own: batch."""

import json
import sys
from typing import Any

import click

from . import options as shared
from .text import describe_batch, describe_failure


@click.command()
@click.argument("inputs", metavar="[INPUT]...", nargs=-1)
@click.option("--out-dir", required=True, metavar="DIR", help="Where the outputs and report.jsonl go.")
@click.option("--manifest", metavar="FILE.json|FILE.jsonl", help="Inputs, each with its own holes and settings.")
@click.option("--format", metavar="EXTENSION", help="The outputs' format; by default that of each input.")
@shared.verb
@shared.marking
@shared.finding
@shared.solving
@shared.reading
@shared.running
@shared.meshing
@click.option("--force", is_flag=True, help="Also replace outputs that the batch did not write.")
@shared.as_json
def batch(inputs: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Repair, denoise or smooth each INPUT, or each file that a glob matches, into a file with the same stem.

    A bad file fails alone, and the exit status is then 1. The same command again does only what is not done.
    """
    from rmlop_dask.batch.run import repair_many

    holes = shared.marked_holes(options)
    with shared.cluster(options):
        outcomes = [outcome.to_json() for outcome in repair_many(inputs, holes=holes, **shared.given(options))]
    failed = [outcome for outcome in outcomes if outcome["status"] == "failed"]
    for outcome in failed:
        click.echo(describe_failure(outcome), err=True)
    click.echo("\n".join(map(json.dumps, outcomes)) if as_json else describe_batch(outcomes, options["verb"]))
    sys.exit(1 if failed else 0)
