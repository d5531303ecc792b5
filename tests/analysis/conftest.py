import pytest

import rmlop_dask as rmlop
from rmlop_dask import datasets


@pytest.fixture(scope="session")
def globe():
    return datasets.sphere(16_000)


@pytest.fixture(scope="session")
def globe_result(globe):
    """In memory, in several chunks."""
    return rmlop.repair(globe.points, globe.holes, 6000, chunk_size=800)


@pytest.fixture(scope="session")
def globe_store(globe_result, tmp_path_factory):
    path = tmp_path_factory.mktemp("analysis") / "globe.zarr"
    globe_result.save(path)
    return path


@pytest.fixture(scope="session")
def curled():
    return datasets.curled_torus(12_000)


@pytest.fixture(scope="session")
def curled_result(curled):
    return rmlop.repair(curled.points, curled.holes, 3000, chunk_size=1000)
