# See docs/performance.md. BENCH chooses rows, as in BENCH=array,run.

BENCH_BUILD := $(BUILD)/bench
OPTIMIZED = $(IN_PARALLEL) BUILD=$(BENCH_BUILD) SANITIZE= CRASH_POINTS=

.PHONY: bench

bench:
	@packaging/install-deps build test bench
	@$(MAKE) $(OPTIMIZED) all
	@PYTHONPATH=tests/e2e $(PYTHON) tests/bench/bench.py --build-dir=$(BENCH_BUILD) \
		--rows='$(BENCH)' $(BENCH_FLAGS)
