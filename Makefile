PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: setup demo test lint bench fuzz clean

setup: .venv/.installed

demo: setup
	$(BIN)/sandbox launch --folds 18

test: .venv/.installed-test
	$(BIN)/pytest -n auto $(TESTS)

lint: .venv/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-test
	$(BIN)/python -m compileall -q sandbox # as an installed copy is
	$(BIN)/python -m benchmarks $(ROWS)

# It needs clang. An input that fails is left in the folder that is printed.
FUZZ_SECONDS ?= 60
fuzz:
	cd "$$(mktemp -d)" && pwd && clang -std=gnu11 -D_GNU_SOURCE -O1 -g -fsanitize=fuzzer,address,undefined \
	  -fno-sanitize-recover=all -Wl,--wrap=die,--wrap=kill "$(CURDIR)/tests/runtime/fuzz.c" \
	  $(patsubst %,"$(CURDIR)/%",$(filter-out runner/main.c,$(wildcard runner/*.c))) -o fuzz && \
	  ASAN_OPTIONS=detect_leaks=0 ./fuzz -max_total_time=$(FUZZ_SECONDS) -max_len=5000 -use_value_profile=1

clean:
	rm -rf .venv sandbox/_bundled dist

# Debian and Ubuntu leave ensurepip out of Python. There, the system's pip fills the environment.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "sandbox needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv || { $(PYTHON) -m venv --without-pip .venv && $(PYTHON) -m pip --python .venv install --quiet pip; }

# Installing compiles the runner, so a change to it installs again.
INPUTS := pyproject.toml $(wildcard runner/*.c runner/*.h runner/*.py)
# An install under the distribution's former name owns the same files, so it goes first.
INSTALL := $(BIN)/pip uninstall -qq --yes sandbox && $(BIN)/pip install

.venv/.installed: $(INPUTS) | $(BIN)/pip
	$(INSTALL) --quiet --editable .
	@touch $@

.venv/.installed-%: $(INPUTS) | $(BIN)/pip
	$(INSTALL) --quiet --editable '.[$*]'
	@touch $@ .venv/.installed
