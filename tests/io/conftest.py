import pickle

import numpy as np
import pytest

from rmlop_dask.errors import InputError
from rmlop_dask.io.common import table
from rmlop_dask.io.inputs.sources import open_source


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """So that a few hundred rows make several blocks."""
    monkeypatch.setattr(table, "BLOCK_VALUES", 256)


@pytest.fixture
def cloud():
    return np.random.default_rng(0).normal(size=(300, 3))


def _load(data, **options):
    source = open_source(data, **options)
    blocks = pickle.loads(pickle.dumps(source.blocks))
    tables = [block.compute(scheduler="sync") if hasattr(block, "dask") else block() for block in blocks]
    for part in tables:
        assert part.points.flags.c_contiguous
        assert part.points.dtype == source.schema.dtype
        assert part.points.shape[1] == len(source.schema.columns)
        assert list(part.attributes) == list(source.schema.kinds)
        for name, values in part.attributes.items():
            assert values.dtype.kind == tables[0].attributes[name].dtype.kind != "O"
    attributes = {name: np.concatenate([part.attributes[name] for part in tables]) for name in source.schema.kinds}
    return source.schema, table.Table(np.concatenate([part.points for part in tables]), attributes)


@pytest.fixture(scope="session")
def load():
    """Read every block as a worker would, holding each to the contract, and return the schema and the rows."""
    return _load


@pytest.fixture(scope="session")
def refused():
    def check(data, message, **options):
        with pytest.raises(InputError, match=message) as caught:
            _load(data, **options)
        assert "\n" not in str(caught.value)
        return str(caught.value)

    return check
