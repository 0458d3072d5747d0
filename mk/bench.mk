# See docs/performance.md. BENCH chooses rows of either target, as in BENCH=array,run.

BENCH_BUILD := $(BUILD)/bench
OPTIMIZED = $(IN_PARALLEL) BUILD=$(BENCH_BUILD) SANITIZE= CRASH_POINTS=

.PHONY: bench bench-vm bench-payload

bench:
	@packaging/install-deps build test bench
	@tests/etcd/fetch
	@$(MAKE) $(OPTIMIZED) all \
		$(addprefix $(BENCH_BUILD)/tests/bench/,bare-launcher core simulated-agent)
	@PYTHONPATH=tests/e2e $(PYTHON) tests/bench/bench.py --build-dir=$(BENCH_BUILD) \
		--rows='$(BENCH)' $(BENCH_FLAGS)

# The agent on a node that runs nothing.
$(BUILD)/tests/bench/simulated-agent: $(call objects,agent/main.c tests/rig/fake-node.c) $(ARCHIVE)
	@mkdir -p $(@D)
	$(call step,LD) $(LINK) -o $@ $^ $(LIBRARY_LIBS)

$(BUILD)/tests/bench/bare-launcher: $(call objects,tests/bench/bare-launcher.c)
	@mkdir -p $(@D)
	$(call step,LD) $(LINK) -o $@ $^

# The programs to compare with go into an image of their own, Slurm only if it is needed.
BENCH_VM_PACKAGES = parallel \
	$(if $(findstring slurm,$(or $(BENCH),slurm)),slurmctld slurmd slurm-client munge)

bench-vm:
	@packaging/install-deps build vm
	@$(MAKE) $(OPTIMIZED) bench-payload
	GUEST_EXTRA_PACKAGES='$(strip $(BENCH_VM_PACKAGES))' $(GUEST_WRAPPER) tests/vm/guest \
		--cgroup $(CGROUP) --with $(BENCH_BUILD)/vm/payload --timeout $(GUEST_TIMEOUT) \
		env PYTHONPATH=tests/e2e CAPSCHED_TEST_TIME_SCALE=4 python3 tests/bench/guest.py '$(BENCH)'

bench-payload: all $(BUILD)/tests/bench/bare-launcher
	@$(MAKE) --silent $(FAKE_NVML)
	$(call new_payload,)
	@$(MAKE) --silent install DESTDIR=$(PAYLOAD)/root
	@install -D -t $(PAYLOAD)/build/tests/bench $(BUILD)/tests/bench/bare-launcher
	@echo $(PREFIX) >$(PAYLOAD)/prefix
