PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
INSTALLING := .venv/.installing
LOWEST ?= .venv/lowest
# What depends most on the libraries' versions. `make lowest TESTS=tests` runs everything.
TESTS ?= tests/adapters tests/test_pandas.py tests/test_long_logs.py $(addprefix tests/data/test_,$(addsuffix .py,catalogues exports ids logs times)) \
	tests/storage/test_formats.py::test_it_gives_the_recommendations_that_it_gave tests/cli/test_items.py \
	tests/serving/test_serve_command.py::test_the_command_serves_on_loopback_with_the_key_of_the_environment

.PHONY: demo test lowest lint install

demo: $(INSTALLED)
	$(BIN)/trierec demo

test: $(INSTALLED)
	OMP_NUM_THREADS=1 MKL_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile

# The test runner's plugins are those of the newest versions, so none is loaded.
lowest: $(INSTALLED)
	$(BIN)/python scripts/lowest.py $(LOWEST)
	OMP_NUM_THREADS=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 $(LOWEST)/bin/python -m pytest $(TESTS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

install: $(INSTALLED)

# An interrupted pip can leave half a package that it later takes for whole, so such an environment is made afresh.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv $(if $(wildcard $(INSTALLING)),--clear) .venv
	rm -f $@ && touch $(INSTALLING)
	$(BIN)/python -m pip install --disable-pip-version-check -c constraints.txt -e '.[dev]'
	mv $(INSTALLING) $@
