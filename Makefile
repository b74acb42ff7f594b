PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: try test lint e2e hardware proto manifest clean

try: $(READY)
	$(BIN)/hardpoint try

test: $(READY)
	$(BIN)/pytest -q -n 3

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/generate_wire.py --check

e2e: $(READY)
	tools/testkit exec $(BIN)/pytest -q tests/e2e

hardware: $(READY)
	tools/hwvm run $(BIN)/pytest -q -p no:cacheprovider tests/hardware

proto: $(READY)
	$(BIN)/python tools/generate_wire.py

manifest:
	tools/testkit exec helm template hardpoint charts/hardpoint --namespace kube-system >deploy/hardpoint.yaml

clean:
	rm -rf $(VENV) build dist

$(READY): pyproject.toml requirements-dev.txt constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -c constraints.txt -r requirements-dev.txt -e '.[dra]'
	touch $@
