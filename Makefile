# Each target installs its own dependencies. Requires Python 3.14 or later and Rust 1.100 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/python -m pip install --quiet
RUST := Cargo.toml Cargo.lock $(shell find rust -name '*.rs' -o -name Cargo.toml)
export PYO3_PYTHON := $(abspath $(BIN)/python)
# Each pytest process starts one thread per core, so idle threads must sleep instead of spinning.
PYTEST_IN_PARALLEL := OPENBLAS_THREAD_TIMEOUT=4 OMP_WAIT_POLICY=passive \
	$(BIN)/pytest -q --numprocesses auto --maxprocesses 4 --dist worksteal --benchmark-disable

.PHONY: demo test test-neon test-valgrind lint docs wheel peers network
.PHONY: bench bench-peers bench-accuracy bench-copies bench-trust bench-maps bench-scaling
.PHONY: bench-serial bench-interfaces bench-check bench-smoke

demo: $(VENV)/built
	@mkdir -p build
	$(BIN)/scenerec demo --report build/demo.html
	@echo
	@echo "Open build/demo.html to see the report. Next, with one directory of photos per class:"
	@echo "  $(BIN)/scenerec run photos/ --report report.html"

test: $(VENV)/built $(VENV)/tools
	for set in $$($(BIN)/python -c "from scenerec_rs import _core; print(*_core.list_instruction_sets())"); do \
		SCENEREC_SIMD=$$set cargo test --locked --quiet -p scenerec-core || exit; done
	$(PYTEST_IN_PARALLEL)

# Needs Rust's aarch64-unknown-linux-gnu target, and: apt-get install qemu-user gcc-aarch64-linux-gnu
test-neon:
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc \
	CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER='qemu-aarch64 -L /usr/aarch64-linux-gnu' \
		cargo test --locked -p scenerec-core --tests --target aarch64-unknown-linux-gnu

# valgrind has no AVX-512, so this checks the AVX2 path. It reports false positives at opt-level 1.
test-valgrind:
	cargo test --locked -p scenerec-core --tests \
		--config profile.dev.package.scenerec-core.opt-level=2 \
		--config "target.'cfg(unix)'.runner = 'valgrind --quiet --error-exitcode=1'"

lint: $(VENV)/built $(VENV)/tools
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	$(BIN)/ruff format --check .
	$(BIN)/ruff check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/docs
	$(BIN)/mkdocs build

# Through pip, maturin would tag the wheel for this machine only, not as manylinux.
wheel: $(VENV)/created
	$(PIP) 'maturin>=1.17,<2'
	$(BIN)/maturin build --release --out dist

# Peers are the libraries that the benchmarks compare against.
# Needs VLFeat's headers: apt-get install libvlfeat-dev libflann-dev
peers: $(VENV)/peers

# The pretrained networks. torch is large and needed only here, so its environment is deleted afterwards.
NETWORK := build/mobilenetv3-large.onnx build/dinov2-small.onnx
TIMM_NAME_mobilenetv3-large := mobilenetv3_large_100.ra_in1k
TIMM_NAME_dinov2-small := vit_small_patch14_dinov2.lvd142m@126
EXPORT := build/export-venv
export_if_missing = { [ -f $1 ] || { $(EXPORT)/bin/python -P python/scenerec_rs/backbone/export.py \
	$(TIMM_NAME_$(basename $(notdir $1))) $1.partial && mv $1.partial $1; }; }
network: $(NETWORK)

$(NETWORK) &:
	$(PYTHON) -m venv $(EXPORT)
	$(EXPORT)/bin/python -m pip install --quiet --group export
	$(foreach file,$(NETWORK),$(call export_if_missing,$(file)) &&) rm -rf $(EXPORT)

# The k-means peer has no Python 3.14 build. It runs in a subprocess, and only in timed benchmarks.
PYTHON_313 ?= python3.13
KMEANS_PEER := build/kmeans-venv/installed

