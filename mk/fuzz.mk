# Runs each tests/fuzz/fuzz-NAME.c under libFuzzer, ASan and UBSan, from tests/fuzz/seeds/NAME.
# What it learns, and any input that fails, stays in $(BUILD)/fuzz.

FUZZ_CC ?= clang
FUZZ_SECONDS ?= 5
FUZZ_SEED ?= 1
FUZZ_TARGETS ?= $(patsubst tests/fuzz/fuzz-%.c,%,$(wildcard tests/fuzz/fuzz-*.c))

FUZZERS := $(addprefix $(BUILD)/fuzz-,$(FUZZ_TARGETS))

.PHONY: fuzz run-fuzzers

fuzz:
	@packaging/install-deps build fuzz
	@$(MAKE) $(IN_PARALLEL) BUILD=$(BUILD)/fuzz CC=$(FUZZ_CC) SANITIZE=1 \
		CFLAGS='-O1 -g -fsanitize=fuzzer-no-link' run-fuzzers

$(FUZZERS): $(BUILD)/%: $(BUILD)/obj/tests/fuzz/%.o $(ARCHIVE)
	$(call step,LD) $(LINK) -fsanitize=fuzzer -o $@ $(filter %.o,$^) $(filter %.a,$^) $(LIBRARY_LIBS)

run-fuzzers: $(addsuffix .fuzzed,$(FUZZERS))

$(BUILD)/fuzz-%.fuzzed: $(BUILD)/fuzz-% FORCE
	@mkdir -p $<.corpus
	@$< -seed=$(FUZZ_SEED) -max_total_time=$(FUZZ_SECONDS) -timeout=10 -artifact_prefix=$<. \
		$<.corpus $(wildcard tests/fuzz/seeds/$*) >$<.log 2>&1 || \
		{ tail -n 60 $<.log; echo 'FAIL $<'; exit 1; }
	@echo "  PASS $< ($$(tail -n 1 $<.log))"
