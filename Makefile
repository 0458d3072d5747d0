VERSION := 0.1.0

PREFIX ?= /usr/local
BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config
WITH_LIBCGROUP ?= 1

# -iquote, not -I: our sched/ and systemd/ must not shadow system headers.
ALL_CPPFLAGS = -iquote . -D_GNU_SOURCE -DCAPSCHED_VERSION='"$(VERSION)"' \
	-DWITH_LIBCGROUP=$(WITH_LIBCGROUP) $(CPPFLAGS)
WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 \
	-Wwrite-strings -Wundef -Wvla $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=address -fsanitize=undefined \
	-fno-sanitize-recover=all -fno-omit-frame-pointer)
ALL_CFLAGS = -std=gnu11 -pthread $(WARNINGS) $(SANITIZERS) $(CFLAGS)
ALL_LDFLAGS = -Wl,--as-needed $(LDFLAGS)

LIBRARIES := libsystemd sqlite3 jansson smartcols $(if $(filter 1,$(WITH_LIBCGROUP)),libcgroup)
LIBRARY_CFLAGS = $(shell $(PKG_CONFIG) --cflags $(LIBRARIES))
LIBRARY_LIBS = $(shell $(PKG_CONFIG) --libs $(LIBRARIES)) -lm

# Everything but the entry points goes into one archive, from which each program and each unit
# test takes what it uses.
MAINS := agent/main.c agent/keeper/main.c cli/main.c
SOURCES := $(wildcard $(addsuffix /*.c,base sched cgroup systemd agent agent/* cli cli/*))
ARCHIVE := $(BUILD)/obj/libcapsched.a
objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))

PROGRAMS := $(addprefix $(BUILD)/,capschedd capsched-keeper capsched)
UNIT_TESTS := $(patsubst %.c,$(BUILD)/%,$(wildcard tests/unit/test-*.c))
TEST_SUPPORT := $(BUILD)/obj/libtestsupport.a

.PHONY: all clean
.SECONDARY:
all: $(PROGRAMS)

$(BUILD)/obj/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(LIBRARY_CFLAGS) $(ALL_CFLAGS) -MMD -MP -c -o $@ $<

$(ARCHIVE): $(call objects,$(filter-out $(MAINS),$(SOURCES)))
$(TEST_SUPPORT): $(call objects,$(wildcard tests/unit/support/*.c))
$(ARCHIVE) $(TEST_SUPPORT):
	@mkdir -p $(@D) && rm -f $@
	@$(AR) qcs $@ $^

$(BUILD)/capschedd: $(call objects,agent/main.c) $(ARCHIVE)
$(BUILD)/capsched-keeper: $(call objects,agent/keeper/main.c) $(ARCHIVE)
$(BUILD)/capsched: $(call objects,cli/main.c) $(ARCHIVE)
$(PROGRAMS):
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(LIBRARY_LIBS)

$(BUILD)/tests/unit/%: $(BUILD)/obj/tests/unit/%.o $(TEST_SUPPORT) $(ARCHIVE)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(ALL_LDFLAGS) -o $@ $^ $(LIBRARY_LIBS) $(shell $(PKG_CONFIG) --libs cmocka)

clean:
	rm -rf $(BUILD)

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
