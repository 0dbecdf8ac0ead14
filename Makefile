# Every target does its own set-up, into .venv and .cache, and skips what is already there.

BIN := .venv/bin
UV := .cache/bin/uv
INSTALL := $(UV) pip install --quiet --compile-bytecode
# The tests wait on containers for much of the time, so three workers suit even two cores.
WORKERS ?= 3

export PATH := $(CURDIR)/.cache/bin:$(PATH)

.PHONY: help demo demo-mail stack stack-down stack-setup compose test test-fast test-newest test-apps heavy-apps threats soak fuzz test-cluster lint bench bench-cluster install image service-image apps test-setup lock
.DELETE_ON_ERROR:

help:
	@echo "make demo      run a signed-in job against a real app, and show its audit trail"
	@echo "make demo-mail file an issue for each of 30 support mails and reply, with two logins and one injection"
	@echo "make stack     start the service, an app and an agent with compose (stack-down removes them)"
	@echo "make test      lint, then run every test (ARGS go to pytest)"
	@echo "make test-fast the tests that need no container and no browser"
	@echo "make test-newest   those, on the newest Python and dependencies"
	@echo "make test-apps the tests on Prefect, Superset, Roundcube, phpMyAdmin and Streamlit"
	@echo "make soak      200 kills, 10 runs at once and 500 through a service (SIZE=0.1 makes a tenth; SEED varies them)"
	@echo "make fuzz      give each property test EXAMPLES fresh inputs"
	@echo "make threats   print each threat with its control and its tests"
	@echo "make lint      ruff, mypy and import-linter"
	@echo "make bench     measure beside an unprotected browser (ARGS name rows)"
	@echo "make install   only install the command, as $(BIN)/runner"
	@echo "make lock      pin new dependencies in .ci/constraints*.txt (ARGS=--upgrade moves the old pins)"
	@echo "make service-image   build the image of the service, for compose and Kubernetes"
	@echo "make test-cluster    test on the Kubernetes cluster that KUBECONFIG names (TESTS chooses which)"
	@echo "make bench-cluster   measure on that cluster, beside Docker"

demo: image apps
	$(BIN)/python -m examples.demo

demo-mail: image .cache/gitea/bin/gitea
	$(BIN)/python -m examples.support-mail

stack: stack-setup
	examples/compose/up

stack-down:
	scripts/compose --profile agent down --volumes
	rm -rf .secrets

test: lint test-setup
	$(BIN)/pytest --numprocesses $(WORKERS) --dist loadfile $(ARGS)

test-fast: install
	$(BIN)/pytest -m "not container and not desktop" --numprocesses $(WORKERS) --dist worksteal $(ARGS)

# The fast tests and one real job, on the newest Python and the newest dependencies that our bounds allow.
test-newest: test-setup
	$(UV) venv --quiet --clear --python "$$(scripts/find-newest-python)" .cache/newest
	$(INSTALL) --python .cache/newest --editable . --all-extras --requirement pyproject.toml --group dev
	.cache/newest/bin/pytest -m "not container and not desktop" --numprocesses $(WORKERS) --dist worksteal
	.cache/newest/bin/pytest tests/e2e/test_run.py::test_a_job_gets_its_inputs_and_gives_its_results

test-apps: test-setup heavy-apps
	$(BIN)/pytest --timeout 900 tests/apps $(ARGS)

SIZE ?= 1
SEED ?= 0
soak: image
	SOAK_SIZE=$(SIZE) SOAK_SEED=$(SEED) $(BIN)/pytest -rP tests/faults $(ARGS)

EXAMPLES ?= 20000
fuzz: install
	$(BIN)/pytest -p tests.support.fuzz --examples $(EXAMPLES) --numprocesses $(WORKERS) $(ARGS)

TESTS ?= tests/cluster tests/e2e tests/guard tests/runner/sandbox/test_jobs.py tests/runner/sandbox/test_isolation.py \
	tests/runner/service tests/runner/store tests/runner/audit tests/runner/approvals tests/runner/sessions/vault

