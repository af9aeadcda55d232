PYTHON ?= $(shell command -v python3.11 || echo python3)
BIN := .venv/bin
READY := .venv/.ready

.PHONY: install demo test test-slow test-flink soak lint check-infra bench bench-shapes bench-commands bench-watch bench-log bench-correction bench-review docs lock

install: $(READY)

demo: $(READY)
	$(BIN)/platelog demo

test: $(READY)
	$(BIN)/platelog fetch-models
	$(BIN)/pytest -n 3 --dist loadfile -m "not slow and not soak" --ignore tests/cluster

test-slow: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder -m "slow and not soak"

test-flink: $(READY)
	$(BIN)/pytest -m "not soak" tests/cluster

soak: $(READY)
	$(BIN)/pytest -m soak

check-infra: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" infra/check

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks.camera_day $(STUDY)

bench-shapes bench-commands: bench-%: $(READY)
	$(BIN)/python -m benchmarks.$* "$(PLATELOG_DATA)" $(FOLDER)

bench-watch: $(READY)
	$(BIN)/python -m benchmarks.cameras $(STUDY)

bench-log: $(READY)
	$(BIN)/python -m benchmarks.large_log $(LOG)

bench-correction: $(READY)
	$(BIN)/python -m benchmarks.corrected_mean

bench-review: $(READY)
	$(BIN)/python -m benchmarks.review_day $(LOG)

docs: $(READY)
	$(BIN)/python -m platelog.schemas.dictionary > docs/data-dictionary.md
	$(BIN)/python -m platelog.cli.reference > docs/reference.md

lock:
	$(BIN)/uv pip compile pyproject.toml --extra train --group dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o requirements.lock

# Compiled bytecode makes TensorFlow and Beam start two to four times as fast.
$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock uv
	$(BIN)/uv pip install --python $(BIN)/python --compile-bytecode -r requirements.lock -e .
	touch $@
