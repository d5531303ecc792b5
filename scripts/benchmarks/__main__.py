"""Time rmlop-dask on generated clouds, and print a Markdown table for each of SECTIONS (by default, all).

Run it on an idle machine. The output has a quarter as many points as the input. A time is the least of a few runs,
or that of one run if it is long, and leaves out compiling.
"""

import os
import platform
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from scripts.benchmarks import costs
from scripts.benchmarks.features import features, files, stages
from scripts.benchmarks.limits import limits
from scripts.benchmarks.meshes import meshes
from scripts.benchmarks.peers import peers
from scripts.benchmarks.search import search
from scripts.benchmarks.startup import first_run, small_jobs
from scripts.benchmarks.tables import tables, wide_search
from scripts.benchmarks.timing import Bench
from scripts.tables import print_table

SECTIONS = {
    section.__name__.replace("_", "-"): section
    for section in (
        *(features, files, stages, limits, meshes, peers, search, small_jobs, first_run),
        *(tables, wide_search),
        *(costs.growth, costs.ambient, costs.hard_cases, costs.memory, costs.cores, costs.workers),
    )
}


@click.command(help=__doc__, epilog="\b\n" + "\n".join(f"{name:<12}{s.__doc__}" for name, s in SECTIONS.items()))
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)), metavar="[SECTIONS]...")
@click.option("--scale", default=1.0, show_default=True, help="A factor on every size; 0.01 is a quick check.")
@click.option("--repeats", default=3, show_default=True, type=click.IntRange(1), help="The most runs of a short call.")
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, resolve_path=True, path_type=Path),
    help="Keep the clouds here for the next run, and not in a temporary folder. They take 3 GB.",
)
def main(sections: Sequence[str], scale: float, repeats: int, folder: Path | None) -> None:
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as temporary:
        bench = Bench(folder or Path(temporary), scale, repeats)
        for section in map(SECTIONS.__getitem__, sections or SECTIONS):
            print_table(str(section.__doc__).rstrip("."), section(bench))


if __name__ == "__main__":
    main()
