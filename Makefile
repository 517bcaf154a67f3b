# Each target makes its own virtual environment in .venv, with any Python from 3.11 on.
PYTHON ?= $(shell for p in python3.11 python3 python3.12 python3.13 python; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin

.PHONY: demo test lint wheel-test bench

demo: .venv/.base
	$(BIN)/embodied-evals run cube-to-tray --policy expert --cases 100

test: .venv/.test
	$(BIN)/pytest -n auto -q

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Other benchmarks pin their own versions, so each gets an environment.
METAWORLD := metaworld packaging
FETCH := gymnasium-robotics mujoco==3.3.7 'minari[create,hdf5]'
PANDA := panda-gym
ROBOSUITE := robosuite gymnasium mujoco==3.3.7
PEERS := METAWORLD FETCH PANDA ROBOSUITE

bench: .venv/.test $(PEERS:%=.venv/peers/%/done)
	$(foreach peer,$(PEERS),$(peer)_PYTHON=$(CURDIR)/.venv/peers/$(peer)/bin/python) $(BIN)/python benchmarks/run.py

.venv/peers/%/done:
	$(PYTHON) -m venv $(@D) && $(@D)/bin/pip install -q $($*) && touch $@

# Builds the wheel, installs it without extras away from the checkout, and runs the main job there.
wheel-test: .venv/.base
	set -e; away=$$(mktemp -d); trap 'rm -rf "$$away"' EXIT; \
	$(BIN)/pip wheel -q --no-deps -w "$$away" .; cd "$$away"; \
	$(PYTHON) -m venv env; env/bin/pip install -q --no-compile ./*.whl; \
	env/bin/embodied-evals run cube-to-tray --policy expert --cases 100; \
	env/bin/embodied-evals init project; cd project; \
	../env/bin/embodied-evals run block-to-bin --policy policy.py:BlockToBin --cases 4

$(BIN)/pip:
	@test -n "$(PYTHON)" || { echo "Python 3.11 or later is needed. Name it with: make PYTHON=..."; exit 2; }
	$(PYTHON) -m venv .venv

.venv/.base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e . && touch $@

.venv/.%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[$*]' && touch $@
