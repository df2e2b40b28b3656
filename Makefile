PYTHON ?= python3
BIN := .venv/bin
CLIS := .tools/node_modules/.bin

.PHONY: test lint demo bench crashes chaos soak installs clean

test: lint .tools/clis
	for part in postgres temporal bubblewrap chromium; do scripts/install-$$part || exit; done
	$(BIN)/pytest -n 3 --dist worksteal -q

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/base .tools/clis
	PATH="$(CURDIR)/$(CLIS):$$PATH" $(BIN)/turnkit demo

bench: .venv-bench/peers .tools/clis
	.venv-bench/bin/python -m benchmarks $(ONLY)

crashes: .venv/dev .tools/clis
	$(BIN)/python -m tests.crashes --store sqlite
	$(BIN)/python -m tests.crashes --store postgresql

chaos: .venv/dev .tools/clis
	$(BIN)/python -m tests.chaos

soak: .venv/dev .tools/clis
	$(BIN)/python -m tests.soak

installs: .tools/clis
	PYTHON="$(PYTHON)" scripts/check-install

clean:
	rm -rf .venv .venv-bench .tools

.venv/base: pyproject.toml requirements/pins.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c requirements/pins.txt -e .
	touch $@

.venv/dev: .venv/base requirements/dev.txt
	$(BIN)/pip install -q -c requirements/pins.txt -e '.[all]' -r requirements/dev.txt
	touch $@

.venv-bench/peers: pyproject.toml requirements/peers.txt
	$(PYTHON) -m venv .venv-bench
	.venv-bench/bin/pip install -q -e '.[all]' -r requirements/peers.txt
	touch $@

.tools/clis: requirements/package.json
	mkdir -p .tools
	cp $< .tools/
	npm install --prefix .tools --no-audit --no-fund
	touch $@
