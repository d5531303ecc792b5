"""A list of holes that shows itself as a table."""

from typing import Any

import numpy as np

from rmlop_dask.params import Hole
from rmlop_dask.show.tables import holes_table

_MOST = 10


class HoleList(list[Hole]):
    """A plain list of `Hole`s, of which `holes[[0, 2]]` picks several. It, or any part of it, serves as `holes`."""

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice | list | tuple | np.ndarray):
            chosen = np.arange(len(self))[index if isinstance(index, slice) else list(index)]
            return HoleList(list.__getitem__(self, number) for number in chosen)
        return super().__getitem__(index)

    def __repr__(self) -> str:
        shown = [f"{number}: radius {hole.radius:.3g}, {hole.status}" for number, hole in enumerate(self[:_MOST])]
        more = [f"and {len(self) - _MOST:,} more"] if len(self) > _MOST else []
        return f"<HoleList: {'; '.join(shown + more) or 'no holes'}>"

    def _repr_html_(self) -> str:
        return holes_table([hole.to_json() for hole in self], most=50)
