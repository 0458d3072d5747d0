# The scheduling core's simulation and benchmark. See docs/internals.md.

SIM := $(BUILD)/tests/sim/sim
WORLDS ?= 20000

.PHONY: test-sim bench-core

$(SIM): $(call objects,$(wildcard tests/sim/*.c)) $(ARCHIVE)
	@mkdir -p $(@D)
	$(call step,LD) $(LINK) -Wl,--wrap=malloc,--wrap=calloc,--wrap=reallocarray,--wrap=strdup \
		-o $@ $^ $(LIBRARY_LIBS)

test-programs: $(SIM)
check-unit: $(SIM).run

test-sim: $(SIM)
	$< --worlds $(WORLDS)

$(BUILD)/tests/bench/core: $(call objects,tests/bench/core.c) $(ARCHIVE)
	@mkdir -p $(@D)
	$(call step,LD) $(LINK) -o $@ $^ $(LIBRARY_LIBS)

bench-core: $(BUILD)/tests/bench/core
	$<
