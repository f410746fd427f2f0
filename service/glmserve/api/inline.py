"""Small predictions, answered in the server's own process, which takes less time than the hop to a worker would."""

import numpy as np

from glmserve.api.decoding import decode
from glmserve.api.encoding import as_accepted
from glmserve.api.payload import Payload, Reply
from glmserve.api.service import Service
from glmserve.api.usage import Usage
from glmserve.schemas.predict import PredictRequest
from glmserve.tables.files import looks_like_json
from glmserve.workflows import predict
from glmserve.workflows.effort import are_few

_MOST_BYTES, _MOST_CELLS, _LONGEST_TEXT = 2**14, 200_000, 1000


async def predict_at_once(payload: Payload, service: Service, usage: Usage) -> Reply | None:
    """None if the request is one for a worker."""
    if not _is_quick_to_read(payload):
        return None
    asked, sent = decode(payload, PredictRequest, service.context.limits)
    cached = await service.models.get(asked.model_id)
    usage.name_model(asked.model_id, cached.model_id)
    if sent is None or cached.model is None or not are_few(asked, sent.n_rows, cached.model):
        return None
    with np.errstate(all="ignore"):
        predictions = predict.predict(asked, service.context.table(asked, sent), cached.model, service.context)
        return as_accepted(predictions, payload.accept, service.context)


def _is_quick_to_read(payload: Payload) -> bool:
    body = payload.body
    if not (isinstance(body, bytes) and len(body) <= _MOST_BYTES and looks_like_json(memoryview(body))):
        return False
    # Rows that each name other columns make a table of rows times columns, and some encodings are slow to undo.
    is_utf8 = "charset" not in (media := payload.content_type.lower()) or media.endswith("utf-8")
    is_plain = is_utf8 and not payload.is_gzipped and not any(name == "encoding" for name, _ in payload.query)
    has_long_text = (
        len(body) > _LONGEST_TEXT
        and max(map(len, body.replace(b'\\"', b"").split(b'"')[1::2]), default=0) > _LONGEST_TEXT
    )
    return is_plain and not has_long_text and body.count(b"{") * body.count(b":") <= _MOST_CELLS
