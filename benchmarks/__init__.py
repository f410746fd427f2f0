"""Times a real glmserve server beside other libraries: `python -m benchmarks --help`."""
