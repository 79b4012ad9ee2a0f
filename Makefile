PYTHON ?= python3
VENV ?= .venv
REPORT ?= qualification.md
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test test-slow lint test-cuda test-xpu test-oldest-dpctl qualify

demo: $(VENV)/.demo
	@$(BIN)/python examples/demo.py

test: $(VENV)/.dev
	$(BIN)/python -m pytest -q -m 'not slow'

test-slow: $(VENV)/.dev
	$(BIN)/python -m pytest -q -m slow

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# For a GPU machine. They install nothing: PYTHON must have pytest and the framework.
qualify:
	@$(PYTHON) tools/qualify.py --output "$(REPORT)"

test-cuda:
	$(PYTHON) -m pytest -q -m cuda tests/adapters tests/ops/test_catalogue.py

test-xpu:
	$(PYTHON) -m pytest -q -m xpu tests/adapters/test_xpu.py

# dpctl 0.18 does not find its own libraries, and does not say that it needs those of 2025.0.
# MALLOC_PERTURB_ makes a use of freed memory fail, where it would otherwise depend on luck.
OLDEST := $(abspath $(VENV))-oldest-dpctl
test-oldest-dpctl:
	$(PYTHON) -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet -r requirements-oldest-dpctl.txt
	MALLOC_PERTURB_=165 LD_LIBRARY_PATH=$(OLDEST)/lib \
		$(OLDEST)/bin/python -m pytest -q tests/adapters/test_dpctl.py

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.dev: pyproject.toml requirements-dev.txt | $(BIN)/python
	$(PIP) -r requirements-dev.txt
	@touch $@

$(VENV)/.demo: pyproject.toml | $(BIN)/python
	$(PIP) -e .
	@if nvidia-smi -L >/dev/null 2>&1; then $(PIP) torch numpy; else \
		echo "Installing a SYCL runtime, which takes a minute or two"; \
		$(PIP) --only-binary :all: -e '.[sycl-cpu]' || echo "It has no wheels here"; fi
	@touch $@
