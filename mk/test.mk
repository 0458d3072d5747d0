# See docs/testing.md.

# The distribution's Python, which is the one that its pytest package is for.
PYTHON ?= /usr/bin/python3
TESTS ?= tests/e2e
# The tests mostly wait, so there are more workers than cores.
PYTEST_FLAGS ?= -n 6

UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test-*.c))
TEST_SUPPORT := $(BUILD)/obj/libtestsupport.a
TEST_PROGRAMS = $(UNIT_TESTS)
FAKE_NVML := $(BUILD)/tests/nvml/libnvidia-ml.so.1

.PHONY: test check check-unit check-e2e test-programs

$(TEST_SUPPORT): $(call objects,$(wildcard tests/unit/support/*.c))

$(UNIT_TESTS): $(BUILD)/%: $(BUILD)/obj/%.o $(TEST_SUPPORT) $(ARCHIVE)
	@mkdir -p $(@D)
	$(call step,LD) $(LINK) -o $@ $(filter %.o,$^) $(filter %.a,$^) $(LIBRARY_LIBS) $(shell $(PKG_CONFIG) --libs cmocka)

# Without sanitizers, so that any build of the agent can load it.
$(FAKE_NVML): tests/nvml/fake.c
	@mkdir -p $(@D)
	$(call step,CC) $(CC) $(WARNINGS) -Wno-missing-prototypes -shared -fPIC -o $@ $<

test-programs: $(TEST_PROGRAMS) $(FAKE_NVML)

test:
	@packaging/install-deps build test
	@tests/etcd/fetch
	@tests/build-previous
	@$(MAKE) $(IN_PARALLEL) BUILD=$(BUILD)/asan SANITIZE=1 check

# The same tests on the build as it is configured.
check: all test-programs
	@$(MAKE) --no-print-directory --keep-going check-unit
	@$(MAKE) --no-print-directory check-e2e

# EMULATOR runs the programs of a cross build.
check-unit: $(addsuffix .run,$(TEST_PROGRAMS))

$(BUILD)/tests/%.run: $(BUILD)/tests/% FORCE
	@timeout --verbose 300 $(EMULATOR) $< >$<.log 2>&1 || { cat $<.log; echo 'FAIL $<'; exit 1; }
	@echo "  PASS $< $$(sed -n 's/^ \([0-9]*\) SKIPPED TEST.*/(\1 skipped)/p' $<.log)"

check-e2e: all $(FAKE_NVML)
	$(PYTHON) -m pytest --build-dir=$(BUILD) --junitxml=$(BUILD)/e2e.xml $(PYTEST_FLAGS) $(TESTS)
