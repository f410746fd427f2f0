"""glmserve: linear basis-function models and generalised linear models over HTTP."""
