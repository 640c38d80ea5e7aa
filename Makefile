# Builds for tests take the whole workspace, so that they all share one set of artifacts.
BUILD := $(or $(CARGO_TARGET_DIR),target)
BIN := $(BUILD)/debug

.PHONY: build demo playground test lint e2e e2e-long crds soak mutants

build:
	cargo build --workspace --all-targets

# One good release and one bad one, on a real control plane.
demo: build
	@$(BIN)/demo

# A shell on the same cluster.
playground: build
	@$(BIN)/playground

# Says how long each step took. The other checks run beside the end-to-end tests, in the time that those spend waiting.
SHELL := bash
timed = @TIMEFORMAT='$(1) took %0R s, and %0U s of processor time'; time $(MAKE) --no-print-directory $(1)
side-by-side = @$(MAKE) --no-print-directory --jobs=2 --output-sync=recurse $(addprefix timed-,$(1))
.PHONY: format clippy unit e2e-alone e2e-together linters
test:
	$(call timed,format)
	$(call timed,build)
	$(call side-by-side,e2e-alone unit)
	$(call side-by-side,e2e-together linters)

timed-%:
	$(call timed,$*)

# Clippy comes last, since it locks the build folder, and the tests beside it have to start first.
linters:
	@$(MAKE) --no-print-directory lint-files
	@$(MAKE) --no-print-directory clippy

unit: servers lua
	SERIN_E2E=none nice cargo test --workspace
ifneq ($(and $(SERIN_UPSTREAM_CRDS),$(SERIN_MANIFESTS)),)
	SERIN_E2E=none nice cargo test --workspace --tests -- --ignored outside_data_
endif

# Debian's metric servers, for the tests of checks. They are only unpacked, since installing them would start them.
SERVERS := prometheus victoria-metrics influxdb
.PHONY: servers
servers: .tools/servers

# The same for the Lua that Argo CD's scripts are written in, and its linter.
LUA := lua5.1 lua-check lua-argparse lua-filesystem
.PHONY: lua
lua: .tools/lua

.tools/servers: PACKAGES = $(SERVERS)
.tools/lua: PACKAGES = $(LUA)
.tools/servers .tools/lua:
	rm -rf $@.new && mkdir -p $@.new
	cd $@.new && apt-get download $(PACKAGES) && for package in *.deb; do dpkg-deb --extract $$package . && rm $$package || exit; done
	mv $@.new $@

e2e-alone e2e-together: e2e-%:
	SERIN_E2E=$* cargo test --workspace --test cluster

lint: format linters

format:
	cargo fmt --all --check

clippy:
	nice -n 19 cargo clippy --workspace --all-targets -- -D warnings

# Workflows, shell and Lua scripts, the dashboard's script and styles, and the licences and sources of dependencies.
# This compiles nothing.
LINT := .tools/lint
LINTERS := actionlint=1.7.12 biome=2.4.10 cargo-deny=0.19.0 shellcheck=0.11.0 typescript=5.9.3
CONDA = $(or $(shell command -v micromamba || command -v mamba || command -v conda),\
	$(error these tools come from conda-forge: put micromamba, mamba or conda on the PATH))
LUACHECK = LUA_PATH='.tools/lua/usr/share/lua/5.1/?.lua;.tools/lua/usr/share/lua/5.1/?/init.lua' \
	LUA_CPATH="$$(echo .tools/lua/usr/lib/*/lua/5.1)/?.so" .tools/lua/usr/bin/lua5.1 .tools/lua/usr/bin/luacheck
.PHONY: lint-files
lint-files: lua
ifneq ($(LINTERS),$(shell cat $(LINT)/pins 2>/dev/null))
	rm -rf $(LINT)
	$(CONDA) create --yes --quiet --override-channels --channel conda-forge --prefix "$(CURDIR)/$(LINT)" $(LINTERS)
	echo $(LINTERS) >$(LINT)/pins
