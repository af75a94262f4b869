# Each target sets up .venv first. It needs Python 3.11 or later.
PYTHON ?= python3
VENV ?= .venv

# JAX's CUDA build is 6 GB, and of no use without an NVIDIA GPU. Beside PyTorch, say CUDA=cuda13.
CUDA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo cuda)
comma := ,

ifneq ($(filter report,$(MAKECMDGOALS)),)
ifeq ($(FILM),)
$(error Name an X-ray file, as in: make report FILM=scan.dcm)
endif
endif

.PHONY: setup report app demo weights test lint

setup: $(VENV)/.installed

# Prints the built-in model's report on one film.
report: setup
	@$(VENV)/bin/cxr-jax predict -- "$$FILM"

# Serves the built-in model.
app: setup
	$(VENV)/bin/cxr-jax serve

# Trains the paper's model on synthetic chests, with no network.
demo: setup
	$(VENV)/bin/python main.py --config=configs/demo.py

# Fetches 2.2 GB of pretrained models. The tests that need them skip without.
weights: setup
	$(VENV)/bin/python tools/fetch_weights.py

test: setup
	$(VENV)/bin/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadscope --no-loadscope-reorder

lint: setup
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/lint-imports --no-cache
	$(VENV)/bin/mypy

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/python -m pip install --editable ".[$(addsuffix $(comma),$(CUDA))dicom,serve,test]"
	touch $@
