"""The server keeps to its OpenAPI document, and shows it with no outside help."""

import re
import subprocess
import sys

from harness import Server

CHECKS = (
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
    "unsupported_method",
)


def test_every_route_has_an_example_that_works(api):
    operations = {
        operation["operationId"]: (method, path, operation)
        for path, methods in api.get("/openapi.json").json()["paths"].items()
        for method, operation in methods.items()
    }
    assert all("curl" in operation["description"] for _, _, operation in operations.values())

    def call(name):
        method, path, operation = operations[name]
        example = operation["requestBody"]["content"]["application/json"]["example"]
        return api.request(method, path, json=example).raise_for_status().json()

    for alias in ("example", "other"):
        api.put(f"/aliases/{alias}", json={"model_id": call("fit")["model_id"]})
    assert all(map(call, ("predict", "diagnose", "compare", "upload_dataset")))


def test_the_docs_page_loads_only_from_the_server(api):
    addresses = re.findall(r'(?:src|href)="([^"]+)"', api.get("/docs").text)
    assert len(addresses) == 3
    assert all(address.startswith("/") and api.get(address).status_code == 200 for address in addresses)


def test_schemathesis_finds_no_fault(tmp_path):
    with Server(tmp_path / "store", log_requests=False) as server:
        model = server.api.fit({"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 5, 4, 7]}, target="y")
        for alias in ("example", "other"):
            server.api.put(f"/aliases/{alias}", json={"model_id": model["model_id"]})
        # A valid bootstrap of thousands of replicates would only use up the time.
        (tmp_path / "schemathesis.toml").write_text(
            'request-timeout = 60\n[parameters]\n"query.bias_variance" = "false"'
        )
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--seed=1"]
        command += ["--max-examples=12", "--checks", ",".join(CHECKS), "--phases=examples,fuzzing"]
        command += ["--suppress-health-check=all", "--generation-database=none"]
        run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-5000:] + run.stderr[-1000:]
