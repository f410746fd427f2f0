"""Every wait for the database ends by `store_seconds`, and the store recovers by itself."""

import sqlite3
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import numpy as np
import psutil
import psycopg
import pytest
import sqlalchemy as sql

from glmserve.core.errors import RefusalError
from glmserve.settings import Settings
from glmserve.store import connections as connections_module
from glmserve.store.connections import Connections
from glmserve.store.database import Database
from glmserve.store.migrating import migrate
from glmserve.store.schema import datasets
from harness import Server, eventually
from postgres import paused
from proxy import Proxy

SECONDS = 1
LATEST = SECONDS + 0.8  # This allows for a busy machine, and is too little for a second wait.
SMALL = {"x": [1, 2, 3, 4], "y": [1, 3, 2, 5]}
LARGE = {"x": np.arange(30_000) % 7, "y": np.arange(30_000) % 5}
CHANGE = sql.text("UPDATE store_format SET version = version")


def timed(call, *arguments):
    start = time.monotonic()
    return call(*arguments), time.monotonic() - start


def succeeds(transaction):
    try:
        with transaction() as connection:
            connection.execute(sql.text("SELECT version FROM store_format"))
    except RefusalError as refusal:
        assert refusal.code == "store_unavailable"
        return False
    return True


def fails_in_time(transaction):
    has_succeeded, seconds = timed(succeeds, transaction)
    return not has_succeeded and SECONDS / 2 < seconds < LATEST


def count_that_wait(call):
    """Of many calls at once, all of which must fail in time. They come when a probe is due."""
    time.sleep(0.3)
    with ThreadPoolExecutor(20) as threads:
        outcomes = list(threads.map(lambda _: timed(call), range(20)))
    assert all(not has_succeeded and seconds < LATEST for has_succeeded, seconds in outcomes)
    return sum(seconds > 0.8 * SECONDS for _, seconds in outcomes)


@pytest.fixture(scope="module")
def database(postgres):
    """Its own URL, a proxy for it, and the URL through that."""
    url = postgres.new_database()
    with closing(Proxy(postgres.port)) as proxy:
        yield url, proxy, url.replace(f":{postgres.port}/", f":{proxy.port}/")


@pytest.fixture(scope="module")
def replica(database, tmp_path_factory):
    with Server(tmp_path_factory.mktemp("shared"), store=database[2], store_seconds=SECONDS, workers=1) as server:
        yield server


@pytest.fixture
def proxy(database):
    yield database[1]
    database[1].release()


@pytest.fixture
def other(database):
    """The connections of another replica, which do not pass through the proxy."""
    with closing(Connections(database[0], SECONDS)) as connections:
        yield connections


@pytest.fixture(params=["sqlite", "postgresql"])
def place(request, tmp_path):
    is_file = request.param == "sqlite"
    return tmp_path / "glmserve.sqlite" if is_file else request.getfixturevalue("postgres").new_database()


def test_a_frozen_database_fails_every_call_in_time_and_then_serves_again(replica, postgres):
    api = replica.api
    model = api.fit(SMALL, target="y")
    with postgres.frozen():
        problem, seconds = timed(lambda: api.expect(503, "/fit", LARGE, target="y"))
        assert problem["code"] == "store_unavailable" and seconds < LATEST
        assert count_that_wait(lambda: api.get("/models").status_code != 503) == 1
        assert api.get("/health").status_code == 200
    eventually(lambda: api.get(f"/models/{model['model_id']}").is_success)
    assert api.fit(LARGE, target="y")


def test_more_calls_than_connections_end_in_time(other, postgres):
    with postgres.frozen():
        assert count_that_wait(lambda: succeeds(other.reading)) == 20


def test_a_paused_replica_loses_the_write_lock(replica, proxy, other):
    proxy.hold_when(lambda piece, is_request: not is_request and b"INSERT 0 1" in piece)
    with ThreadPoolExecutor(1) as thread:
        reply = thread.submit(replica.api.send_data, "/datasets", SMALL)
        assert proxy.is_holding.wait(30)
        with paused(replica.process):
            # On busy cores a thread can run on for a moment after the signal, and would commit.
            threads = [psutil.Process(own.id) for own in psutil.Process(replica.process.pid).threads()]
            eventually(lambda: all(own.status() == psutil.STATUS_STOPPED for own in threads))
            proxy.release()
            assert succeeds(other.writing)
        assert reply.result().json()["code"] == "store_unavailable"
    eventually(lambda: replica.api.get("/datasets").is_success)
    assert replica.api.get("/datasets").json()["items"] == []
    assert replica.api.upload(SMALL)


