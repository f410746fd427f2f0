"""HTTP: routes, request decoding, errors and the worker pool. It holds no statistics."""
