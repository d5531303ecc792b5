"""The commands that need no input cloud: info and demo."""

import json
from typing import Any

import click

from . import options as shared
from .text import describe, describe_unfinished


@click.command()
@click.argument("result")
@shared.storage
@shared.as_json
def info(result: str, storage_options: Any, as_json: bool) -> None:
    """Describe a stored RESULT, or say how far an unfinished run to it has come."""
    from rmlop_dask.io.common.folders import Folder
    from rmlop_dask.io.outputs.store import read_summary, stored_summary
    from rmlop_dask.io.outputs.tile_folder import WORK
    from rmlop_dask.io.scratch.work import Work

    root = Folder.at(result.rstrip("/").removesuffix(".partial"), storage_options)
    state = Work(root).progress() or Work(root / WORK).progress()
    if state and stored_summary(root) is None:
        click.echo(json.dumps(state, indent=1) if as_json else describe_unfinished(state))
        return
    summary = read_summary(root) | ({"unfinished": state} if state else {})
    click.echo(json.dumps(summary, indent=1) if as_json else describe(summary))
    if state and not as_json:
        click.echo(describe_unfinished(state))


@click.command()
def demo() -> None:
    """Repair a generated torus, and measure the result against the truth."""
    import numpy as np

    from rmlop_dask.api import repair
    from rmlop_dask.datasets import torus

    cloud = torus(30_000)
    result = repair(cloud.points, n_points=8000)
    click.echo(describe(result.summary))
    for name, points in ("input", cloud.points), ("output", result.points), ("fill", result.points[result.hole >= 0]):
        error = f"{np.sqrt(np.mean(cloud.shape.distance(points) ** 2)):.5f}" if len(points) else "it has no points"
        click.echo(f"RMS distance of the {name} from the true torus: {error}")
