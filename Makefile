PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
STAMP := $(VENV)/.installed
export PATH := $(BIN):$(PATH)

.PHONY: setup demo test lint corpus bench

setup: $(STAMP)

# torch goes in first: asked for by another package, it would come as the newest release.
$(STAMP): pyproject.toml
	test -x "$(BIN)/python" || $(PYTHON) -m venv "$(VENV)"
	"$(BIN)/python" -m pip install --quiet torch==2.13.0
	"$(BIN)/python" -m pip install --quiet -e '.[dev]'
	touch "$@"

demo: setup
	"$(BIN)/shapebisect" reduce docs/examples/train.py --fix --python "$(BIN)/python"

test: setup
	"$(BIN)/pytest" -n 2 --dist worksteal -m "not corpus" $(ARGS)

lint: setup
	"$(BIN)/ruff" check . corpus/*.py
	"$(BIN)/ruff" format --check . corpus/*.py
	"$(BIN)/mypy"
	"$(BIN)/mypy" --untyped-calls-exclude=nbformat corpus/*.py benchmarks/*.py benchmarks/slips/*.py benchmarks/slips/kinds
	"$(BIN)/lint-imports"

corpus: setup
	$(if $(ARGS),,"$(BIN)/pytest" -n 2 -m corpus)
	"$(BIN)/python" -m corpus.run $(ARGS)

bench: setup
	@"$(BIN)/python" -m benchmarks.run $(ARGS)
