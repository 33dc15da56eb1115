PYTHON ?= python3
BIN := .venv/bin
SOURCE := pipeline schemas training workers

.PHONY: demo quick test test-installs test-ray lint pins

demo: .venv/installed
	$(BIN)/wordqe build --recipe examples/quickstart.toml --show 4

test: lint
	$(BIN)/python -m pytest

# A wheel, a git URL and the light install, each in a new environment. It runs the demo's models.
test-installs: .venv/installed-dev
	PATH="$(CURDIR)/$(BIN):$$PATH" .ci/installs

# For the edit loop.
quick: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/python -m pytest -q -m "not ray and not slow"

# The tests that start Ray, on another of its releases: make test-ray RAY=2.52
test-ray: .venv/installed-dev .venv/ray-$(RAY)
	PYTHONPATH=$(CURDIR)/.venv/ray-$(RAY) $(BIN)/python -m pytest -m ray

.venv/ray-%: | $(BIN)/pip
	$(BIN)/pip install --quiet --no-deps --target $@ ray==$*

# mypy needs the source folders under their one import name.
lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	mkdir -p .mypy/wordqe
	for folder in $(SOURCE); do ln -sfn ../../$$folder .mypy/wordqe/$$folder; done
	MYPYPATH=.mypy $(BIN)/mypy -p wordqe
	PYTHONPATH=.mypy $(BIN)/lint-imports --no-cache

# Pins the versions that .venv holds now. torch chooses its own CUDA libraries.
pins:
	$(BIN)/pip list --format=freeze --exclude-editable | sed 's/+cpu$$//' \
		| grep -viE '^(pip|setuptools|wordqe|nvidia-.*|cuda-.*)==' > constraints.txt

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/installed
