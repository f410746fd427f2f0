PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: serve test lint bench study openapi
.PRECIOUS: .venv/.group-%

serve: .venv/.installed
	$(BIN)/glmserve serve $(ARGS)

test: .venv/.group-test
	$(BIN)/pytest $(ARGS)

lint: .venv/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The two variables, where a machine sets them, hold the peers' BLAS to older kernels.
bench: .venv/.group-bench .venv/mlserver/.installed
	env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE $(BIN)/python -m benchmarks $(ARGS)

study: .venv/.group-bench
	$(BIN)/python -m benchmarks.study $(ARGS)

openapi: .venv/.installed
	$(BIN)/glmserve openapi > openapi/openapi.json

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(INSTALL) "pip>=25.1"
	$(INSTALL) --editable .
	touch $@

# A peer whose requirements clash with the service's.
.venv/mlserver/.installed: benchmarks/peers/mlserver.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --no-deps --requirement benchmarks/peers/mlserver.txt
	touch $@

.venv/.group-%: .venv/.installed
	$(INSTALL) --group $* --editable ".[dask,onnx,postgres]"
	touch $@
