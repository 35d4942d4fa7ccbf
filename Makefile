PYTHON ?= python3
CONFIG ?= configs/omni.yaml
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: serve test lint test-install accuracy bench-serving bench-engines lock

serve: $(INSTALLED)
	@exec $(BIN)/omni-ray serve $(CONFIG)

test: lint
	$(BIN)/pytest

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The git half installs the last commit, not the working tree.
test-install: $(INSTALLED)
	$(BIN)/pytest -m slow tests/e2e/test_install.py

accuracy: $(INSTALLED)
	$(BIN)/python -m benchmarks.accuracy $(or $(AUDIO),$(error give a folder as AUDIO=...))

bench-serving bench-engines: bench-%: $(INSTALLED)
	$(BIN)/python -m benchmarks.$*

# Pins whatever is installed in .venv now.
lock:
	$(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@
