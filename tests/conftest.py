from contextlib import closing

import numpy as np
import pytest

import postgres as postgresql
from glmserve.settings import Settings
from glmserve.store.database import Database
from glmserve.workflows.context import Context
from harness import Server
from joint.local import Local


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("store")) as running:
        yield running


@pytest.fixture(scope="session")
def postgres():
    if not postgresql.programs():
        pytest.skip("PostgreSQL is not installed")
    with postgresql.running() as running:
        yield running


@pytest.fixture
def api(server):
    return server.api


@pytest.fixture
def context():
    """For calling workflows in this process."""
    settings = Settings(store="memory")
    with closing(Database(settings)) as store:
        yield Context(store, settings, store.folder.scratch / "test")


@pytest.fixture
def local(context):
    return Local(context)


@pytest.fixture
def rng():
    return np.random.default_rng(0)
