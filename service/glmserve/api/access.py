"""Who may call: keys within their scopes or, with no key, programs on this machine but not web pages."""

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

from glmserve.api.prefix import bare_path
from glmserve.api.problems import problem, response_of
from glmserve.api.service import Service
from glmserve.api.usage import usage_of
from glmserve.core.errors import RefusalError
from glmserve.schemas.keys import KeyInfo
from glmserve.settings import Settings
from glmserve.store.folder import KEY_FILE
from glmserve.store.keys import KEY_PREFIX, digest

# These hold nothing of any user's.
OPEN_PATHS = frozenset({"/", "/health", "/ready", "/openapi.json", "/docs"})
ASSETS = "/assets/"
_RETRY_SECONDS = 0.02
_SCOPES = ("predict", "write", "admin")
_WRONG_KEY = "The API key is missing, wrong or revoked. Send it as `Authorization: Bearer KEY`."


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
    def __init__(self, app: ASGIApp, key: str | None, origins: list[str]) -> None:
        self._app, self._key, self._origins = app, key and key.encode(), frozenset(origins)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        objection = await self._objection(scope) if scope["type"] == "http" else None
        await (self._app if objection is None else response_of(problem(401, "unauthorized", objection)))(
            scope, receive, send
        )

    async def _objection(self, scope: Scope) -> str | None:
        headers, path = Headers(scope=scope), bare_path(scope)
        if not self._key and not _is_local(headers.get("host", "localhost"), headers.get("origin"), self._origins):
            remedy = "To allow others, start the service with an API key, or list a page's origin in `allowed_origins`."
            return f"The request's `Host` or `Origin` is not this server's. {remedy}"
        if path in OPEN_PATHS or path.startswith(ASSETS):
            return None
        scheme, _, text = headers.get("authorization", "").partition(" ")
        offered = text.strip().encode("latin-1") if scheme.lower() == "bearer" else b""
        if self._key and secrets.compare_digest(offered, self._key):
            return None
        if not offered.startswith(KEY_PREFIX.encode()):
            return _WRONG_KEY if self._key else None
        service: Service = scope["state"]["service"]
        key = (await service.keys.get("")).get(hashed := digest(offered))
        # It may just have been made on another server.
        if (key := key or (await service.keys.get("", _RETRY_SECONDS)).get(hashed)) is None:
            return _WRONG_KEY
        usage_of(scope).key = key
        _refuse_beyond_scope(key, scope["method"], path)
        return None


def _refuse_beyond_scope(key: KeyInfo, method: str, path: str) -> None:
    """The routes of one job check for themselves that it is the key's own."""
    scores = (method, path) == ("POST", "/predict") or path.startswith("/jobs/")
    needed = "predict" if scores else "admin" if f"{path}/".startswith("/keys/") else "write"
    if _SCOPES.index(key["scope"]) < _SCOPES.index(needed):
        raise RefusalError(
            "forbidden", f"This call needs a key of the scope `{needed}`, and this one has `{key['scope']}`."
        )


@lru_cache(64)
def _is_local(host: str, origin: str | None, allowed: frozenset[str]) -> bool:
    """A page on another site shows in `Origin`. One whose name was pointed at this machine shows in `Host`."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return False
    return is_loopback(name) and origin in (None, f"http://{host}", f"https://{host}", *allowed)
