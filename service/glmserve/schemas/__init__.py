"""The shapes of requests, replies and stored models."""
