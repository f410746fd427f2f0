"""Starts and stops the server under test, and watches its memory."""

import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.client import HOST, Client, Request, ServerError

START_SECONDS = 300
STOP_SECONDS = 15
SAMPLE_SECONDS = 0.002


@dataclass(frozen=True)
class Server:
    process: psutil.Popen
    client: Client

    def peak_memory(self, call: Callable[[], object], private: bool = False) -> int:
        """The most bytes that the server's processes hold during a call. Sampling slows the call: do not time it."""
        measure, processes = _private_memory if private else _memory, _tree(self.process)
        with ThreadPoolExecutor(1) as pool:
            running = pool.submit(call)
            peak = measure(processes)
            while not running.done():
                time.sleep(SAMPLE_SECONDS)
                peak = max(peak, measure(processes))
            running.result()
        return peak

    def private_memory(self) -> int:
        return _private_memory(_tree(self.process))


@contextmanager
def serve(folder: Path, *flags: str) -> Iterator[Server]:
    folder.mkdir(exist_ok=True)
    port, log = free_port(), folder / "server.log"
    command = [sys.executable, "-m", "glmserve", "serve", "--port", str(port), "--data-dir", str(folder / "data")]
    # The figures are for the default settings, whatever the caller's shell holds.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GLMSERVE_")}
    with log.open("wb") as output:
        process = psutil.Popen([*command, *flags], env=environment, stdout=output, stderr=subprocess.STDOUT)
    try:
        server = Server(process, Client(port))
        _await_health(server, log)
        yield server
    finally:
        stop(process)


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((HOST, 0))
        return int(probe.getsockname()[1])


def _await_health(server: Server, log: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while server.process.poll() is None and time.monotonic() < deadline:
        with suppress(ServerError):
            server.client.send(Request("GET", "/health"))
            return
        time.sleep(0.1)
    raise ServerError(f"The server did not become healthy. Its log ends:\n{log.read_text()[-2000:]}")


def stop(process: psutil.Popen) -> None:
    if process.poll() is not None:
        return
    processes = _tree(process)
    process.terminate()
    with suppress(psutil.TimeoutExpired):
        process.wait(STOP_SECONDS)
    for survivor in processes:
        with suppress(psutil.NoSuchProcess):
            survivor.kill()


def _tree(process: psutil.Process) -> list[psutil.Process]:
    return [process, *process.children(recursive=True)]


def _private_memory(processes: list[psutil.Process]) -> int:
    """Resident pages that no file backs, so that the system cannot take them back."""
    return sum(memory.rss - getattr(memory, "shared", 0) for memory in map(psutil.Process.memory_info, processes))


def _memory(processes: list[psutil.Process]) -> int:
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_full_info()
            # PSS counts a page shared by several workers once. Only Linux has it.
            total += getattr(memory, "pss", memory.uss)
    return total
