# Each target sets up what it needs in a local environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

.PHONY: demo test lint bench soak fuzz

demo: $(VENV)/.runner
	@PATH="$(abspath $(BIN)):$$PATH" sh examples/demo.sh

test: $(VENV)/.tests
	$(BIN)/pytest --numprocesses auto $(TESTS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(VENV)/.runner: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.tests: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[mcp,web]' --group test
	@touch $@

$(VENV)/.lint: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[all]' --group test --group lint
	@touch $@
