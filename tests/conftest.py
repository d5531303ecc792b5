import pytest


@pytest.fixture(scope="session")
def local_cluster():
    """Two worker processes, listening on loopback only."""
    from distributed import LocalCluster

    with LocalCluster(
        n_workers=2, threads_per_worker=1, processes=True, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as cluster:
        yield cluster


@pytest.fixture
def client(local_cluster):
    """An active Client, for one test."""
    from distributed import Client

    with Client(local_cluster) as client:
        yield client
