"""The columns that a result adds to a file, and the input's columns that have their names."""

import itertools
import logging
import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from rmlop_dask.io.common.table import Schema

logger = logging.getLogger(__name__)


def added_columns(arrays: Iterable[str]) -> list[str]:
    """Those of a result's arrays that a file gets as columns of their own."""
    return [name for name in arrays if not re.fullmatch(r"points|tau|above|attribute_\d+", name)]


def make_room(schema: Schema, added: Collection[str]) -> Schema:
    """The schema, in the same order, with `input_` before each name that an added column needs.

    Letter case does not tell names apart, since spreadsheets, databases and many readers of scans fold it.
    """
    needed = {name.casefold() for name in added}
    taken = needed | {name.casefold() for name in (*schema.columns, *schema.kinds)}

    def renamed(name: str) -> str:
        if name.strip().casefold() not in needed:
            return name
        names = (f"input_{name.strip()}{f'_{number}' if number > 1 else ''}" for number in itertools.count(1))
        free = next(candidate for candidate in names if candidate.casefold() not in taken)
        taken.add(free.casefold())
        logger.warning("The result has a column %s of its own: the input's is written as %s.", name, free)
        return free

    columns = tuple(map(renamed, schema.columns))
    return replace(schema, columns=columns, kinds={renamed(name): kind for name, kind in schema.kinds.items()})
