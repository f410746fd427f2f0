"""Shortening a step until it is good enough. Newton's method, the lasso, REML and constraints all do it this way."""

from collections.abc import Callable
from typing import TypeVar

Trial = TypeVar("Trial")


def damped(
    trial_at: Callable[[float], Trial],
    is_good: Callable[[Trial, float], bool],
    length: float = 1.0,
    most_trials: int = 50,
    shortening: Callable[[Trial, float], float] = lambda trial, length: 0.5,
) -> tuple[Trial | None, float]:
    """The first good trial, with the share of the whole step that led to it. None if no trial was good."""
    for _ in range(most_trials):
        if is_good(trial := trial_at(length), length):
            return trial, length
        length *= shortening(trial, length)
    return None, 0.0
