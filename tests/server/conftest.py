import psutil
import pytest

from serving import client_for, running_server


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """One server process and its client, since each worker takes seconds to start."""
    with running_server(tmp_path_factory.mktemp("home")) as (process, url, token):
        yield psutil.Process(process.pid), client_for(url, token)


@pytest.fixture
def client(shared_server):
    return shared_server[1]
