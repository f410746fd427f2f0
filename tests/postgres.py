"""A PostgreSQL server of the tests' own, from the programs that Debian and others install."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from harness import free_port


def programs():
    found = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
    return found and Path(found).parent


@contextmanager
def paused(process):
    process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        process.send_signal(signal.SIGCONT)


class Postgres:
    def __init__(self, folder):
        self._folder, self.port = folder, free_port()
        self.url = f"postgresql://tester@127.0.0.1:{self.port}/"

    def run(self, program, *arguments):
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        subprocess.run([programs() / program, *arguments], user=user, cwd="/", check=True, stdout=subprocess.DEVNULL)

    def control(self, action):
        options = f"-p {self.port} -c listen_addresses=127.0.0.1 -c unix_socket_directories= -c fsync=off"
        self.run("pg_ctl", action, "-w", "-D", self._folder, "-l", f"{self._folder}/log", "-o", options)

    @contextmanager
    def frozen(self):
        """The first process stops first, so that it starts no others."""
        first = psutil.Process(int(Path(self._folder, "postmaster.pid").read_text().split()[0]))
        with paused(first), ExitStack() as others:
            for child in first.children():
                with suppress(psutil.NoSuchProcess):
                    others.enter_context(paused(child))
            yield

    def new_database(self, encoding="UTF8"):
        name = f"test_{os.urandom(4).hex()}"
        place = "-h", "127.0.0.1", "-p", str(self.port), "-U", "tester"
        self.run("createdb", *place, "--encoding", encoding, "--template", "template0", name)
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
