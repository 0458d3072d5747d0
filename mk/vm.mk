# Tests in a QEMU guest. See docs/testing.md.

CGROUP ?= v2
GUEST_TIMEOUT ?= 1800
# How many run at once after the v2 guest. That one measures CPU shares, and so runs alone.
GUESTS ?= $(shell nproc)
PAYLOAD := $(BUILD)/vm/payload
RESULTS := $(BUILD)/vm/results
# The unit tests that need a kernel's cgroups.
GUEST_UNIT_TESTS := $(filter $(BUILD)/tests/unit/test-cgroup%,$(UNIT_TESTS))

# The packages have no crash points, so the v2 guest also gets this build with them. Only the files
# that have one are compiled again.
CRASH := $(BUILD)/vm/crash
CRASH_SOURCES := $(shell grep -l 'CRASH_POINT.' $(SOURCES))
CRASH_ARCHIVE := $(BUILD)/obj/libcapsched-crash.a
CRASH_PROGRAMS := $(PROGRAMS:$(BUILD)/%=$(CRASH)/%)

$(BUILD)/obj/crash/%.o: %.c $(BUILD)/obj/%.o
	@mkdir -p $(@D)
	$(call step,CC) $(COMPILE) -DCAPSCHED_CRASH_POINTS -c -o $@ $<

$(CRASH_ARCHIVE): $(call objects,$(filter-out $(MAINS) $(CRASH_SOURCES),$(SOURCES)) \
	$(CRASH_SOURCES:%=crash/%)) $(BUILD)/obj/sources
$(CRASH)/capschedd: $(call objects,agent/main.c) $(CRASH_ARCHIVE)
$(CRASH)/capsched-keeper: $(call objects,agent/keeper/main.c) $(CRASH_ARCHIVE)
$(CRASH)/capsched: $(call objects,cli/main.c) $(CRASH_ARCHIVE)
$(CRASH_PROGRAMS):
	@mkdir -p $(@D)
	$(call step,LD) $(LINK) -o $@ $^ $(LIBRARY_LIBS)

# GUEST_WRAPPER goes before the command: flock, say, on a shared machine.
in_guest = $(GUEST_WRAPPER) tests/vm/guest --cgroup $(1) --with $(PAYLOAD) --results $(RESULTS) \
	--timeout $(GUEST_TIMEOUT) tests/vm/inside

# The sources, and the unit test programs in $(1).
define new_payload
@rm -rf $(PAYLOAD) $(RESULTS) && mkdir -p $(PAYLOAD)/unit $(PAYLOAD)/packages
@$(SOURCE_TAR) | tar -x -C $(PAYLOAD)
@install -D -t $(PAYLOAD)/build/tests/nvml $(FAKE_NVML)
@$(if $(1),cp $(1) $(PAYLOAD)/unit/)
endef

.PHONY: test-vm test-vm-quick vm-payload matrix-payload vm-v2 vm-v1 vm-hybrid vm-packages vm-boots

test-vm:
	@packaging/install-deps build test deb rpm vm
	@$(MAKE) $(IN_PARALLEL) vm-payload
	@$(MAKE) --no-print-directory vm-v2; v2=$$?; \
		$(MAKE) --no-print-directory --jobs=$(GUESTS) --keep-going --output-sync=target \
		vm-v1 vm-packages vm-boots && exit $$v2
	$(PYTHON) tests/vm/check_skips.py $(RESULTS)/v2-crash.xml
	$(PYTHON) tests/vm/check_skips.py $(RESULTS)/*.xml $(wildcard $(BUILD)/asan/e2e.xml)

vm-payload: deb rpm installable $(FAKE_NVML) $(GUEST_UNIT_TESTS) $(CRASH_PROGRAMS)
	$(call new_payload,$(GUEST_UNIT_TESTS))
	@cp -r $(CRASH) $(PAYLOAD)/
	@cp -r $(PROGRAMS) $(addprefix $(BUILD)/,man completions systemd) $(PAYLOAD)/build/
	@cp $(DEBS) $(RPMS) $(PAYLOAD)/packages/

# For mk/matrix.mk.
matrix-payload: deb $(FAKE_NVML) $(GUEST_UNIT_TESTS)
	$(call new_payload,$(GUEST_UNIT_TESTS))
	@cp $(DEBS) $(PAYLOAD)/packages/

# These need the guest for its users or its systemd, so one cgroup layout is enough.
ANY_LAYOUT := admins_word api changes cli_users environment etcd_manual jobs logout manual node_health outages \
	memory outside_gpus outside_reclaim page_out policy raising restarts state_bound teammates ulimits \
	weights notices
vm-v2 vm-v1 vm-hybrid: vm-%:
	$(call in_guest,$*) tests -m guest $(TESTS) \
		$(if $(filter-out v2,$*),$(ANY_LAYOUT:%=--ignore=tests/e2e/test_%.py))

vm-packages vm-boots: vm-%:
	$(call in_guest,v2) $*

# Chosen tests on this build, installed without a package. With UNIT, pytest runs only if TESTS is
# given too.
QUICK_UNIT_TESTS = $(addprefix $(BUILD)/tests/unit/,$(UNIT))
QUICK_TESTS = $(if $(and $(UNIT),$(filter file,$(origin TESTS))),,$(TESTS))
test-vm-quick: $(FAKE_NVML) $(QUICK_UNIT_TESTS) $(if $(QUICK_TESTS),all)
	$(call new_payload,$(QUICK_UNIT_TESTS))
	@$(if $(QUICK_TESTS),$(MAKE) --silent install install-slurm DESTDIR=$(PAYLOAD)/root)
	@echo $(PREFIX) >$(PAYLOAD)/prefix
	$(call in_guest,$(CGROUP)) tests $(QUICK_TESTS)
