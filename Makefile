.PHONY: build demo test test-lane-docker test-lane-local test-python test-pipelines lint bench large-file sabotage

TARGET := $(abspath $(or $(CARGO_TARGET_DIR),target))
LINTERS := $(TARGET)/linters
PYTESTS := $(TARGET)/pytests
PEERS := $(TARGET)/peers
PIPELINES := $(TARGET)/pipelines
PLUGIN := python/snakemake-executor-plugin-plimsoll
MODEL_REVISION := 751bff37182d3f1213fa05d7196b954e230abad9
MODEL := $(PEERS)/minilm
CONTAINERS = $(shell docker info >/dev/null 2>&1 && echo --features plimsoll-tests/containers)
SUITES := $(basename $(notdir $(wildcard services/*/tests/* shared/*/tests/* tests/tests/*)))
# Cargo would take the two lanes for a limit on its own jobs.
CARGO_TEST = MAKEFLAGS= PLIMSOLL_BIN="$(TARGET)/debug/plimsoll" cargo test --workspace --locked --no-fail-fast $(CONTAINERS)
# Takes a virtual environment and a folder of tests.
PYTEST = server=$$("$(TARGET)/debug/examples/locate") && \
	PLIMSOLL_BIN="$(TARGET)/debug/plimsoll" PLIMSOLL_NATS_SERVER="$$server" \
	"$(1)/bin/pytest" --quiet $(2) $(PYTEST_FLAGS)

build:
	cargo build --release --locked --bin plimsoll

# Three nodes, a few hundred real jobs, and a node killed half-way. Then the same for a web service.
demo:
	cargo build --release --locked --bin plimsoll --bin demo
	PLIMSOLL_BIN="$(TARGET)/release/plimsoll" "$(TARGET)/release/demo"

# Tests mostly wait, so two run on each core, and those in containers run beside the others. Rust's
# end-to-end tests come last, so that the end of the output tells why one failed.
test: export RUST_TEST_THREADS ?= $(shell echo $$((2 * $$(nproc))))
test: $(PYTESTS)/installed
	cargo build --workspace --all-targets --locked $(CONTAINERS)
	$(CARGO_TEST) --doc
	$(MAKE) --no-print-directory --jobs=2 $(if $(CONTAINERS),test-lane-docker) test-lane-local
	$(CARGO_TEST) --test e2e
	@$(if $(CONTAINERS),:,echo "Skipped the container tests: Docker is not available.")
	@for commit in $$(cat tests/releases/commits); do git cat-file -e $$commit 2>/dev/null || \
		echo "Skipped the tests against the release $$commit: the git history lacks it."; done

test-lane-docker:
	$(CARGO_TEST) --test containers

test-lane-local:
	$(call PYTEST,$(PYTESTS),python/tests)
	$(CARGO_TEST) --lib --bins $(addprefix --test ,$(filter-out containers e2e,$(SUITES)))

# Only the Python package's tests, or some: make test-python PYTEST_FLAGS="-k map"
test-python: $(PYTESTS)/installed
	cargo build --workspace --all-targets --locked $(CONTAINERS)
	$(call PYTEST,$(PYTESTS),python/tests)

# The Snakemake plug-in and examples/variants. They need bwa, samtools and bcftools.
test-pipelines: $(PIPELINES)/installed
	cargo build --workspace --all-targets --locked $(CONTAINERS)
	$(call PYTEST,$(PIPELINES),$(PLUGIN)/tests)

lint: $(LINTERS)/installed
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --all-features --locked -- -D warnings
	@# As `make soak` builds them: without the features that other crates turn on.
	cargo check --locked -p plimsoll-tests --features containers --test containers
	@# Fails if a library depends on a crate that cannot be published.
	cargo package --locked --allow-dirty --no-verify -p plimsoll-protocol -p plimsoll-client
	"$(LINTERS)/bin/ruff" format --check .
	"$(LINTERS)/bin/ruff" check .
	git ls-files -z '*.py' ':!python/tests' ':!$(PLUGIN)/tests' | xargs -0 "$(LINTERS)/bin/mypy" --strict
	git grep -lzE '^#!.*[/ ](ba)?sh$$' -- ':!*.rs' ':!*.md' | xargs -0 shellcheck
	git apply --check --unidiff-zero tests/sabotage/*.patch
	NODE_PATH=/usr/share/nodejs eslint --format unix services/gateway/ui
	tsc --project services/gateway/ui/jsconfig.json

$(LINTERS)/installed: .ci/requirements.txt examples/requirements.txt
$(PEERS)/installed: tests/requirements.txt
$(PYTESTS)/installed: python/tests/requirements.txt
$(LINTERS)/installed $(PEERS)/installed $(PIPELINES)/installed: $(PLUGIN)/tests/requirements.txt $(PLUGIN)/pyproject.toml
$(LINTERS)/installed $(PEERS)/installed $(PIPELINES)/installed $(PYTESTS)/installed: python/pyproject.toml
	python3 -m venv "$(@D)"
	"$(@D)/bin/pip" install --quiet $(addprefix -r ,$(filter %.txt,$^)) \
		$(addprefix --editable ,$(dir $(filter %.toml,$^)))
	touch "$@"

$(MODEL)/$(MODEL_REVISION): | $(PEERS)/installed
	HF_HUB_DISABLE_TELEMETRY=1 "$(PEERS)/bin/hf" download --quiet Xenova/all-MiniLM-L6-v2 \
		onnx/model.onnx tokenizer.json --revision $(MODEL_REVISION) --local-dir "$(@D)"
	touch "$@"

# Every benchmark, or one: make bench BENCH=node-death. They run in a network of their own, with only loopback.
bench: $(PEERS)/installed $(MODEL)/$(MODEL_REVISION)
	cargo build --release --locked --bin plimsoll --bin bench --bin work
	PLIMSOLL_BIN="$(TARGET)/release/plimsoll" PEERS_PYTHON="$(PEERS)/bin/python" PEERS_MODEL="$(MODEL)" \
		"$(TARGET)/release/bench" $(BENCH)

# A file of 20 GB to a job, and one back. It needs 45 GB free in TMPDIR; LARGE_FILE_BYTES sets another size.
large-file:
	cargo build --workspace --all-targets --locked $(CONTAINERS)
	$(CARGO_TEST) --test e2e -- --ignored --nocapture steps::a_large_file

# Breaks four invariants, each in a copy of the source, and expects `sim faults` to notice.
sabotage:
	tests/sabotage/run.sh

include deploy/deploy.mk
