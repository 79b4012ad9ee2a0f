PYTHON ?= python3
VENV ?= .venv
REPORT ?= qualification.md
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
CORE := $(VENV)-core-$(shell $(PYTHON) -c 'import sys; print(sys.implementation.cache_tag)')
OLDEST := $(VENV)-oldest-dpctl

# The tests start hundreds of processes, each of which would compile devtimer again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-core lint test-cuda test-xpu test-oldest-dpctl qualify

demo: $(VENV)/.demo
	@$(BIN)/python examples/demo.py

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -m 'not slow and not alone' -n 2 --dist loadfile
	$(BIN)/python -m pytest -q -m 'not slow and alone'

# These tests wait for much of their time, so two cores serve four of them.
test-slow: $(VENV)/.dev
	$(BIN)/python -m pytest -q -m 'slow and not alone' -n 4 --dist worksteal
	$(BIN)/python -m pytest -q -m 'slow and alone'

# The part of `make test` that needs no framework, in a small environment for this PYTHON.
test-core: $(CORE)/.core
	$(CORE)/bin/python -m pytest -q -m 'not (slow or framework or alone)' -n 2 --dist loadfile
	$(CORE)/bin/python -m pytest -q -m 'not (slow or framework) and alone'

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For a GPU machine. They install nothing: PYTHON must have pytest and the framework.
qualify:
	@$(PYTHON) tools/qualify.py --output "$(REPORT)"

test-cuda:
	$(PYTHON) -m pytest -q -m cuda tests/adapters tests/ops/test_catalogue.py tests/ops/test_frameworks.py

test-xpu:
	$(PYTHON) -m pytest -q -m xpu tests/adapters/test_xpu.py

# dpctl 0.18 does not find its own libraries, and does not say that it needs those of 2025.0.
# MALLOC_PERTURB_ makes a use of freed memory fail, where it would otherwise depend on luck.
test-oldest-dpctl: $(OLDEST)/.dpctl
	MALLOC_PERTURB_=165 LD_LIBRARY_PATH=$(abspath $(OLDEST))/lib \
		$(OLDEST)/bin/python -m pytest -q tests/adapters/test_dpctl.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.dev: pyproject.toml requirements-dev.txt requirements-core.txt | $(BIN)/python
	$(PIP) --no-compile -r requirements-dev.txt
	@touch $@

$(CORE)/.core: pyproject.toml requirements-core.txt
	$(PYTHON) -m venv $(CORE)
	$(CORE)/bin/python -m pip install --quiet --no-compile -e '.[ops]' -r requirements-core.txt
	@touch $@

$(OLDEST)/.dpctl: requirements-oldest-dpctl.txt
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet --no-compile -r requirements-oldest-dpctl.txt
	@touch $@

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(PIP) -e .
	@if nvidia-smi -L >/dev/null 2>&1; then $(PIP) torch numpy; else \
		echo "Installing a SYCL runtime, which takes a minute or two"; \
		$(PIP) --only-binary :all: -e '.[sycl-cpu]' || echo "It has no wheels here"; fi
	@touch $@
