PYTHON ?= python3
COMMITS ?= 3
BIN := .venv/bin
# The tests start hundreds of processes, which would each compile our source.
PYTEST := PYTHONDONTWRITEBYTECODE= $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: install run test test-slow test-downloads lint

install: .venv/installed

# An older pip searches on and on where Python is too old.
.venv/installed: pyproject.toml constraints.txt
	@echo 'Installing torch and the other packages into .venv. That can take some minutes.'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -qq 'pip>=23.2'
	$(BIN)/pip install -qq -c constraints.txt -e '.[dev]'
	@touch $@

# asv's status 2 is a failed case, which the site should show.
run: install
	@echo 'Measuring the last $(COMMITS) commits, and then building the site. That takes a few minutes.'
	@$(BIN)/asv run "HEAD --max-count=$(COMMITS)" || [ $$? = 2 ]
	@$(BIN)/asv publish

test: install
	$(PYTEST) -m 'not slow and not downloads'

test-slow: install
	$(PYTEST) -m slow

test-downloads: install
	$(BIN)/pip install -c constraints.txt transformers diffusers onnx onnxscript onnxruntime
	$(BIN)/pytest -m downloads

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
