PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# The lock file is made by uv, and uv installs it several times faster than pip does.
UV := uv==0.13.15

.PHONY: install demo lint test test-slow test-all docs reference lock chaos validate bench

install: $(INSTALLED)

$(INSTALLED): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "simsweep needs Python 3.11 or newer. Try: make PYTHON=python3.11")'
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/python -m pip install --quiet $(UV); }
	$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -r requirements.lock
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --reinstall -e .
	$(BIN)/python -m compileall -q simsweep flows tasks sim_core
	touch $@

demo: install
	$(BIN)/simsweep run examples/segregation/experiment.yaml --out results/demo
	@echo
	@echo "Each row is ten towns of 2,000 residents, who move if fewer than the share 'homophily'"
	@echo "of their neighbours are like them. 'similarity' is the share that they end up with:"
	@echo "wanting 30% gives about 75%. To change it, edit examples/segregation/experiment.yaml."

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install
	$(BIN)/pytest -q -n 3 --dist loadgroup --durations=10 -m "not slow"

test-slow: install
	$(BIN)/pytest -q -n 2 --dist loadgroup --durations=10 -m slow

test-all: lint docs test test-slow

docs: install
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site
	@echo "The manual is at site/index.html."

reference: install
	$(BIN)/python -m docs.generate

chaos: install
	$(BIN)/python -m benchmarks.chaos

validate: install
	$(BIN)/python -m benchmarks.validation $(if $(GAMES),--games "$(GAMES)")

bench: install
	$(BIN)/python -m benchmarks.speed $(BENCH)

lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--all-extras --group dev pyproject.toml -o requirements.lock
