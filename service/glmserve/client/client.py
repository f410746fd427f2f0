"""One method for each route. Keyword arguments are the fields of the request, under their own names."""

import os
import ssl
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Self
from urllib.parse import quote, urlsplit

import httpx
import orjson
import pyarrow as pa

from glmserve.client.connection import Connection, Progress
from glmserve.client.results import Dataset, Diagnostics, Estimates, Model, Predictions, announce
from glmserve.client.sending import ARROW, Data, as_text, encoded

if TYPE_CHECKING:
    from glmserve.schemas.diagnostics import Comparison
    from glmserve.schemas.fit import ModelSummary


ExportFormat = Literal["json", "table", "covariance", "tariff", "sql", "onnx"]


def _id(model: Model | Dataset | str) -> str:
    return model if isinstance(model, str) else model.id


def _ids(models: Iterable[Model | str | Iterable[Model | str]]) -> list[str]:
    return [_id(model) for own in models for model in ([own] if isinstance(own, Model | str) else own)]


def _path(kind: str, item: Model | Dataset | str) -> str:
    return f"/{kind}/{quote(_id(item), safe='').replace('.', '%2E')}"


class Client:
    """A model is given as a `Model`, an ID or an alias. A `progress` function hears a share from 0 to 1."""

    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        api_key: str | None = None,
        *,
        timeout: float | None = None,
        retries: int = 4,
        verify: str | os.PathLike[str] | ssl.SSLContext | None = None,
        transport: httpx.BaseTransport | None = None,
    ) -> None:
        """The key is by default GLMSERVE_API_KEY. `timeout` bounds each wait for the server, in seconds.

        `verify` is a file of the certificate authorities to trust for HTTPS, in place of the usual ones.
        """
        if isinstance(verify, str | os.PathLike):
            verify = ssl.create_default_context(cafile=verify)
        url, key = url if "://" in url else f"http://{url}", (api_key or os.environ.get("GLMSERVE_API_KEY", "")).strip()
        http = httpx.Client(
            base_url=url,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(timeout, connect=10),
            verify=verify or True,
            transport=transport,
            trust_env=urlsplit(url).hostname not in ("127.0.0.1", "localhost", "::1"),  # a proxy has no way to these
        )
        self.connection = Connection(http, retries)

    def fit(
        self,
        data: Data | None = None,
        formula: str | None = None,
        *,
        progress: Progress | None = None,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Model:
        options = encoded(data, {"formula": formula, **fields}, repeatable=idempotency_key is not None)
        model = Model(self._json("POST", "/fit", progress, key=idempotency_key, **options))
        announce(model.warnings)
        return model

    def predict(
        self, model: Model | str, data: Data | None = None, *, progress: Progress | None = None, **fields: Any
    ) -> Predictions:
        result = Predictions(
            pa.ipc.open_stream(self.predict_file(model, data, ARROW, progress=progress, **fields).content).read_all()
        )
        announce(result.warnings)
        return result

    def predict_file(
        self, model: Model | str, data: Data | None, accept: str, *, progress: Progress | None = None, **fields: Any
    ) -> httpx.Response:
        """The reply as it came, in the media type `accept`."""
        options = encoded(data, {"model_id": _id(model), **fields})
        options["headers"]["Accept"] = accept
        return self.connection.call("POST", "/predict", progress, **options)

    def diagnose(
        self, model: Model | str, held_out: Data | None = None, *, progress: Progress | None = None, **fields: Any
    ) -> Diagnostics:
        result = Diagnostics(
            self._json("POST", "/diagnostics", progress, **encoded(held_out, {"model_id": _id(model), **fields}))
        )
        announce(result.warnings)
        return result

    def compare(
        self,
        *models: Model | str | Iterable[Model | str],
        held_out: Data | None = None,
        progress: Progress | None = None,
        **fields: Any,
    ) -> "Comparison":
        """The models may come one by one or in a list."""
        options = encoded(held_out, {"model_ids": _ids(models), **fields})
        result: Comparison = self._json("POST", "/compare", progress, **options)
        announce(result["warnings"])
        return result

    def effects(
        self, model: Model | str, data: Data | None = None, *, progress: Progress | None = None, **fields: Any
    ) -> Estimates:
        reply = self._json("POST", "/effects", progress, **encoded(data, {"model_id": _id(model), **fields}))
        announce(reply["warnings"])
        return Estimates(reply)

    def test(self, model: Model | str, hypotheses: str | Sequence[str], **fields: Any) -> Estimates:
        reply = self._json("POST", "/test", json={"model_id": _id(model), "hypotheses": hypotheses, **fields})
        announce(reply["warnings"])
        return Estimates(reply)

    def product(self, *models: Model | str | Iterable[Model | str], **fields: Any) -> Model:
        return Model(self._json("POST", "/models", json={"product": _ids(models), **fields}))

    def report(self, model: Model | str, *, progress: Progress | None = None, **options: Any) -> str:
        return self.connection.call("GET", f"{_path('models', model)}/report", progress, params=as_text(options)).text

    def export(self, model: Model | str, format: ExportFormat = "json", **options: str | None) -> bytes:
        query = as_text({"format": format, **options})
        return self.connection.call("GET", f"{_path('models', model)}/export", params=query).content

    def import_model(self, exported: bytes | Mapping[str, Any]) -> Model:
        return Model(
            self._json("POST", "/models", content=exported if isinstance(exported, bytes) else orjson.dumps(exported))
        )

    def upload(self, data: Data | None = None, *, progress: Progress | None = None, **fields: Any) -> Dataset:
        dataset = Dataset(self._json("POST", "/datasets", progress, **encoded(data, fields)))
        announce(dataset.reply["warnings"])
        return dataset

    def model(self, model_id: str) -> Model:
        return Model(self._json("GET", _path("models", model_id)))

    def dataset(self, dataset_id: str) -> Dataset:
        return Dataset(self._json("GET", _path("datasets", dataset_id)))

    def models(self, *, tag: str | None = None, created_before: str | None = None) -> Iterator["ModelSummary"]:
        return self._listed("/models", as_text({"tag": tag, "created_before": created_before}))

    def datasets(self) -> Iterator[Dataset]:
        return map(Dataset, self._listed("/datasets", {}))

    def delete(self, item: Model | Dataset | str) -> None:
        self.connection.call("DELETE", _path("datasets" if _id(item).startswith("data_") else "models", item))

    def aliases(self) -> dict[str, str]:
        return {alias["name"]: alias["model_id"] for alias in self._listed("/aliases", {})}

    def set_alias(self, name: str, model: Model | str) -> None:
        self.connection.call("PUT", _path("aliases", name), json={"model_id": _id(model)})

    def delete_alias(self, name: str) -> None:
        self.connection.call("DELETE", _path("aliases", name))

    def close(self) -> None:
        self.connection.http.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _json(self, method: str, path: str, progress: Progress | None = None, **options: Any) -> Any:
        return orjson.loads(self.connection.call(method, path, progress, **options).content)

    def _listed(self, path: str, query: dict[str, str]) -> Iterator[Any]:
        while True:
            page = self._json("GET", path, params=query)
            yield from page["items"]
            if page["next_cursor"] is None:
                return
            query = {**query, "cursor": page["next_cursor"]}
