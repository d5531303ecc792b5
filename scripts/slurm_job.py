#!/usr/bin/env python
"""An example job: repair a cloud on workers that Slurm starts. It needs `pip install "rmlop-dask[slurm]"`.

    sbatch --time 24:00:00 --mem 4G --requeue --wrap "python scripts/slurm_job.py INPUT OUTPUT.zarr --interface ib0"

INPUT and OUTPUT must be on a file system that all nodes share, or be URLs. A job that is cut short, or requeued,
resumes where it was. Workers that Slurm ends are replaced, and their tasks are run again.
"""

import click
from dask_jobqueue import SLURMCluster
from distributed import Client

import rmlop_dask


@click.command(help=__doc__)
@click.argument("source", metavar="INPUT")
@click.argument("output")
@click.option("--interface", required=True, help="The private network between the nodes, such as ib0.")
@click.option("--jobs", default=10, show_default=True, help="Slurm jobs, each of 10 workers with 2 GB.")
@click.option("--queue", help="The Slurm partition.")
@click.option("--n-points", type=int)
def main(source: str, output: str, interface: str, jobs: int, queue: str | None, n_points: int | None) -> None:
    print(rmlop_dask.plan(source, n_points=n_points, store=output, workers=10 * jobs, memory_limit="2GB"))
    nodes = {"cores": 10, "processes": 10, "memory": "20GB", "walltime": "04:00:00", "queue": queue}
    # security=True makes TLS certificates for this cluster alone: without them, it trusts whoever can reach it.
    network = {"interface": interface, "security": True, "scheduler_options": {"dashboard_address": "127.0.0.1:0"}}
    with SLURMCluster(**nodes, **network) as cluster, Client(cluster):
        cluster.adapt(minimum_jobs=jobs, maximum_jobs=jobs)
        print(rmlop_dask.repair(source, n_points=n_points, store=output))


if __name__ == "__main__":
    main()
