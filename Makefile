# Each target sets up what it needs in a local environment.
PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= mcp,web
FUZZ_SECONDS ?= 600
BIN := $(VENV)/bin
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python

# Containers often set this, and each process would then compile the tests, and much else, again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-slow test-core lint bench soak fuzz

demo: $(VENV)/.runner
	@PATH="$(abspath $(BIN)):$$PATH" sh examples/demo.sh

# A test is in `make test` unless it is marked `slow`. CI also runs those marked `core` on other Pythons.
test: MARKERS := not slow
test-slow: MARKERS := slow
test-core: MARKERS := core

# Most tests start the command, which is twice as slow without bytecode.
# `worksteal` gives each process neighbouring tests, so a module's fixtures are seldom built twice.
test test-slow test-core: $(VENV)/.tests
	@$(BIN)/python -m compileall -q hermes_runner sandbox tools
	$(BIN)/pytest --numprocesses auto --dist worksteal -m "$(MARKERS)" $(TESTS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.bench
	$(BIN)/python benchmarks/local.py $(PARTS)

soak: $(VENV)/.runner
	$(BIN)/python tests/reliability/storm.py 1000000

fuzz: export PYTHONPATH := tests
fuzz: $(VENV)/.fuzz
	$(BIN)/python tests/reliability/fuzz.py frames -max_total_time=$(FUZZ_SECONDS)
	$(BIN)/python tests/reliability/fuzz.py replies -max_total_time=$(FUZZ_SECONDS)
	$(BIN)/python tests/reliability/fuzz_asks.py -max_total_time=$(FUZZ_SECONDS)
	$(BIN)/python tests/reliability/fuzz_mcp.py -max_total_time=$(FUZZ_SECONDS)
	$(BIN)/python tests/gateway/fuzz.py -max_total_time=$(FUZZ_SECONDS)

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check uv

$(VENV)/.runner: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.tests: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[$(EXTRAS)]' --group test
	@touch $@

$(VENV)/.lint: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[all]' --group test --group lint
	@touch $@

$(VENV)/.bench $(VENV)/.fuzz: $(VENV)/.%: pyproject.toml | $(BIN)/uv
	$(INSTALL) --editable '.[mcp,web]' --group $*
	@touch $@
