"""Linear basis-function models and generalised linear models over HTTP."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from glmserve.client import Client, GlmserveError, GlmserveWarning

__all__ = ["Client", "GlmserveError", "GlmserveWarning"]


def __getattr__(name: str) -> object:
    """The client is loaded on first use, so that the command starts quickly."""
    if name not in __all__:
        raise AttributeError(f"module 'glmserve' has no attribute {name!r}")
    from glmserve import client

    return getattr(client, name)
