# This test fails the configuration reader's allocations in turn.
$(BUILD)/tests/unit/test-config-no-memory: private ALL_LDFLAGS += \
	-Wl,--wrap=malloc,--wrap=calloc,--wrap=reallocarray,--wrap=strdup,--wrap=vasprintf
