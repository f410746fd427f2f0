"""Who may call: the holder of the API key or, with no key, programs on this machine but not web pages."""

import os
import secrets
import tempfile
from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from glmserve.api.problems import problem, response_of
from glmserve.core.errors import RefusalError
from glmserve.settings import Settings

KEY_FILE = "api-key"
# These hold nothing of any user's.
OPEN_PATHS = frozenset({"/", "/health", "/openapi.json", "/docs"})
ASSETS = "/assets/"


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def needs_key_file(settings: Settings) -> bool:
    return settings.api_key is None and not is_loopback(settings.host)


def api_key(settings: Settings) -> str | None:
    if needs_key_file(settings):
        return _kept_key(settings.data_dir / KEY_FILE)
    return None if settings.api_key is None else settings.api_key.get_secret_value()


def _kept_key(path: Path) -> str:
    """Made once. It is linked into place whole, so two first starts agree and a crash leaves no empty file."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=draft, flush=True)
            os.fsync(draft.fileno())
            path.hardlink_to(draft.name)
    if not (key := path.read_text().strip()):
        raise RefusalError("invalid_request", f"{path} is empty. Put a key in it, or delete it to have one made.")
    return key


class Access:
    def __init__(self, app: ASGIApp, key: str | None) -> None:
        self._app, self._key = app, key

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        objection = self._objection(scope) if scope["type"] == "http" else None
        if objection is None:
            await self._app(scope, receive, send)
        else:
            refusal = response_of(problem(401, "unauthorized", objection), {"WWW-Authenticate": "Bearer"})
            await refusal(scope, receive, send)

    def _objection(self, scope: Scope) -> str | None:
        headers = Headers(scope=scope)
        if self._key is None:
            remedy = "To allow others, start the service with an API key."
            is_local = _is_local(headers.get("host", "localhost"), headers.get("origin"))
            return None if is_local else f"The request's `Host` or `Origin` is not this server's. {remedy}"
        scheme, _, offered = headers.get("authorization", "").partition(" ")
        is_right = secrets.compare_digest(offered.strip().encode("latin-1"), self._key.encode())
        if (is_right and scheme.lower() == "bearer") or scope["path"] in OPEN_PATHS or scope["path"].startswith(ASSETS):
            return None
        return "The API key is missing or wrong. Send it as `Authorization: Bearer KEY`."


@lru_cache(64)
def _is_local(host: str, origin: str | None) -> bool:
    """A page on another site shows in `Origin`. One whose name was pointed at this machine shows in `Host`."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return is_loopback(name) and origin in (None, f"http://{host}")
