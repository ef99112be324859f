PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench

demo: .venv/.installed ## Train on phantoms, or on KNEEOA_DATA
	$(BIN)/python train.py task=3class

test: .venv/.installed-dev
	$(BIN)/pytest -q

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/.installed ## Needs KNEEOA_DATA, the kneeKL224 folder; see docs/measurements.md
	$(BIN)/python scripts/bench.py
	$(BIN)/python scripts/overheads.py

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev,tensorboard,optuna,joblib,submitit]'
	touch $@ .venv/.installed
