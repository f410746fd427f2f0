"""Small predictions, answered in the server's own process."""

import numpy as np

from glmserve.api.decoding import decode
from glmserve.api.encoding import as_accepted
from glmserve.api.payload import Payload, Reply
from glmserve.api.service import Service
from glmserve.schemas.predict import PredictRequest
from glmserve.tables.files import looks_like_json
from glmserve.workflows import predict

# A prediction this small takes less time than the hop to a worker would.
_MOST_INLINE_BYTES, _MOST_INLINE_VALUES = 2**14, 20_000


async def predict_at_once(payload: Payload, service: Service) -> Reply | None:
    """None if the request is one for a worker."""
    body = payload.body
    if not (isinstance(body, bytes) and len(body) <= _MOST_INLINE_BYTES and looks_like_json(memoryview(body))):
        return None
    asked, sent = decode(payload, PredictRequest, service.context.limits)
    if asked.interval == "prediction":  # quantiles are searched for, which takes no fixed time
        return None
    model = await service.models.small_model(asked.model_id)
    if (
        sent is None
        or model is None
        or sent.n_rows * len(model.fits) * len(model.terms.functions) > _MOST_INLINE_VALUES
    ):
        return None
    with np.errstate(all="ignore"):
        predictions = predict.predict(asked, service.context.table(asked, sent), model, service.context)
        return as_accepted(predictions, payload.accept, service.context)
