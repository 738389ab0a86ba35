# Each target sets up what it needs in .venv.
VENV ?= .venv
PYTHON ?= python3
BIN := $(VENV)/bin
SOURCES := pyproject.toml setup.py $(wildcard csrc/*.* csrc/*/*.*)

# pip compiles nothing, which saves minutes, so Python has to keep what it compiles at first use.
unexport PYTHONDONTWRITEBYTECODE

PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test test-all test-gpu lint

$(VENV)/.runtime: $(SOURCES)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable .
	touch $@

$(VENV)/.development: $(SOURCES)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile --editable '.[dev]'
	touch $(VENV)/.runtime $@

demo: $(VENV)/.runtime
	$(BIN)/accelerate launch --num_processes 1 --num_machines 1 --dynamo_backend no \
		-m obj2seq train --data scenes --model nano --minutes 4.5 --out runs/demo
	$(BIN)/obj2seq evaluate runs/demo --data scenes
	$(BIN)/obj2seq predict runs/demo --draw runs/demo-pictures \
		"$$($(BIN)/python -c 'from obj2seq.data.scenes import scenes_folder; print(scenes_folder())')/val/*-00000?.jpg"

test: $(VENV)/.development
	$(PYTEST) -m 'not slow'

test-all: $(VENV)/.development
	$(PYTEST)

test-gpu: $(VENV)/.development
	$(BIN)/python -c 'import torch; assert torch.cuda.is_available(), "no CUDA device is visible"'
	$(BIN)/pytest -m gpu
	$(BIN)/python benchmarks/gpu.py $(if $(DATA),--data $(DATA))

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