$(KMEANS_PEER): | $(VENV)/created
	$(PYTHON_313) -m venv $(@D)
	$(BIN)/python -m pip --python $(@D) install --quiet --group kmeans-peer
	touch $@

# Force the fastest OpenBLAS kernels: the build bundled with faiss does not detect recent CPUs.
CORETYPE = $(shell if [ -z "$(AVX2)" ] && grep -qs avx512f /proc/cpuinfo; then echo SkylakeX; \
	elif grep -qs avx2 /proc/cpuinfo; then echo Haswell; fi)
BEST_BLAS = env -u OPENBLAS_L2_SIZE $(if $(CORETYPE),OPENBLAS_CORETYPE=$(CORETYPE))
# AVX2=1 restricts the Rust core, OpenVINO and OpenBLAS to AVX2.
BENCH = $(BEST_BLAS) $(if $(AVX2),SCENEREC_SIMD=avx2 ONEDNN_MAX_CPU_ISA=AVX2) $(BIN)/pytest -q

bench: $(VENV)/peers $(NETWORK) $(KMEANS_PEER)
	$(BENCH) benches --benchmark-quiet

bench-peers: $(VENV)/peers $(NETWORK) $(KMEANS_PEER)
	$(BENCH) benches/bench_models.py benches/bench_search.py benches/bench_targets.py --benchmark-quiet

# These seven need SCENEREC_DATA. For a subset: make bench-accuracy ARGS='--sets neu --only scorecard'
bench-accuracy: $(VENV)/peers $(if $(filter --no-network,$(ARGS)),,$(NETWORK))
	$(BEST_BLAS) $(BIN)/python benches/accuracy.py $(SCENEREC_DATA) $(ARGS)

bench-copies: $(VENV)/peers $(if $(filter --no-network --no-peers,$(ARGS)),,$(NETWORK))
	$(BEST_BLAS) $(BIN)/python benches/copies.py $(SCENEREC_DATA) $(ARGS)
	$(BIN)/python benches/many_copies.py $(SCENEREC_DATA)/ucmerced 10000 100000
	$(BIN)/python benches/many_copies.py $(SCENEREC_DATA)/sun8 1250 5000 --frames

bench-trust: $(VENV)/built
	$(BIN)/python benches/trust.py $(SCENEREC_DATA) $(ARGS)

bench-maps: $(VENV)/built
	$(BIN)/python benches/maps.py $(SCENEREC_DATA)/ucmerced 9487 30000

bench-scaling: $(VENV)/built
	$(BIN)/python benches/scaling.py $(SCENEREC_DATA)/scene15

bench-serial: $(VENV)/built
	$(BIN)/python benches/serial.py $(SCENEREC_DATA)/ucmerced $(ARGS)

bench-interfaces: $(VENV)/built
	$(BIN)/python benches/interfaces.py $(SCENEREC_DATA)/sun8 $(ARGS)

REV ?= HEAD
bench-check: $(VENV)/built $(VENV)/tools $(NETWORK)
	$(BIN)/python benches/check.py $(REV) $(if $(ONLY),'$(ONLY)')

bench-smoke: $(VENV)/peers
	$(PYTEST_IN_PARALLEL) benches

$(VENV)/created:
	$(PYTHON) -m venv $(VENV)
	touch $@

$(VENV)/built: pyproject.toml $(RUST) | $(VENV)/created
	@echo "Installing the dependencies and compiling the Rust core: a few minutes the first time."
	$(BIN)/python -m pip install --verbose --editable .
	touch $@

$(VENV)/tools: pyproject.toml | $(VENV)/created
	$(PIP) --group test --group lint
	$(PIP) --no-deps --group network
	touch $@

$(VENV)/docs: pyproject.toml | $(VENV)/created
	$(PIP) --group docs
	touch $@

$(VENV)/peers: pyproject.toml | $(VENV)/built $(VENV)/tools
	$(PIP) --group peers
	$(PIP) --no-build-isolation cyvlfeat
	touch $@
