PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench reproduce

demo: .venv/.installed ## Train on phantoms, or on KNEEOA_DATA
	$(BIN)/python train.py task=3class

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses=2 --dist=loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed ## Needs KNEEOA_DATA, the kneeKL224 folder; see docs/measurements.md
	$(BIN)/python scripts/bench.py
	$(BIN)/python scripts/overheads.py
	$(BIN)/python scripts/bench_predict.py

reproduce: .venv/.installed-dev ## Needs KNEEOA_DATA too; see docs/results.md
	$(BIN)/python scripts/reproduce.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev,reproduce,tensorboard,optuna,joblib,submitit]'
	touch $@ .venv/.installed
