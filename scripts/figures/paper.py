"""Rerun the paper's experiments, and print the tables of docs/paper.md.

SECTIONS are any of: small (the paper's sizes), large (100,000 points), orders (of convergence). By default all run.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

from rmlop_dask import datasets, denoise, metrics, repair
from rmlop_dask.datasets.shapes import Ball
from scripts.figures.paper_pictures import draw
from scripts.figures.paper_reference import as_printed
from scripts.tables import Row, print_table

LENGTHS = ("error", "gap", "fill_error", "fill_gap")


class Experiment(NamedTuple):
    """A cloud with holes, its truth (a shape or a dense sample), and the paper's numbers of outputs and of steps."""

    name: str
    points: np.ndarray
    holes: list[Ball]
    truth: Any
    dimension: int
    n_points: int
    steps: int | None  # None where the dense formulas would not fit in memory

    @classmethod
    def of(cls, name: str, cloud: datasets.Cloud, n_points: int, steps: int | None = None) -> "Experiment":
        return cls(name, cloud.points, cloud.holes, cloud.shape, cloud.shape.dimension, n_points, steps)


def small(meshes: Sequence[Path]) -> Iterator[Experiment]:
    """Section 6. A sphere and a torus stand in for the scanned models, unless meshes are given."""
    yield Experiment.of("sphere", datasets.sphere(950, 0.02, [((0.6, 0, 0.8), 0.45)]), 350, 30)
    yield Experiment.of("torus", datasets.torus(950, 0.02, [((1.4, 0, 0), 0.45), ((-1, 0, 0.4), 0.4)]), 350, 30)
    yield Experiment.of("cylinder", datasets.cylinder(), 230, 70)
    yield Experiment.of("6-D cylinder", datasets.cylinder_6d(), 460, 100)
    yield Experiment.of("cone", datasets.cone(), 140, 200)
    for path in meshes:
        yield from on_mesh(path)


def large(rows: int) -> Iterator[Experiment]:
    """The two shapes whose holes are barely a spacing wide in the paper, with its share of outputs."""
    yield Experiment.of(f"6-D cylinder, {rows:,}", datasets.cylinder_6d(rows), rows * 460 // 1180)
    yield Experiment.of(f"cone, {rows:,}", datasets.cone(rows), rows * 140 // 850)


def on_mesh(path: Path) -> Iterator[Experiment]:
    """1,000 samples of a mesh, less the 5% nearest to one place, and then to two places far apart."""
    import trimesh

    truth = np.asarray(trimesh.sample.sample_surface(trimesh.load_mesh(path), 200_000, seed=0)[0])
    points, holes = truth[-1000:], list[Ball]()
    for name, center in ("one hole", truth[0]), ("two holes", truth[((truth[:9] - truth[0]) ** 2).sum(1).argmax()]):
        distances = np.linalg.norm(points - center, axis=1)
        radius = float(np.sort(distances)[50])
        points, holes = points[distances >= radius], [*holes, (center, radius)]
        yield Experiment(f"{path.stem}, {name}", points, holes, truth, 2, 350, 30)


def outputs(case: Experiment) -> dict[str, np.ndarray]:
    """The input, and what each method makes of it."""
    clouds = {"input": case.points}
    if case.steps:
        with np.errstate(all="ignore"):
            for name, holes in ("MLOP as printed", []), ("R-MLOP as printed", case.holes):
                clouds[name] = as_printed(case.points, holes, case.n_points, case.steps)
    clouds["MLOP"] = denoise(case.points, case.n_points).points
    clouds["R-MLOP"] = repair(case.points, case.holes, case.n_points).points
    return clouds


def scores(case: Experiment, points: np.ndarray) -> Row:
    """Lengths in output spacings, for the input too; and how much of the most open hole's radius is empty."""
    figures: dict[str, Any] = dict.fromkeys([*LENGTHS, "uneven", "empty"])
    if np.isfinite(points).all():
        figures |= metrics.score(points, case.truth, holes=case.holes, dimension=case.dimension)
        unit = (case.n_points / len(points)) ** (1 / case.dimension)
        figures |= {name: figures[name] * unit for name in LENGTHS if figures[name] is not None}
        figures["empty"] = max(np.linalg.norm(points - at, axis=1).min() / radius for at, radius in case.holes)
    return figures


def compare(title: str, cases: Sequence[Experiment], picture: Path | None) -> None:
    """Print one table, and draw its clouds."""
    runs = [(case, outputs(case)) for case in cases]
    rows = (
        {"Cloud": case.name if method == "input" else "", "Method": method, **scores(case, points)}
        for case, clouds in runs
        for method, points in clouds.items()
    )
    print_table(title, rows)
    if picture:
        draw({case.name: (clouds, case.holes, case.truth) for case, clouds in runs}, picture)


def orders() -> Iterator[Row]:
    """The slope of log error against log spacing, and against log hole radius (Theorem 4.1), on a torus."""
    shape = datasets.torus(1).shape

    def rms(points: np.ndarray) -> float:
        return float(np.sqrt(np.mean(shape.distance(points) ** 2)))

    def order(name: str, lengths: Sequence[float], errors: Sequence[float]) -> Row:
        return {
            "Error against": name,
            "Lengths": ", ".join(f"{length:.2g}" for length in lengths),
            "RMS errors": ", ".join(f"{error:.1e}" for error in errors),
            "Order": float(np.polyfit(np.log(lengths), np.log(errors), 1)[0]),
        }

    sizes = [2000, 8000, 32_000, 128_000]
    for name, noise in ("spacing h, no noise", 0), ("spacing h, noise h²", 1):
        clouds = [datasets.torus(size, noise * shape.spacing(size) ** 2, holes=False).points for size in sizes]
        yield order(name, list(map(shape.spacing, sizes)), [rms(denoise(p, len(p) // 2).points) for p in clouds])
    radii, centers = [0.07, 0.1, 0.14, 0.2, 0.28], [shape.at(turn, turn) for turn in range(6)]
    pierced = [datasets.torus(100_000, 0, [(center, radius) for center in centers]) for radius in radii]
    for fill in ("flat", "curved"):
        results = (repair(cloud.points, cloud.holes, 50_000, fill=fill) for cloud in pierced)
        yield order(f"hole radius r, {fill} fill", radii, [rms(each.points[each.hole >= 0]) for each in results])


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(["small", "large", "orders"]))
@click.option("--mesh", multiple=True, type=click.Path(exists=True, path_type=Path), help="A file that trimesh reads.")
@click.option("--pictures", type=click.Path(exists=True, file_okay=False, path_type=Path), help="A folder to draw in.")
@click.option("--points", default=100_000, show_default=True, help="The size of the large clouds.")
def main(sections: Sequence[str], mesh: Sequence[Path], pictures: Path | None, points: int) -> None:
    sections = sections or ("small", "large", "orders")
    if "small" in sections:
        compare("At the paper's sizes", list(small(mesh)), pictures and pictures / "paper-small.png")
    if "large" in sections:
        compare(f"At {points:,} points", list(large(points)), pictures and pictures / "paper-large.png")
    if "orders" in sections:
        print_table("Orders of convergence", orders())


if __name__ == "__main__":
    main()
