"""A PostgreSQL server of the tests' own, from the programs that Debian and others install."""

import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from harness import free_port


def programs():
    found = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
    return found and Path(found).parent


class Postgres:
    def __init__(self, folder):
        self._folder, self._port = folder, free_port()
        self.url = f"postgresql://tester@127.0.0.1:{self._port}/"

    def run(self, program, *arguments):
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        subprocess.run([programs() / program, *arguments], user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    def control(self, action):
        options = f"-p {self._port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        self.run("pg_ctl", action, "-w", "-D", self._folder, "-l", f"{self._folder}/log", "-o", options)

    def new_database(self):
        name = f"test_{os.urandom(4).hex()}"
        self.run("createdb", "-h", "127.0.0.1", "-p", str(self._port), "-U", "tester", name)
        return self.url + name


@contextmanager
def running():
    with tempfile.TemporaryDirectory() as folder:
        if os.geteuid() == 0:
            shutil.chown(folder, "nobody")
        server = Postgres(folder)
        server.run("initdb", "-D", folder, "-U", "tester", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        server.control("start")
        try:
            yield server
        finally:
            server.control("stop")
