PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SOURCES := src/hightide configs deployments flows tasks
PIP := $(BIN)/python -m pip --disable-pip-version-check
# Tests often wait for the sandbox, so two workers would leave two cores partly idle.
PYTEST := $(BIN)/pytest -n 4 --dist worksteal
# Even a good editable install prints a notice from setuptools.
ON_FAILURE_ONLY = > $(VENV)/pip.log 2>&1 || { cat $(VENV)/pip.log; exit 1; }

.PHONY: install demo unit test end-to-end soak bench lint installed-demo schema constraints

demo: install
	$(BIN)/hightide demo

unit: install
	$(BIN)/pytest tests/unit

test: install
	$(PYTEST) tests/unit tests/simulation tests/sandbox

end-to-end: install
	$(BIN)/pytest -n 2 tests/end_to_end
	$(BIN)/pytest -m 'realtime and not soak' tests/end_to_end

# Windows that run on the real clock get the machine to themselves. So long a run goes on after a failure.
soak: install
	status=0; \
	$(BIN)/pytest -m realtime tests/end_to_end || status=1; \
	$(PYTEST) -m '' tests/unit tests/simulation tests/sandbox || status=1; \
	$(BIN)/pytest -n 2 --dist worksteal -m 'not realtime' tests/end_to_end || status=1; \
	exit $$status

bench: install
	$(BIN)/python -m benchmarks

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p hightide -p benchmarks
	$(BIN)/lint-imports

# The demo as a user would install it: outside the checkout, from a wheel and from the last commit's git URL.
installed-demo: install
	@set -e; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	git clone --quiet . "$$scratch/source"; \
	$(BIN)/python -m build --outdir "$$scratch" "$$scratch/source" > /dev/null; \
	for source in "$$(ls "$$scratch"/*.whl)[sandbox]" "hightide[sandbox] @ git+file://localhost$(CURDIR)"; do \
	  $(PYTHON) -m venv --clear "$$scratch/venv"; \
	  (cd "$$scratch" && venv/bin/pip install --quiet "$$source" && venv/bin/hightide demo); \
	done

schema: install
	$(BIN)/python -m hightide.spec.schema

constraints: install
	$(PIP) install --upgrade --upgrade-strategy eager -e '.[sandbox,dev]' -C editable_mode=strict
	sed -i.old '/^[^#]/d' constraints.txt && rm constraints.txt.old
	$(PIP) freeze --exclude-editable >> constraints.txt

# A strict editable install links each file, so it is repeated when the list of files changes.
install: $(BIN)/python
	@{ find $(SOURCES) -type f -not -name '*.pyc' | sort; cat pyproject.toml constraints.txt; } > $(VENV)/wanted
	@if ! cmp -s $(VENV)/wanted $(VENV)/installed || [ ! -d build ]; then \
	  echo "Installing hightide into $(VENV)" && \
	  $(PIP) install -c constraints.txt -e '.[sandbox,dev]' -C editable_mode=strict $(ON_FAILURE_ONLY) && \
	  cp $(VENV)/wanted $(VENV)/installed; \
	fi

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hightide needs Python 3.11 or later")'
	@$(PYTHON) -m venv $(VENV)
	@$(PIP) install --upgrade pip $(ON_FAILURE_ONLY)
