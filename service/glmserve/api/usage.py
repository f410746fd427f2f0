"""Who made a request and what it used, for its line in the log and for the metrics."""

from dataclasses import dataclass
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector
from starlette.types import Scope

from glmserve.api.payload import Reply
from glmserve.schemas.keys import KeyInfo
from glmserve.store.interface import is_model_id

_BUCKETS = (0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 300)


@dataclass(slots=True)
class Usage:
    """`key` is None for the server's own key, and where there is none."""

    key: KeyInfo | None = None
    model_id: str | None = None
    alias: str | None = None
    n_rows: int = 0
    n_unanswered: int = 0

    def name_model(self, name: str, model_id: str) -> None:
        self.model_id, self.alias = model_id, None if is_model_id(name) else name

    def count(self, reply: Reply) -> None:
        self.n_rows, self.n_unanswered = reply.n_rows, reply.n_unanswered

    @property
    def key_name(self) -> str | None:
        return self.key["name"] if self.key else None

    @property
    def logged(self) -> dict[str, str]:
        fields = {"key": self.key_name, "model_id": self.model_id, "alias": self.alias}
        return {name: value for name, value in fields.items() if value is not None}


def usage_of(scope: Scope) -> Usage:
    usage: Usage = scope["usage"]
    return usage


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"glmserve_{name}", text, labels, registry=registry)

        def gauge(name: str, text: str) -> Gauge:
            return Gauge(f"glmserve_{name}", text, registry=registry)

        def histogram(name: str, text: str, label: str) -> Histogram:
            return Histogram(f"glmserve_{name}", text, [label], registry=registry, buckets=_BUCKETS)

        self.answered = cache(counter("requests", "Requests answered.", "route", "status").labels)
        self.seconds = cache(histogram("request_seconds", "Time to answer.", "route").labels)
        self.waited = cache(histogram("queue_wait_seconds", "Time spent waiting for a worker.", "kind").labels)
        self.in_progress = gauge("requests_in_progress", "Requests not yet answered.")
        self.tasks = gauge("tasks", "Requests and jobs that have a worker or wait for one.")
        self.store_bytes = gauge("store_bytes", "The size of the database, the datasets and the jobs' results.")
        self.worker_restarts = counter("worker_restarts", "Workers that died or were stopped, and were replaced.")
        by_alias = [
            counter("alias_requests", "Calls of /predict that named an alias.", "alias"),
            counter("alias_rows", "Rows that those calls scored.", "alias"),
            counter("alias_unanswered_rows", "Those of the rows that got no prediction.", "alias"),
        ]
        self._of_alias = cache(lambda alias: [own.labels(alias) for own in by_alias])

    def count_scoring(self, usage: Usage) -> None:
        """Only an alias that exists gets here, so a caller cannot make labels at will."""
        if usage.alias is not None:
            for own, amount in zip(self._of_alias(usage.alias), (1, usage.n_rows, usage.n_unanswered), strict=True):
                own.inc(amount)
