import pytest

from harness import Server


@pytest.fixture(scope="session", params=["sqlite", "memory", "postgresql"])
def each_store(request, tmp_path_factory):
    if request.param == "sqlite":
        yield request.getfixturevalue("server")
        return
    store = "memory" if request.param == "memory" else request.getfixturevalue("postgres").new_database()
    with Server(tmp_path_factory.mktemp("store"), store=store) as server:
        yield server


@pytest.fixture
def api(each_store):
    """The tests in this folder run on every store."""
    return each_store.api
