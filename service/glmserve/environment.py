"""How to set up a process that fits models, before its libraries load."""

# Whether fields take their descriptions from their docstrings, which only the OpenAPI document shows.
describes_fields = True

WORKER_ENVIRONMENT = {
    # Rows are spread over threads a block at a time, so BLAS must not add threads of its own.
    **dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"), "1"),
    # Reuse freed memory: touching fresh pages can cost more than the arithmetic done in them.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    "ARROW_DEFAULT_MEMORY_POOL": "system",
}
