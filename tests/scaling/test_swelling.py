"""No small request takes a server's private memory far past its limit."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psutil
import pytest

from harness import Server, eventually
from scaling.swelling import CASES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="rows spill only on Linux")

LIMIT = 2**28


def private(processes):
    total = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += (memory := process.memory_info()).rss - memory.shared
    return total


@pytest.fixture(scope="module")
def limited(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("limited"), memory_limit=LIMIT, workers=1) as server:
        yield server, private(processes_of(server))


def processes_of(server):
    server.api.upload({"x": [1]})  # a worker that has given up is replaced, and must still serve
    return [psutil.Process(server.process.pid), *server.workers()]


@pytest.mark.parametrize("name", CASES)
def test_a_small_request_succeeds_within_the_limit_or_is_refused(limited, name):
    (server, idle), (request, statuses) = limited, CASES[name]
    processes = processes_of(server)
    # Each of the three processes may keep an eighth of the limit from earlier requests, which is not this one's.
    eventually(lambda: private(processes) - idle < 3 * LIMIT / 8)
    before = peak = private(processes)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(request, server.api)
        while not running.done():
            peak = max(peak, private(processes))
            time.sleep(0.005)
    reply = running.result()
    assert int(reply.request.headers.get("content-length", 0)) < 10**7
    assert reply.status_code in statuses, reply.text
    assert reply.status_code != 422 or reply.json()["code"] == "too_large", reply.text
    assert peak - before < 1.25 * LIMIT
