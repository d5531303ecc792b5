"""The command that fills a table's gaps: impute."""

import json
from typing import Any

import click

from rmlop_dask.show.tables import held_out_lines

from . import options as shared
from .paths import inputs_and_output
from .text import table


@click.command()
@inputs_and_output(adds_columns=False)
@click.option("--uncertainty", is_flag=True, help="Add a column of standard errors for each column that is used.")
@click.option("--columns", metavar="A,B,...", help="The columns to use and to fill; by default, all numbers.")
@click.option("--key", help="The array in a .zarr, .npz or .h5ad file.")
@click.option("--seed", "rng", type=int, help="The random seed (0).")
@click.option("--chunk-size", type=int, help="Rows in a chunk.")
@shared.storage
@shared.running
@shared.force
@shared.as_json
def impute(inputs: tuple[str, ...], output: str, as_json: bool, **options: Any) -> None:
    """Fill the missing entries of INPUT from similar rows, and write OUTPUT: .csv, .parquet or .npy.

    All other entries, and the order of the rows and the columns, stay as they are.
    """
    from rmlop_dask.api.imputing import impute_file

    with shared.cluster(options):
        summary = impute_file(list(inputs), output, **shared.given(options))
    lines = {
        "input": f"{summary['rows']:,} rows; {len(summary['columns']):,} columns used",
        "filled": f"{summary['filled']:,} entries",
    }
    click.echo(json.dumps(summary, indent=1) if as_json else table(lines | held_out_lines(summary)))
