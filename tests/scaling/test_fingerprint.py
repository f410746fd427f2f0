"""A Dask worker must run the server's code, whatever its version number says."""

import shutil
from pathlib import Path

import pytest
from distributed import Client

import glmserve
from glmserve import GlmserveError
from glmserve.cli.embedded import Embedded
from glmserve.cluster import fingerprint
from glmserve.settings import Settings

ROWS = {"x": list(range(3000)), "y": [row % 7 for row in range(3000)]}


def digest_of(package):
    scope = {"__file__": str(package / "cluster/fingerprint.py"), "__name__": "copy"}
    exec(Path(scope["__file__"]).read_text(), scope)
    return scope["FINGERPRINT"]["glmserve source"]


def test_the_digest_follows_the_code_and_not_its_place_or_line_ends(tmp_path):
    copy = shutil.copytree(Path(glmserve.__file__).parent, tmp_path / "copy", ignore=shutil.ignore_patterns("*.nb?"))
    file = copy / "core/families/poisson.py"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    assert digest_of(copy) == fingerprint.FINGERPRINT["glmserve source"]
    file.write_bytes(file.read_bytes() + b"changed = True\n")
    assert digest_of(copy) != fingerprint.FINGERPRINT["glmserve source"]


def test_a_worker_that_differs_is_refused_by_name(tmp_path, monkeypatch):
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(**options, scheduler_port=0, set_as_default=False) as cluster:
        settings = Settings(data_dir=tmp_path, dask=cluster.scheduler.address, dask_min_rows=1000)
        with glmserve.Client(transport=Embedded(settings)) as client:
            assert client.fit(ROWS, "y ~ x", family="poisson").estimates
            for name, own in fingerprint.FINGERPRINT.items():
                with monkeypatch.context() as server:
                    server.setitem(fingerprint.FINGERPRINT, name, "other")
                    with pytest.raises(GlmserveError, match=f"cluster_unavailable.*{name} {own} in place of other"):
                        client.fit(ROWS, "y ~ x", family="poisson")
