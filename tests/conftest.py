import numpy as np
import pytest

from harness import Server


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("store")) as running:
        yield running


@pytest.fixture
def api(server):
    return server.api


@pytest.fixture
def rng():
    return np.random.default_rng(0)
