# Everything is installed into the checkout: Python packages in .venv, Nextflow in .tools.
PYTHON ?= python3
VENV := .venv
OLDEST_NEXTFLOW := .tools/nextflow-24.10.0
STRICT_NEXTFLOW := .tools/nextflow-25.04.4
# A Nextflow on the PATH is not used: before 25.10 it cannot run on Java 25.
NEXTFLOW := $(VENV)/bin/nextflow
VERSION := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' bin/smalti/__init__.py)
# Bytecode is cached on first import, since compiling all of PyTorch takes longer than installing it.
unexport PYTHONDONTWRITEBYTECODE
ACTIVATED := PATH="$(CURDIR)/$(VENV)/bin:$$PATH"

# For `make model`: the public reads of docs/credits.md.
SMALTI_DATA ?= ../shared/data

# For `make image`. BUILD_OPTIONS go to the engine's build command.
DEVICE ?= cpu
ENGINE ?= $(if $(shell command -v podman),podman,docker)
IMAGE ?= localhost/smalti:$(VERSION)$(if $(filter gpu,$(DEVICE)),-gpu)
SIF ?= build/smalti$(if $(filter gpu,$(DEVICE)),-gpu).sif
APPTAINER ?= $(if $(shell command -v apptainer),apptainer,singularity)

.PHONY: demo install test lint schema model requirements image sif test-slow test-containers test-slurm nf-test clean

demo: $(NEXTFLOW)
	$(ACTIVATED) $(NEXTFLOW) run . -profile test --outdir results -resume
	@$(VENV)/bin/smalti-mosaic demo-summary --data results/demo --results results

install: $(NEXTFLOW)
	@echo "Compiling the kernels, which takes a few minutes."
	$(ACTIVATED) bash tools/compile_kernels.sh

# xdist would start the files with the fewest tests last, and those are the slow runs of the pipeline.
test: $(VENV)/installed
	$(MAKE) --jobs 3 lint $(OLDEST_NEXTFLOW)/nextflow $(STRICT_NEXTFLOW)/nextflow
	$(ACTIVATED) pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder
	$(MAKE) nf-test

nf-test: $(NEXTFLOW)
ifeq ($(shell command -v nf-test),)
	@echo "nf-test is not on the PATH, so the suite in tests/nf-test is not run."
else
	$(ACTIVATED) nf-test test
endif

lint: $(VENV)/installed
	$(VENV)/bin/ruff check
	$(VENV)/bin/ruff format --check
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

schema: $(VENV)/installed
	$(VENV)/bin/python tools/write_schema.py

model: $(VENV)/installed
	$(VENV)/bin/python tools/train_default_model.py $(SMALTI_DATA) build/model
	$(VENV)/bin/python tools/train_long_read_models.py $(SMALTI_DATA) build/model

# torch names the exact CUDA libraries that it needs, and its CPU wheels need none.
requirements: $(VENV)/installed
	$(VENV)/bin/uv pip compile --quiet --no-header --no-annotate --python-version $(file <.python-version) pyproject.toml \
		--output-file containers/requirements.txt
	sed -i.old -E '/^(nvidia|cuda|triton)/d' containers/requirements.txt && rm containers/requirements.txt.old

image:
	$(ENGINE) build --build-arg DEVICE=$(DEVICE) $(BUILD_OPTIONS) --file containers/Dockerfile --tag $(IMAGE) .

sif: image
	mkdir -p $(dir $(SIF))
	rm -f $(SIF).tar
	$(ENGINE) save --output $(SIF).tar $(IMAGE)
	$(APPTAINER) build --force $(APPTAINER_OPTIONS) $(SIF) docker-archive:$(SIF).tar
	rm $(SIF).tar

test-slow: $(OLDEST_NEXTFLOW)/nextflow $(STRICT_NEXTFLOW)/nextflow
	$(ACTIVATED) pytest --numprocesses 2 -m slow

test-containers: sif $(OLDEST_NEXTFLOW)/nextflow
	SMALTI_ENGINE=$(ENGINE) SMALTI_IMAGE=$(IMAGE) SMALTI_SIF=$(abspath $(SIF)) \
		$(ACTIVATED) pytest -m containers tests/pipeline

test-slurm: $(OLDEST_NEXTFLOW)/nextflow
	$(ACTIVATED) pytest -m slurm tests/pipeline

clean:
	rm -rf $(VENV) .tools work .nextflow* .nf-test* .import_linter_cache

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet uv
	$(VENV)/bin/uv pip install --quiet --python $(VENV) --editable '.[dev]'
	$(VENV)/bin/python -m compileall -q bin/smalti
	touch $@

.tools/nextflow-%/nextflow: tools/nextflow tools/fetch_nextflow.py | $(VENV)/installed
	$(VENV)/bin/python tools/fetch_nextflow.py $* $(@D)

$(NEXTFLOW): $(OLDEST_NEXTFLOW)/nextflow | $(VENV)/installed
	ln -sf ../../$< $@
