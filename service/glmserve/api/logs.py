"""The log: one line of JSON for each event."""

import logging
import traceback
from datetime import UTC, datetime
from pathlib import Path

import orjson


class TaskError(Exception):
    """A fault of the service's own, raised in a worker. Its one argument is the `origin` of the worker's exception."""


def origin(error: BaseException) -> list[str]:
    """An exception's type and the calls that led to it. Its text is left out, since that can quote users' data."""
    if isinstance(error, TaskError):
        return list(error.args[0])
    frames = traceback.extract_tb(error.__traceback__)
    calls = [f"{Path(*Path(frame.filename).parts[-2:])}:{frame.lineno} {frame.name}" for frame in frames]
    return [type(error).__name__, *reversed(calls)]


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = record.msg if isinstance(record.msg, dict) else {"message": record.getMessage().strip()}
        line = {
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            **fields,
        }
        if record.exc_info and record.exc_info[1]:
            line["fault"] = origin(record.exc_info[1])
        return orjson.dumps(line).decode()


def configure(log_requests: bool) -> logging.Logger:
    handler = logging.StreamHandler()
    handler.setFormatter(_Json())
    logging.basicConfig(handlers=[handler])
    logging.logProcesses = logging.logThreads = logging.logMultiprocessing = False
    logging.getLogger("uvicorn.error").setLevel(logging.INFO)
    logging.getLogger("glmserve").setLevel(logging.INFO)
    for name in ("glmserve.requests", "glmserve.jobs"):
        logging.getLogger(name).setLevel(logging.INFO if log_requests else logging.WARNING)
    return logging.getLogger("glmserve")