@pytest.mark.parametrize("while_sending", [True, False])
def test_a_writer_that_stalls_within_a_statement_loses_the_lock(database, proxy, other, while_sending):
    def write():
        with suppress(RefusalError), stalled.writing() as connection:
            if while_sending:
                connection.execute(sql.text("SELECT length(:text)"), {"text": "z" * 2**20})
            else:
                connection.execute(sql.text("SELECT repeat('z', 30000000)"))

    with closing(Connections(database[2], 30)) as stalled, ThreadPoolExecutor(1) as thread:
        proxy.hold_when(lambda piece, _: piece.startswith(b"z" * 100))
        thread.submit(write)
        try:
            assert proxy.is_holding.wait(30) and succeeds(other.writing)
        finally:
            proxy.release()


@pytest.mark.parametrize("is_request_held", [True, False])
def test_a_commit_that_is_not_confirmed_says_so_and_keeps_its_file(replica, proxy, other, is_request_held):
    api, seen = replica.api, set()

    def is_commit(piece, is_request):
        seen.update([b"INSERT 0 1"] if b"INSERT 0 1" in piece else [])
        return seen and is_request == is_request_held and b"COMMIT" in piece

    eventually(lambda: api.get("/datasets").is_success)
    before = api.get("/datasets").json()["items"]
    proxy.hold_when(is_commit)
    detail = api.expect(503, "/datasets", LARGE)["detail"]
    assert "may or may not" in detail and "Nothing was changed" not in detail
    proxy.release()
    eventually(lambda: api.get("/datasets").is_success)
    added = [item for item in api.get("/datasets").json()["items"] if item not in before]
    assert len(added) == (0 if is_request_held else 1)
    assert all(api.fit(dataset_id=item["dataset_id"], target="y") for item in added)


def test_a_file_is_not_settled_before_a_commit_that_is_on_its_way(database, tmp_path):
    settings = Settings(store=database[0], data_dir=tmp_path)
    with closing(Database(settings)) as store, closing(Database(settings)) as late, ThreadPoolExecutor(1) as thread:
        (file := store.dataset_path("data_late")).touch()
        with late.connections.writing() as connection:
            connection.execute(datasets.insert(), {"id": "data_late", "listed": False, "about": {}})
            settled = thread.submit(store.settle, "data_late")
            time.sleep(0.2)
        settled.result()
        assert file.exists()


def test_a_locked_table_fails_a_statement_in_time(database, other):
    with psycopg.connect(database[0]) as administrator:
        administrator.execute("LOCK TABLE store_format")
        assert fails_in_time(other.reading)
    eventually(lambda: succeeds(other.reading))


@contextmanager
def locked_by_another_program(place):
    is_url = isinstance(place, str)
    with closing(psycopg.connect(place) if is_url else sqlite3.connect(place)) as connection:
        connection.execute("SELECT pg_advisory_xact_lock(4711)" if is_url else "BEGIN IMMEDIATE")
        yield


def test_a_lock_that_stays_held_fails_writers_in_time_and_spares_readers(place):
    with closing(Connections(place, SECONDS)) as connections, ThreadPoolExecutor(20) as threads:
        with locked_by_another_program(place):
            writers = [threads.submit(fails_in_time, connections.writing) for _ in range(20)]
            time.sleep(0.1)
            has_read, seconds = timed(succeeds, connections.reading)
            assert has_read and seconds < SECONDS / 2
            assert all(writer.result() for writer in writers)
            assert count_that_wait(lambda: succeeds(connections.writing)) == 1
        eventually(lambda: succeeds(connections.writing))


def test_the_wait_for_the_one_connection_of_sqlite_ends_in_time():
    with closing(Connections(None, SECONDS)) as connections, ThreadPoolExecutor(2) as threads:
        with connections.reading():
            assert all(threads.map(fails_in_time, (connections.reading, connections.writing)))
        eventually(lambda: succeeds(connections.writing))


def test_a_migration_may_be_slow_and_another_server_waits_for_it(place, monkeypatch):
    has_begun = threading.Event()

    def slow_migration(connection):
        migrate(connection)
        if not has_begun.is_set():
            has_begun.set()
            time.sleep(1.2 * SECONDS)
            connection.execute(CHANGE)

    monkeypatch.setattr(connections_module, "migrate", slow_migration)
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(Connections, place, SECONDS)
        assert has_begun.wait(30)
        with closing(Connections(place, SECONDS)) as second, closing(first.result()):
            assert succeeds(second.writing)
