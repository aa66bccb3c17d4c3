PYTHON ?= python3
BIN := .venv/bin
OLDEST := .venv-oldest
ARGS ?= -m model=gpt2,distilgpt2 threshold=0.95,0.99

.PHONY: setup run test test-slow test-oldest lint

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	@# On every core, unlike pip. Libraries' own tests are never imported, and some do not compile.
	$(BIN)/python -m compileall -q -j 0 -x '/(tests?|testing/_internal)/' .venv/lib src
	touch $@

run: setup
	$(BIN)/python -m effdim.run $(ARGS)

test: setup
	$(BIN)/pytest -n 2 --dist worksteal

# More workers than cores, since these tests often wait for a server or a timeout.
test-slow: setup
	$(BIN)/pytest -n 3 --dist worksteal -m slow

test-oldest: $(OLDEST)/installed
	PYTHONDONTWRITEBYTECODE= $(OLDEST)/bin/pytest -n 2 --dist worksteal

# Each "name>=version" in pyproject.toml becomes name==version. A name's first floor counts.
$(OLDEST)/installed: pyproject.toml
	$(PYTHON) -m venv $(OLDEST)
	sed -n '/^dependencies/,/^\[project.scripts/p' $< | grep -oE '"[a-z_-]+>=[0-9.]+' \
		| sed 's/"//; s/>=/==/' | sort -s -u -t= -k1,1 > $(OLDEST)/floors.txt
	$(OLDEST)/bin/pip install --quiet --no-compile --constraint $(OLDEST)/floors.txt --editable ".[test]"
	touch $@

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-logo
	$(BIN)/mypy