endif
	$(LINT)/bin/actionlint -shellcheck $(LINT)/bin/shellcheck .github/workflows/*.yaml
	$(LINT)/bin/shellcheck .ci/run config/*/*.sh e2e/*/*.sh
	$(LUACHECK) --quiet --config config/argocd/.luacheckrc config/argocd crates/operator/src/report/argocd
	$(LINT)/bin/biome ci --error-on-warnings crates/cli/src/dashboard
	$(LINT)/bin/node $(LINT)/lib/node_modules/typescript/bin/tsc --noEmit --strict --allowJs --checkJs --target es2022 \
		crates/cli/src/dashboard/app.js
	$(LINT)/bin/cargo-deny --locked --workspace check licenses bans sources

# The end-to-end tests alone. `make e2e T=rollback` runs those whose names contain "rollback".
e2e: build
	cargo test --workspace --test cluster -- $(if $(T),--include-ignored $(T))

e2e-long: build
	cargo test --workspace --test cluster -- --ignored

# The Kustomize base, from the chart, and Argo CD's settings. It needs Helm, and finds the one that an end-to-end run has installed.
.PHONY: manifests
manifests:
	PATH="$$PATH:.tools/cluster/bin" config/default/render.sh >config/default/serin.yaml
	config/argocd/render.sh argocd-cm >config/argocd/argocd-cm.yaml
	config/argocd/render.sh values >config/argocd/values.yaml

crds: build
	$(BIN)/examples/crdgen config/crd

# `make bench PEER=/path/to/flagger N=1000`. `bench --help` describes the settings; ARGS passes the rest.
.PHONY: bench
bench:
	cargo build --release --workspace --bin serin --bin bench
	@$(BIN:debug=release)/bench $(if $(N),--canaries $(N)) $(if $(PEER),--peer $(PEER)) \
		$(if $(PARTS),--parts $(PARTS)) $(if $(LIMITS),--limits $(LIMITS)) $(ARGS)

# The simulation for 100,000 seeds, and the long end-to-end tests. `SERIN_SEEDS=0..1000` runs that range alone, and
# `SERIN_SEEDS=7` prints one seed's trace.
soak: $(if $(SERIN_SEEDS)$(SERIN_ROUTINGS),,e2e-long)
	cargo test -p serin-simulation --profile soak -- --ignored --nocapture --exact tests::soak

# A digest of each seed's API writes, for 2,000 seeds or SERIN_SEEDS. A refactoring must leave the output as it was.
.PHONY: write-log
write-log:
	@cargo test --quiet -p serin-simulation --profile soak -- --ignored --nocapture --exact tests::write_log | grep '^seed'

MUTANTS_VERSION := 27.1.0
MUTANTS := .tools/mutants-$(MUTANTS_VERSION)
# Unlike `cargo test`, nextest stops at the first test that fails.
NEXTEST_VERSION := 0.9.132
NEXTEST := .tools/nextest-$(NEXTEST_VERSION)
SAFETY_RULES := state/stops.rs shared/traffic.rs shared/pods.rs lifecycle/writes.rs strategy/primary/split.rs \
	strategy/primary/writes.rs strategy/primary/candidate.rs
FILES ?= $(SAFETY_RULES)
$(MUTANTS)/bin/cargo-mutants:
	cargo install --locked --version $(MUTANTS_VERSION) --root $(MUTANTS) cargo-mutants

$(NEXTEST)/bin/cargo-nextest:
	$(CONDA) create --yes --quiet --override-channels --channel conda-forge --prefix "$(CURDIR)/$(NEXTEST)" cargo-nextest=$(NEXTEST_VERSION)

# Fails if the state machine's tests pass with one of its safety rules changed. FILES names others in crates/release/src.
mutants: $(MUTANTS)/bin/cargo-mutants $(NEXTEST)/bin/cargo-nextest
	set -f; PATH="$$PATH:$(CURDIR)/$(NEXTEST)/bin" $< mutants --package serin-release --test-tool nextest --gitignore true \
		--output target $(ARGS) $(FILES:%=--file crates/release/src/%)

# How often `compare` rolls back healthy and bad releases. `make statistics N=1000` simulates fewer.
.PHONY: statistics
statistics:
	@cargo run --quiet --profile soak -p serin-analysis --example statistics -- $(N)

# What is shipped: see docs/install.md.
.PHONY: image dist install-check ship-serin ship-plugin sboms dist-serin dist-plugin
CARGO ?= cargo
TARGET ?= $(shell rustc --print host-tuple)
LINUX = $(findstring linux,$(TARGET))
SHIPPED = $(BUILD)/$(TARGET)/release
# Static on Linux, and with no trace of the builder's home, so that anyone can build the same bytes.
SHIP_ENV = RUSTFLAGS="$(if $(LINUX),-C target-feature=+crt-static )--remap-path-prefix=$(or $(CARGO_HOME),$(HOME)/.cargo)=/cargo"
SHIP = $(SHIP_ENV) $(CARGO) build --locked --release --target $(TARGET) --manifest-path
PACK = $(CARGO) run --locked --quiet --package serin-packaging --

ship-serin:
	$(SHIP) crates/operator/Cargo.toml

ship-plugin:
	$(SHIP) crates/cli/Cargo.toml

image: ship-serin
	@$(PACK) image $(TARGET) $(SHIPPED)/serin
	@$(PACK) checksums

# Only `make dist` needs this tool, so it is no dependency of the workspace.
CYCLONEDX_VERSION := 0.5.10
CYCLONEDX := .tools/cyclonedx-$(CYCLONEDX_VERSION)
SBOMS = $(BUILD)/$(TARGET)/sboms
$(CYCLONEDX)/bin/cargo-cyclonedx:
	cargo install --locked --version $(CYCLONEDX_VERSION) --root $(CYCLONEDX) cargo-cyclonedx

# It writes a file beside each crate's manifest. A fixed date also leaves out its random serial number.
sboms: $(CYCLONEDX)/bin/cargo-cyclonedx
	SOURCE_DATE_EPOCH=946684800 $< cyclonedx --format json --spec-version 1.5 --no-build-deps --target $(TARGET)
	mkdir -p $(SBOMS)
	find crates e2e -maxdepth 2 -name '*.cdx.json' -exec mv {} $(SBOMS) \;

dist-serin: ship-serin sboms
	@$(PACK) program $(TARGET) $(SHIPPED)/serin $(SBOMS)/serin.cdx.json

dist-plugin: ship-plugin sboms
	@$(PACK) program $(TARGET) $(SHIPPED)/kubectl-serin $(SBOMS)/kubectl-serin.cdx.json

# The operator is for Linux. The kubectl plugin is for macOS too.
dist: $(if $(LINUX),dist-serin) dist-plugin
	@$(PACK) chart config/chart
	@$(PACK) checksums

# Runs releases with serin from the image, from dist/ and from `cargo install`. `FROM=image` picks one.
install-check: image dist
	@e2e/install/check.sh $(or $(FROM),image dist git)
