"""Calls that are safe to repeat, and are repeated while the server is busy or out of reach."""

import random
import secrets
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import httpx
import orjson

Progress = Callable[[float], None]

_WORTH_REPEATING = ("busy", "store_unavailable", "interrupted", "unreachable")
_PROXY_CODES = {429: "unreachable", 502: "unreachable", 503: "unreachable", 504: "timed_out"}
_LONGEST_WAIT, _LONGEST_POLL = 30.0, 0.25


class GlmserveError(Exception):
    """`code` is stable, and `detail` gives the cause and the remedy. `problem` is the whole reply."""

    def __init__(self, problem: dict[str, Any]) -> None:
        super().__init__(problem)
        self.problem = problem
        self.code: str = problem["code"]
        self.detail: str = problem["detail"]
        self.status: int | None = problem.get("status")

    def __str__(self) -> str:
        return f"{self.code}: {self.detail}"


class Connection:
    def __init__(self, http: httpx.Client, retries: int) -> None:
        self.http, self._retries = http, retries

    def call(
        self, method: str, path: str, progress: Progress | None = None, *, key: str | None = None, **options: Any
    ) -> httpx.Response:
        """With `progress` it runs as a job. Every attempt has the same key, so nothing is stored twice."""
        headers = {"Idempotency-Key": key or secrets.token_hex(16)} if path in ("/fit", "/datasets", "/models") else {}
        headers |= options.pop("headers", {}) | ({"Prefer": "respond-async"} if progress else {})
        attempt = 0
        while True:
            wait = 0.0
            try:
                response = self.http.request(
                    method, path, headers=headers, extensions={"progress": progress}, **options
                )
            except httpx.ReadTimeout:
                remedy = "Raise the client's `timeout`, or give `progress` so that the call runs as a job."
                problem = {"code": "timed_out", "detail": f"{self.http.base_url} did not answer in time. {remedy}"}
            except (httpx.NetworkError, httpx.TimeoutException, httpx.RemoteProtocolError) as error:
                problem = {"code": "unreachable", "detail": f"No answer from {self.http.base_url}: {error}"}
                if _is_untrusted(error):
                    detail = f"{self.http.base_url} is not trusted: {error}. Give its authority's file as `verify`."
                    raise GlmserveError({**problem, "detail": detail}) from None
            else:
                if response.status_code == 202 and progress:
                    return self._followed(f"/jobs/{response.json()['job_id']}", progress)
                if response.is_success or (attempt and (method, response.status_code) == ("DELETE", 404)):
                    return response
                problem, asked = _problem_in(response), response.headers.get("retry-after", "")
                wait = float(asked) if asked.isdecimal() else 0.0
            if attempt >= self._retries or not _is_worth_repeating(problem["code"], path):
                raise GlmserveError(problem)
            time.sleep(min(wait + random.uniform(0.1, 0.3) * 2**attempt, _LONGEST_WAIT))
            attempt += 1

    def _followed(self, job: str, progress: Progress) -> httpx.Response:
        wait = 0.01
        try:
            while (state := orjson.loads(self.call("GET", job).content))["status"] in ("queued", "running"):
                progress(state["progress"])
                time.sleep(wait := min(1.5 * wait, _LONGEST_POLL))
            if state["status"] != "succeeded":
                raise GlmserveError(state["error"] or {"code": "cancelled", "detail": "The job was cancelled."})
            progress(1.0)
            return self.call("GET", f"{job}/result")
        finally:
            with suppress(httpx.TransportError):  # after an interrupt, this is what stops the work
                self.http.delete(job)


def _is_worth_repeating(code: str, path: str) -> bool:
    """Work that ran out of time would only do so again. Asking after a job starts no work."""
    return code in _WORTH_REPEATING or (code == "timed_out" and path.startswith("/jobs/"))


def _is_untrusted(error: BaseException | None) -> bool:
    while error is not None and not isinstance(error, ssl.SSLCertVerificationError):
        error = error.__cause__ or error.__context__
    return error is not None


def _problem_in(response: httpx.Response) -> dict[str, Any]:
    if response.headers.get("content-type") == "application/problem+json":
        return dict(response.json())
    return {
        "code": _PROXY_CODES.get(response.status_code, "http_error"),
        "status": response.status_code,
        "detail": f"{response.url.host} answered {response.status_code}.",
    }
