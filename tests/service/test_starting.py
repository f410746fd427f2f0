"""Unusual machines and databases either work, or stop the start with one line that names the remedy."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy as sql
from alembic import command, config
from alembic.runtime.environment import EnvironmentContext

import glmserve
from glmserve import Client, caches
from glmserve.cli.embedded import Embedded
from glmserve.core.errors import RefusalError
from glmserve.settings import Settings
from glmserve.store.backup import back_up
from glmserve.store.database import Database, Selection
from glmserve.store.migrating import stored_format
from glmserve.store.schema import FORMAT
from harness import free_port

ROWS = {"größe": [1, 2, 3, 4], "y": [1, 3, 2, 5]}
NAME = "模型 é"


def use(data_dir, store="sqlite", **settings):
    """Stores, finds and deletes a model whose names are not ASCII."""
    settings = Settings(data_dir=data_dir, store=store, **settings)
    with Client(transport=Embedded(settings)) as client:
        model = client.fit(ROWS, target="y", tags=[NAME])
    with closing(Database(settings)) as database:
        database.set_alias(NAME, model.id)
        assert database.list_aliases(9, None)[0] == [{"name": NAME, "model_id": model.id}]
        assert [item["tags"] for item in database.list_models(9, None, Selection([NAME]))[0]] == [[NAME]]
        database.delete_alias(NAME)
        database.delete_model(model.id)
        assert database.list_models(9, None, Selection([]))[0] == []


def refusal_of(data_dir, store="sqlite"):
    with pytest.raises(RefusalError) as refusal:
        Database(Settings(data_dir=data_dir, store=store))
    assert "\n" not in str(refusal.value)
    return str(refusal.value)


def test_another_programs_alembic_version_is_left_alone(postgres, tmp_path):
    with psycopg.connect(url := postgres.new_database(), autocommit=True) as connection:
        connection.execute("CREATE TABLE alembic_version AS SELECT 'ae1027a6acf' AS version_num")
        use(tmp_path, url)
        assert connection.execute("SELECT * FROM alembic_version").fetchall() == [("ae1027a6acf",)]


def test_a_store_with_an_alembic_version_of_its_own_migrates(postgres, tmp_path, monkeypatch):
    url, configure = postgres.new_database(), EnvironmentContext.configure
    engine = sql.create_engine(url.replace("postgresql", "postgresql+psycopg"), poolclass=sql.NullPool)
    with monkeypatch.context() as released, engine.begin() as connection:
        released.setattr(EnvironmentContext, "configure", lambda self, connection, **_: configure(self, connection))
        setup = config.Config(attributes={"connection": connection})
        setup.set_main_option("script_location", "glmserve.store:migrations")
        command.upgrade(setup, "2")
        assert connection.scalar(sql.text("SELECT version_num FROM alembic_version")) == "2"
    use(tmp_path, url)
    with engine.connect() as connection:
        assert stored_format(connection) == FORMAT


def test_another_programs_table_is_named_and_a_schema_avoids_it(postgres, tmp_path):
    with psycopg.connect(url := postgres.new_database(), autocommit=True) as connection:
        connection.execute("CREATE TABLE jobs (id int); CREATE SCHEMA glm")
    assert '"jobs"' in (line := refusal_of(tmp_path, url)) and "schema of its own" in line
    use(tmp_path, f"{url}?options=-csearch_path%3Dglm")


def test_a_url_may_name_hosts_that_are_down_or_silent(postgres, tmp_path):
    url = f"{postgres.new_database()}?target_session_attrs=read-write"
    use(tmp_path, url.replace("@", f"@127.0.0.1:{free_port()},"))
    with socket.create_server(("127.0.0.1", 0)) as silent:
        store = url.replace("@", f"@127.0.0.1:{silent.getsockname()[1]},")
        Database(Settings(data_dir=tmp_path, store=store, store_seconds=4)).close()


def test_sql_ascii_works_and_a_narrow_encoding_is_refused(postgres, tmp_path):
    use(tmp_path, postgres.new_database("SQL_ASCII"))
    assert "--encoding UTF8" in refusal_of(tmp_path, postgres.new_database("LATIN1"))


@pytest.mark.parametrize("rest", ["hunter2@127.0.0.1:{}/db", "hunter2%zz@127.0.0.1:{}/db", "hunter2@127.0.0.1:{}/?a=b"])
def test_a_url_that_does_not_work_is_refused_without_its_password(tmp_path, rest):
    line = refusal_of(tmp_path, f"postgresql://tester:{rest.format(free_port())}")
    assert "URL in `store`" in line and "hunter2" not in line


def test_sqlite_before_3_35_works_and_a_far_older_one_is_refused(tmp_path, monkeypatch):
    def check(connection, cursor, statement, *_):
        assert "RETURNING" not in statement

    for module in (sqlite3, sqlite3.dbapi2):
        monkeypatch.setattr(module, "sqlite_version_info", (3, 26, 0))
    sql.event.listen(sql.Engine, "before_cursor_execute", check)
    try:
        use(tmp_path)
    finally:
        sql.event.remove(sql.Engine, "before_cursor_execute", check)
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 7, 17))
    assert "3.16 or later" in refusal_of(tmp_path)


@pytest.fixture
def open_folder(tmp_path):
    """A folder that all may read, as the usual umask leaves it and whatever is made in it."""
    previous = os.umask(0o022)
    (tmp_path / "data").mkdir()
    yield tmp_path / "data"
    os.umask(previous)


def readable_by_others(folder):
    assert folder.stat().st_mode & 0o777 == 0o755
    return {path.name for path in folder.iterdir() if path.stat().st_mode & 0o077} - {"reserve"}


def test_a_store_and_its_backup_are_private_in_folders_that_are_not(open_folder):
    with closing(Database(Settings(data_dir=open_folder))):
        assert (open_folder / "glmserve.sqlite-wal").exists() and not readable_by_others(open_folder)
        (open_folder / "api-key").write_text("key")
        (copy := open_folder.with_name("copy")).mkdir()
        back_up(open_folder, copy)
    assert (copy / "api-key").read_text() == "key" and not readable_by_others(copy)


def test_a_store_that_was_left_readable_becomes_private(open_folder):
    with closing(Database(Settings(data_dir=open_folder))):
        (open_folder / "api-key").write_text("key")
        for path in open_folder.iterdir():
            path.chmod(0o755)
        with closing(Database(Settings(data_dir=open_folder))):
            assert not readable_by_others(open_folder)


def test_a_mode_that_cannot_be_changed_is_only_a_warning(open_folder, monkeypatch, caplog):
    def refuse(*_, **__):
        raise PermissionError(1, "Operation not permitted")

    (open_folder / "datasets").mkdir()
    monkeypatch.setattr(Path, "chmod", refuse)
    use(open_folder)
    assert "datasets, whose mode cannot be changed" in caplog.text


KERNEL = """
import matplotlib
from glmserve.core.compiled import kernel

