"""Serving under a path prefix, whether or not the proxy in front takes it off."""

from starlette.types import ASGIApp, Message, Receive, Scope, Send


def bare_path(scope: Scope) -> str:
    path: str = scope["path"]
    return path.removeprefix(scope["root_path"])


class Prefix:
    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app, self._prefix = app, prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_prefix(message: Message) -> None:
            if "headers" in message:
                message["headers"] = [
                    (name, self._prefix.encode() + value if name == b"location" else value)
                    for name, value in message["headers"]
                ]
            await send(message)

        if scope["type"] == "http":
            has_it = f"{scope['path']}/".startswith(f"{self._prefix}/")
            bare = (scope["path"].removeprefix(self._prefix) if has_it else scope["path"]) or "/"
            scope["root_path"], scope["path"] = self._prefix, self._prefix + bare
        await self._app(scope, receive, send_with_prefix)
