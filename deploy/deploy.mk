# Packages and containers. HA=1 picks the highly available set-up; docs/operations.md has the other variables.

.PHONY: dist image up down test-containers test-newest-nats soak

PLIMSOLL_BIN ?= $(TARGET)/release/plimsoll
AGENTS ?= 3
CONTAINER_TESTS = cargo test --locked -p plimsoll-tests --features containers --test containers

# A tarball, a .deb and the Python wheels, in dist/.
dist: $(if $(filter file,$(origin PLIMSOLL_BIN)),build)
	python3 -m pip wheel --quiet --no-deps --wheel-dir dist ./python ./$(PLUGIN)
	deploy/dist.sh "$(PLIMSOLL_BIN)" dist

image: $(if $(filter file,$(origin PLIMSOLL_BIN)),build)
	server=$$(cargo run --quiet -p plimsoll-nats-server --example locate) && \
		deploy/image.sh plimsoll:local "$(PLIMSOLL_BIN)" "$$server"

up: image
	deploy/compose.sh up --detach --scale agent=$(AGENTS)
	deploy/compose.sh wait

down:
	deploy/compose.sh down --volumes

test-containers:
	$(CONTAINER_TESTS)

# The end-to-end tests, on the nats-server of Debian unstable.
test-newest-nats:
	PLIMSOLL_NATS_SUITE=sid cargo test --locked -p plimsoll-tests --test e2e

# Half an hour of faults. It runs copies, so that the tree can be rebuilt meanwhile.
soak:
	cargo build --locked --bin plimsoll
	mkdir -p "$(TARGET)/soak"
	tests=$$($(CONTAINER_TESTS) --no-run --message-format=json-render-diagnostics | \
		sed -n 's/.*"executable":"\([^"]*\/containers-[^"]*\)".*/\1/p') && \
		install "$$tests" "$(TARGET)/soak/containers"
	install "$(TARGET)/debug/plimsoll" "$(TARGET)/soak/"
	PLIMSOLL_BIN="$(TARGET)/soak/plimsoll" CHAOS_SECONDS=1800 CHAOS_FAULTS=130 \
		"$(TARGET)/soak/containers" chaos --nocapture