@kernel("f8")
def double(x):
    return 2 * x
"""
USE_KERNEL = """
from glmserve.core.compiled import kernel
from glmserve.doubling import double, matplotlib
print(double(2), sum(double.stats.cache_hits.values()), matplotlib.get_cachedir())
"""


def test_a_read_only_installation_with_no_home_compiles_once(tmp_path):
    site, temporary = tmp_path / "site", tmp_path / "tmp"
    shutil.copytree(Path(glmserve.__file__).parent, site / "glmserve", ignore=shutil.ignore_patterns("__pycache__"))
    (site / "glmserve/doubling.py").write_text(KERNEL)
    temporary.mkdir()
    if os.geteuid() == 0 and not shutil.which("setpriv"):
        pytest.skip("root can write anywhere unless setpriv takes that away")
    unprivileged = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    variables = {"PATH": os.environ["PATH"], "PYTHONPATH": site, "HOME": site / "home", "TMPDIR": temporary}
    subprocess.run(["chmod", "-R", "a-w", site], check=True)
    for n_hits in (0, 1):
        run = subprocess.run([*unprivileged, sys.executable, "-c", USE_KERNEL], env=variables, capture_output=True)
        assert (run.stderr, run.stdout.decode()) == (b"", f"4.0 {n_hits} {next(temporary.iterdir())}\n")
    subprocess.run(["chmod", "-R", "u+w", site], check=True)


def test_a_cache_that_others_could_write_to_is_passed_over_for_the_data_folder(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    (shared := tmp_path / f"glmserve-cache-{os.getuid()}").mkdir()
    shared.chmod(0o777)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr(os, "environ", {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "file/cache")})
    with pytest.raises(OSError, match="Set TMPDIR"):
        caches.find_cache_folders()
    caches.find_cache_folders(tmp_path / "data")
    assert Path(os.environ["NUMBA_CACHE_DIR"]).parent == tmp_path / "data"
