"""The command that uses a stored result: project."""

from typing import Any

import click

from . import options as shared
from .paths import inputs_and_output


@click.command()
@click.argument("result")
@inputs_and_output(adds_columns=False)
@click.option("--distance", is_flag=True, help="Add a column with each row's distance from the manifold.")
@shared.reading
@shared.running
@shared.force
def project(result: str, inputs: tuple[str, ...], output: str, **options: Any) -> None:
    """Move each row of INPUT to its nearest place on the manifold of a stored RESULT, and write OUTPUT.

    The rows keep their order and their other columns. Missing coordinates are imputed.
    """
    from rmlop_dask.results.result import open_result

    with shared.cluster(options):
        rows = open_result(result, options["storage_options"]).project_file(
            list(inputs), output, **shared.given(options)
        )
    click.echo(f"{rows:,} rows projected")


project.params = [option for option in project.params if option.name != "scratch"]  # it keeps no scratch data
