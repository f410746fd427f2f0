"""A real server in a subprocess, and a thin client for it."""

import os
import socket
import ssl
import subprocess
import sys
import time

import httpx
import orjson
import psutil


class Api(httpx.Client):
    """Each call asserts its status. `data` is a dict of columns or arrays, a list of rows, or a file's bytes."""

    def send_data(self, route, data=None, headers=None, **fields):
        if isinstance(data, bytes):
            form = {name: v if isinstance(v, str) else orjson.dumps(v).decode() for name, v in fields.items()}
            return self.post(route, data=form, files={"data": data}, headers=headers)
        body = orjson.dumps({"data": data, **fields}, default=lambda value: value.tolist())
        return self.post(route, content=body, headers={"Content-Type": "application/json", **(headers or {})})

    def expect(self, status, route, data=None, **fields):
        response = self.send_data(route, data, **fields)
        assert response.status_code == status, response.text
        return response.json()

    def upload(self, data, **fields):
        return self.expect(201, "/datasets", data, **fields)

    def fit(self, data=None, **fields):
        return self.expect(201, "/fit", data, **fields)

    def predict(self, model, data=None, **fields):
        return self.expect(200, "/predict", data, model_id=model["model_id"], **fields)

    def diagnose(self, model, data=None, **fields):
        """The diagnostics of the model's first target."""
        reply = self.expect(200, "/diagnostics", data, model_id=model["model_id"], **fields)
        return next(iter(reply["diagnostics"].values()))

    def begin(self, route, data=None, headers=None, **fields):
        """Starts a job, and gives its address."""
        response = self.send_data(route, data, {"Prefer": "respond-async", **(headers or {})}, **fields)
        assert response.status_code == 202, response.text
        return response.headers["location"]

    def ended(self, job):
        eventually(lambda: self.get(job).json()["status"] not in ("queued", "running"))
        return self.get(job).json()

    def refusal(self, route, data=None, **fields):
        return self.expect(422, route, data, **fields)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Server:
    def __init__(self, data_dir, *, launcher=(), **settings):
        """`settings` become GLMSERVE_ variables. `launcher` is a command that is given the server's to run."""
        port = free_port()
        variables = {f"GLMSERVE_{name.upper()}": str(value) for name, value in settings.items()}
        command = [sys.executable, "-m", "glmserve", "serve", "--port", str(port), "--data-dir", str(data_dir)]
        self.process = subprocess.Popen([*launcher, *command], env=os.environ | variables)
        certificate, self.port = settings.get("tls_certificate"), port
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{port}"
        trusted = ssl.create_default_context(cafile=certificate) if certificate else False
        self.api = Api(base_url=self.url, timeout=120, trust_env=False, verify=trusted)

    def workers(self):
        return [worker for child in psutil.Process(self.process.pid).children() for worker in child.children()]

    def __enter__(self):
        deadline = time.monotonic() + 300
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self.api.get("/health").raise_for_status()
                return self
            except httpx.TransportError:
                time.sleep(0.1)
        self.process.kill()
        raise RuntimeError("The server did not start.")

    def __exit__(self, *_):
        self.api.close()
        self.process.terminate()
        self.process.wait(60)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


def endless_fit():
    """A request whose rows are many enough for a file of their own."""
    data = {"x": [row % 7 for row in range(30_000)], "y": [row % 11 + row % 7 for row in range(30_000)]}
    solver = {"type": "gradient_descent", "learning_rate": 1e-12, "max_iterations": 1_000_000}
    return {"data": data, "target": "y", "solver": solver}


def only_fit(model):
    (fit,) = model["fits"].values()
    return fit


def column(model, field="estimate"):
    """One column of the coefficient table, by name."""
    return {row["name"]: row[field] for row in only_fit(model)["coefficients"]}


def statistics(model):
    return only_fit(model)["statistics"]


def codes(reply):
    return {warning["code"] for warning in reply["warnings"]}
