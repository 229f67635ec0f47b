PYTHON ?= python3
PYTHON_313 ?= python3.13
VENV ?= .venv
BIN = $(VENV)/bin
INSTALL = -m pip install --quiet --constraint constraints.txt
COMPILE = -m compileall -q recordkit
PYTEST = -m pytest -n auto --maxprocesses 8 --dist worksteal
FUZZ_TARGETS ?= csv lists times examples manifests
FUZZ_SECONDS ?= 600

.PHONY: demo test test-all test-tfx lint fuzz bench schema

demo: $(VENV)/.installed
	$(BIN)/python -m recordkit convert schemas/signals.csv --schema schemas/signals.yaml --output data/demo \
		--split train=0.8,validation=0.2 --split-mode stratified --overwrite
	$(BIN)/python docs/demo.py data/demo

# Without bytecode, every process that a test starts would compile the source again.
test: $(VENV)/.test
	$(BIN)/python $(COMPILE)
	$(BIN)/python $(PYTEST)

# Adds the slow tests, PyTorch and JAX, the oldest libraries, and Colab's on Python 3.13.
test-all: $(VENV)/.test $(VENV)/.frameworks .venv-oldest/.test .venv-colab/.test
	$(BIN)/python $(COMPILE)
	$(BIN)/python $(PYTEST) -m ""
	.venv-oldest/bin/python $(PYTEST)
	.venv-colab/bin/python $(COMPILE)
	.venv-colab/bin/python $(PYTEST)

# TensorFlow Transform parses our records, in an environment of its own.
test-tfx: $(VENV)/.test .venv-tfx/.installed
	RECORDKIT_TFT_PYTHON=$(CURDIR)/.venv-tfx/bin/python $(BIN)/python -m pytest -m "" tests/schema/test_pbtxt.py

lint: $(VENV)/.test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It stops at the first input that gives neither a result nor a RecordkitError.
fuzz: $(VENV)/.test
	$(BIN)/python $(INSTALL) atheris
	for target in $(FUZZ_TARGETS); do \
		$(BIN)/python tests/fuzzing.py $$target -max_total_time=$(FUZZ_SECONDS) || exit; \
	done

# A plain install of its own, because the gcp extra makes Beam slower to import.
# It is editable, so the bytecode that pip would have compiled is compiled here.
bench: .venv-bench/.installed .venv-peer/.installed
	.venv-bench/bin/python $(COMPILE)
	.venv-bench/bin/python benchmarks/run.py --peer-python .venv-peer/bin/python $(BENCH)

schema: $(VENV)/.installed
	$(BIN)/python -c "import json; from recordkit._schema.model import json_schema; \
		print(json.dumps(json_schema(), indent=1))" > schemas/schema.json

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable .
	touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/python $(INSTALL) --editable ".[test]"
	touch $@ $(VENV)/.installed

$(VENV)/.frameworks: requirements/frameworks.txt | $(VENV)/.test
	$(BIN)/python $(INSTALL) --requirement $<
	touch $@

.venv-colab/.test: PYTHON = $(PYTHON_313)
.venv-%/.test: requirements/%.txt pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --constraint $< --editable ".[test]"
	touch $@

.venv-bench/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/python $(INSTALL) --editable ".[bench]"
	touch $@

.venv-tfx/.installed: benchmarks/peer-requirements.txt
	$(PYTHON) -m venv .venv-tfx
	.venv-tfx/bin/python -m pip install --quiet --requirement $<
	.venv-tfx/bin/python -m pip install --quiet --no-deps tensorflow-transform==1.21.0 "tf-keras==2.21.*" pydot pyparsing
	touch $@

.venv-peer/.installed: benchmarks/peer-requirements.txt
	$(PYTHON) -m venv .venv-peer
	.venv-peer/bin/python -m pip install --quiet --requirement $<
	touch $@
