"""Named API keys."""

import asyncio

from fastapi import APIRouter, Request, Response

from glmserve.api.openapi import documented
from glmserve.api.routes.queries import NO_QUERY
from glmserve.api.service import service_of
from glmserve.schemas.keys import KeyPage, KeyRequest, NewKey
from glmserve.store.keys import Keys

router = APIRouter(tags=["Keys"], dependencies=NO_QUERY)


@router.post("/keys", **documented("create_key", NewKey, status=201, body=KeyRequest, is_idempotent=False))
async def create_key(request: Request, response: Response) -> NewKey:
    """Make a key. Only its hash is stored, so this is the one time that it is shown."""
    service = service_of(request)
    made = await asyncio.to_thread(Keys(service.store.connections).create, await service.fields(request, KeyRequest))
    await service.keys.renew("")
    response.headers["Cache-Control"] = "no-store"
    return made


@router.get("/keys", **documented("list_keys", KeyPage))
def list_keys(request: Request) -> KeyPage:
    """List the keys, oldest first, without their secrets."""
    return KeyPage(items=[*Keys(service_of(request).store.connections).by_digest().values()], next_cursor=None)


@router.delete("/keys/{key_id}", **documented("revoke_key", None, status=204))
async def revoke_key(request: Request, key_id: str) -> None:
    """Revoke a key: at once on this server, and within a second on the others."""
    service = service_of(request)
    await asyncio.to_thread(Keys(service.store.connections).revoke, key_id)
    await service.keys.renew("")
