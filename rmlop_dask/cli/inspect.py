"""The commands that need no input cloud: info and demo."""

import json
from pathlib import Path

import click

from . import options as shared
from .text import describe


@click.command()
@click.argument("result", type=click.Path(path_type=Path))
@shared.as_json
def info(result: Path, as_json: bool) -> None:
    """Describe a stored RESULT."""
    from ..io.store import read_summary

    summary = read_summary(result)
    click.echo(json.dumps(summary, indent=1) if as_json else describe(summary))


@click.command()
def demo() -> None:
    """Repair a generated torus, and measure the result against the truth."""
    import numpy as np

    from ..api import repair

    rng = np.random.default_rng(0)
    ring, tube = rng.uniform(0, 2 * np.pi, (2, 30_000))
    clean = np.column_stack(
        [(1 + 0.4 * np.cos(tube)) * np.cos(ring), (1 + 0.4 * np.cos(tube)) * np.sin(ring), 0.4 * np.sin(tube)]
    )
    noisy = (clean + rng.normal(0, 0.01, clean.shape))[np.linalg.norm(clean - [1.4, 0, 0], axis=1) > 0.3]
    result = repair(noisy, n_points=8000)
    click.echo(describe(result.summary))
    for name, points in ("input", noisy), ("output", result.points), ("fill", result.points[result.hole >= 0]):
        distance = np.hypot(np.hypot(points[:, 0], points[:, 1]) - 1, points[:, 2]) - 0.4
        click.echo(f"RMS distance of the {name} from the true torus: {np.sqrt(np.mean(distance**2)):.5f}")
