# Needs Python 3.11 or later. Everything else is installed into .venv on first use.

PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode
COMPILE := $(BIN)/uv pip compile --quiet --universal --python-version 3.11 --generate-hashes \
	--custom-compile-command "make lock"
AGENTS := tests/clients/agents
MCP_PEERS := tests/slow/npm
NODE_CLIENTS := $(patsubst %/package-lock.json,%/node_modules,$(wildcard tests/clients/node/package-lock.json))

.PHONY: help install install-clients demo test test-model test-clients test-agents test-slow test-live lint bench soak lock

help: ## List these commands. Most take ARGS="…".
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{printf "  make %-14s%s\n", $$1, $$2}'

install: .venv/runtime.stamp ## Install .venv/bin/agentpier.

# .venv/bin comes last on PATH, so that an MCP server can start with `uvx` where uv is not installed.
demo: .venv/runtime.stamp ## Serve, with a scripted model if there is no provider.
	@PATH="$$PATH:$(CURDIR)/$(BIN)" $(BIN)/agentpier serve --demo $(ARGS)

# Much of a test's time is spent waiting, so two cores keep four workers going.
test: .venv/dev.stamp ## Run the tests. Those that need a missing program skip.
	$(BIN)/pytest -n 5 --dist worksteal --ignore $(AGENTS) --ignore tests/slow $(ARGS)

test-model: .venv/dev.stamp ## Build the small model for the tests that use a real Ollama.
	PYTHONPATH=. $(BIN)/python .ci/prepare_model.py

test-clients: install-clients ## Test with other people's SDKs.
	$(BIN)/pytest tests/clients --ignore $(AGENTS) $(ARGS)

test-agents: .venv/dev.stamp $(AGENTS)/node_modules ## Test with real coding agents.
	$(BIN)/pytest -n 2 --dist worksteal $(AGENTS) $(ARGS)

test-slow: .venv/dev.stamp $(MCP_PEERS)/node_modules ## Run the tests that need big programs or many processes.
	$(BIN)/pytest -n 3 --dist worksteal tests/slow $(ARGS)

test-live: .venv/dev.stamp ## Test against the providers whose keys are set. This costs money.
	AGENTPIER_LIVE=1 $(BIN)/pytest tests/providers/test_behaviour.py $(ARGS)

lint: .venv/dev.stamp ## Check style, types and the direction of imports.
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/dev.stamp ## Measure the gateway beside its peers.
	$(BIN)/python -m benchmarks $(ARGS)

soak: .venv/dev.stamp ## Look for leaks under a long load.
	$(BIN)/python -m benchmarks.soak $(ARGS)

lock: .venv/installer.stamp ## Update requirements/ from pyproject.toml. ARGS=--upgrade moves all.
	$(COMPILE) $(ARGS) --group installer -o requirements/installer.txt
	$(COMPILE) $(ARGS) pyproject.toml -o requirements/runtime.txt
	$(COMPILE) $(ARGS) --group dev -c requirements/runtime.txt -o requirements/dev.txt
	$(COMPILE) $(ARGS) --group clients -c requirements/runtime.txt -c requirements/dev.txt \
		-o requirements/clients.txt

install-clients: .venv/clients.stamp $(NODE_CLIENTS)

# A stamp says that one lock file is installed, so nothing is installed again until that changes.
.venv/installer.stamp: requirements/installer.txt
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Python 3.11 or later is needed: run make PYTHON=/path/to/it")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --disable-pip-version-check --require-hashes -r $<
	@touch $@

.venv/runtime.stamp: requirements/runtime.txt | .venv/installer.stamp
	$(INSTALL) --require-hashes -r $<
	$(INSTALL) --no-deps --editable .
	@$(BIN)/python -m compileall -q app
	@touch $@

.venv/dev.stamp: requirements/dev.txt | .venv/runtime.stamp
	$(INSTALL) --require-hashes -r $<
	@touch $@

.venv/clients.stamp: requirements/clients.txt | .venv/dev.stamp
	$(INSTALL) --require-hashes -r $<
	@touch $@

%/node_modules: %/package-lock.json
	cd $* && npm ci --no-audit --no-fund --ignore-scripts

# Only opencode needs its install script. Gemini CLI's optional parts would download or compile.
$(AGENTS)/node_modules: $(AGENTS)/package-lock.json
	cd $(AGENTS) && npm ci --no-audit --no-fund --ignore-scripts && npm rebuild opencode-ai
