"""The `rmlop` command. Its modules import the library only inside commands, so that `--help` is instant."""

import atexit
import gc
import sys
from collections.abc import Sequence

import click

from rmlop_dask.errors import RmlopError

from .batch import batch
from .impute import impute
from .inspect import demo, info
from .project import project
from .solve import denoise, fill, holes, repair, smooth

# Importing numba and Dask makes a million lasting objects. Searching them for garbage is a fifth of a small job.
_OBJECTS_BETWEEN_COLLECTIONS = 100_000


@click.group(
    commands=[repair, denoise, smooth, fill, impute, holes, batch, project, info, demo],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="rmlop-dask")
def rmlop() -> None:
    """Denoise, resample and fill the holes of point clouds in any dimension."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command. An error that users can mend is one line on stderr, and exit status 1."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        rmlop(arguments, "rmlop")
    except (RmlopError, OSError) as error:
        click.echo(f"Error: {error}", err=True)
        sys.exit(1)
