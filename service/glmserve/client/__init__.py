"""A client for Python. It loads nothing of the service."""

from glmserve.client.client import Client
from glmserve.client.connection import GlmserveError
from glmserve.client.results import Dataset, Diagnostics, GlmserveWarning, Model, Predictions

__all__ = ["Client", "Dataset", "Diagnostics", "GlmserveError", "GlmserveWarning", "Model", "Predictions"]
