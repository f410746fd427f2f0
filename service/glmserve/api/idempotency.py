"""`Idempotency-Key`: a request that is sent again gets its first answer, and stores nothing more."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from operator import itemgetter

import orjson
import xxhash
from python_multipart.multipart import parse_options_header

from glmserve.api.decoding import body_of
from glmserve.api.multipart import split_parts
from glmserve.api.payload import Payload, Reply
from glmserve.core.limits import Limits
from glmserve.store.interface import Receipt, RepeatedKeyError, is_model_id
from glmserve.tables.writing import to_json
from glmserve.workflows.context import Context

Task = Callable[[Payload, Context], Reply]


def created(identifier: str, body: bytes) -> Reply:
    kind = "models" if is_model_id(identifier) else "datasets"
    return Reply(body, 201, {"Location": f"/{kind}/{identifier}"})


def idempotent(task: Task) -> Task:
    """Two copies that arrive together both run, and the store lets only the first commit."""

    @wraps(task)
    def once(payload: Payload, context: Context) -> Reply:
        if payload.key is None:
            return task(payload, replace(context, receipt=Receipt(payload.job_id)))
        receipt = Receipt(payload.job_id, f"{task.__name__} {payload.key}", _fingerprint(payload, context.limits))
        while (made := context.store.made_with(receipt)) is None:
            try:
                return task(payload, replace(context, receipt=receipt))
            except RepeatedKeyError:
                continue
        store = context.store
        return created(made, store.model_reply(made) if is_model_id(made) else to_json(store.dataset(made)))

    return once


def _fingerprint(payload: Payload, limits: Limits) -> str:
    """Of a form's parts rather than its bytes, since each attempt draws a new boundary, and in any order."""
    media, options = parse_options_header(payload.content_type)
    parts = [("", memoryview(body := body_of(payload, limits)))]
    if media == b"multipart/form-data":
        parts = [(part.name, part.content) for part in split_parts(body, options.get(b"boundary", b""))]
    digests = [(name, xxhash.xxh3_128_hexdigest(content)) for name, content in parts]
    return xxhash.xxh3_128_hexdigest(orjson.dumps([sorted(own, key=itemgetter(0)) for own in (payload.query, digests)]))