# One test at a time: some hold eight Pods at once, which is all that a node with two cores has room for.
test-cluster: test-setup
	$(BIN)/pytest -p tests.support.cluster -m "not docker" $(TESTS) $(ARGS)

threats: install
	@$(BIN)/python -m tests.threats

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: image apps .cache/gitea/bin/gitea
	$(BIN)/python -m benchmarks $(ARGS)

bench-cluster: image apps
	$(BIN)/python -m benchmarks.cluster $(ARGS)

# Where PYTHONDONTWRITEBYTECODE is set, every command would otherwise compile the sources again.
install: .venv/.installed
	@$(BIN)/python -m compileall -q runner proxy images

image: install
	scripts/build-image $(BIN)/runner

service-image: install
	$(BIN)/python -m images.service $(if $(filter $@,$(MAKECMDGOALS)),$(ARGS))

apps: .cache/apps/.installed

heavy-apps: .venv/pyvenv.cfg
	@scripts/get-heavy-apps

stack-setup: image service-image compose .cache/shop/.installed

compose: | $(UV)
	@scripts/get-compose

test-setup: stack-setup apps .cache/gitea/bin/gitea .cache/runtime/.installed .cache/browser-use/.installed .cache/agent-inside/.installed
	@scripts/get-test-programs

lock: | $(UV)
	$(UV) pip compile $(LOCK) pyproject.toml --all-extras --group dev --output-file .ci/constraints.txt
	$(UV) pip compile $(LOCK) --group apps --output-file .ci/constraints-apps.txt
	for name in browser-use agent-inside; do \
		$(UV) pip compile $(LOCK) examples/$$name/requirements.txt --output-file .ci/constraints-$$name.txt || exit; done
LOCK := --quiet --python-platform linux --python-version 3.12 --no-header --no-annotate $(ARGS)

$(UV):
	@scripts/get-uv $@

.venv/pyvenv.cfg: | $(UV)
	$(UV) venv --quiet --python "$$(scripts/find-python)" .venv

.venv/.installed: pyproject.toml .ci/constraints.txt | .venv/pyvenv.cfg $(UV)
	$(INSTALL) --python .venv --constraint .ci/constraints.txt --editable . --all-extras --requirement pyproject.toml --group dev
	@touch $@

.cache/apps/.installed: .ci/constraints-apps.txt | .venv/pyvenv.cfg $(UV)
	$(UV) venv --quiet --allow-existing --python .venv .cache/apps
	$(INSTALL) --python .cache/apps --constraint $< --group apps
	@touch $@

# What the stack's shop needs beyond the service's image. All of it is pure Python, so it suits any engine.
.cache/shop/.installed: .ci/constraints-apps.txt | .venv/pyvenv.cfg $(UV)
	$(UV) pip install --quiet --python .venv --target .cache/shop --no-deps --constraint $< asgiref django django-oauth-toolkit jwcrypto oauthlib sqlparse
	@touch $@

# The declared dependencies and nothing else, for the tests that install the package.
.cache/runtime/.installed: pyproject.toml .ci/constraints.txt | .venv/pyvenv.cfg $(UV)
	$(INSTALL) --python .venv --target .cache/runtime --exact --constraint .ci/constraints.txt --requirement pyproject.toml
	@touch $@

# The examples' own packages. browser-use pins older versions than those that we test with.
.cache/browser-use/.installed: .ci/constraints-browser-use.txt | .venv/pyvenv.cfg $(UV)
	$(UV) venv --quiet --allow-existing --python .venv .cache/browser-use
	$(INSTALL) --python .cache/browser-use --constraint $< --requirement examples/browser-use/requirements.txt
	@touch $@

# For the sandbox image's Python, so that the test builds the example's image without a network.
.cache/agent-inside/.installed: .ci/constraints-agent-inside.txt | .venv/pyvenv.cfg $(UV)
	$(UV) pip install --quiet --python .venv --python-version 3.13 --target .cache/agent-inside --exact --constraint $< --requirement examples/agent-inside/requirements.txt
	@touch $@

.cache/gitea/bin/gitea:
	@scripts/get-gitea .cache/gitea
