# The Python of .python-version, or else the default one. That is asked from outside the checkout,
# where pyenv does not insist on the version in that file.
WHERE := -c 'import sys; print(sys.executable)'
PYTHON ?= $(shell python$$(cat .python-version) $(WHERE) 2>/dev/null || (cd / && python3 $(WHERE)))
BIN := .venv/bin
# Libraries of single tests, which not every Python has or can build. Those tests then skip.
OPTIONAL := onnxruntime scikit-image pyjpegls

.PHONY: demo test lint bench reproduce

demo: .venv/.installed ## Train on phantoms, or on KNEEOA_DATA
	$(BIN)/python train.py task=3class $(if $(KNEEOA_DATA),,experiment=demo)

test: .venv/.installed-dev
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses=2 --dist=loadfile

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

bench: .venv/.installed-dev ## Needs KNEEOA_DATA, the kneeKL224 folder; see docs/measurements.md
	$(BIN)/python scripts/bench.py
	$(BIN)/python scripts/waits.py
	$(BIN)/python scripts/bench_predict.py
	$(BIN)/python scripts/time_review.py

reproduce: .venv/.installed ## Needs KNEEOA_DATA too; see docs/results.md
	$(BIN)/pip install --quiet --editable '.[reproduce]'
	$(BIN)/python scripts/reproduce.py

$(BIN)/python:
	"$(PYTHON)" -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[dev,tensorboard,wandb,mlflow,optuna,joblib,submitit]'
	for name in $(OPTIONAL); do \
		$(BIN)/pip install --quiet --only-binary=scikit-image $$name >/dev/null 2>&1 \
			|| echo "$$name cannot be installed here, so its tests will skip."; \
	done
	touch $@ .venv/.installed
