"""What a small job costs, and the very first one."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import rmlop_dask
from rmlop_dask import datasets
from scripts.benchmarks.timing import Bench
from scripts.tables import Row


def small_jobs(bench: Bench) -> Iterator[Row]:
    """Seconds for the help, and for jobs of the paper's sizes."""
    yield {"Job": "rmlop --help", "Python": None, "Command": bench.shell("--help")[0]}
    jobs = [(datasets.sphere, 1000, 350), (datasets.cylinder, 790, 230), (datasets.cylinder_6d, 1180, 460)]
    for dataset, rows, n_points in [*jobs, (datasets.cone, 850, 140)]:
        cloud = dataset(rows)
        np.save(path := bench.folder / "small.npy", cloud.points)
        marks = [f"--hole={','.join(map(str, center))}:{radius}" for center, radius in cloud.holes]
        yield {
            "Job": f"{dataset.__name__}, {rows:,} to {n_points} points",
            "Python": bench.repair(cloud.points, cloud.holes, n_points)[0],
            "Command": bench.shell("repair", path, "out.zarr", *marks, "--n-points", n_points)[0],
        }


def first_run(bench: Bench) -> Iterator[Row]:
    """Seconds for a command on 1,000 points, from a new copy of the package that holds no compiled code."""
    np.save(path := bench.folder / "small.npy", datasets.sphere(1000).points)
    cases = {"ordinary": (True, True), "read-only": (False, True), "read-only, and no home": (False, False)}
    for name, (writable, has_home) in cases.items():
        with tempfile.TemporaryDirectory(dir=bench.folder) as temporary:
            root, home = Path(temporary), Path(temporary, "home")
            shutil.copytree(rmlop_dask.__path__[0], root / "rmlop_dask", ignore=shutil.ignore_patterns("__pycache__"))
            # A file in the place of a folder keeps out even the superuser, as permissions would not.
            blocked = [] if writable else [file.with_name("__pycache__") for file in root.rglob("__init__.py")]
            for file in blocked + ([] if has_home else [home]):
                file.touch()
            env = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
            env |= {"PYTHONPATH": temporary, "HOME": str(home), "XDG_CACHE_HOME": str(home / "cache")}
            command, once = ("repair", path, "out.zarr", "--n-points", 350), bench._replace(repeats=1)
            first, said = once.shell(*command, env=env)
            second = once.shell(*command, env=env)[0] if has_home else None
        yield {"Install": name, "First run": first, "Second run": second, "It says": said.strip().partition("\n")[0]}
