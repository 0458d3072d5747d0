# Builds the programs. mk/ has the targets that install, test, lint and package them.

VERSION := 0.2.0

PREFIX ?= /usr/local
LIBEXECDIR ?= $(PREFIX)/libexec/capsched
BUILD ?= build
CFLAGS ?= $(if $(SANITIZE),-O1,-O2) -g
PKG_CONFIG ?= pkg-config
# Only cgroup v1 needs it. EL has no libcgroup, and Fedora's systemd no longer runs on v1.
WITH_LIBCGROUP ?= $(if $(wildcard /etc/redhat-release),0,1)
# Lets tests end a program at a named step. Never part of a release.
CRASH_POINTS ?= $(SANITIZE)

LIBRARIES := libsystemd sqlite3 jansson smartcols expat zlib libnl-genl-3.0 libmicrohttpd libcurl \
	$(if $(filter 1,$(WITH_LIBCGROUP)),libcgroup)
LIBRARY_CFLAGS := $(shell $(PKG_CONFIG) --silence-errors --cflags $(LIBRARIES))
LIBRARY_LIBS := $(shell $(PKG_CONFIG) --silence-errors --libs $(LIBRARIES)) -lm -ldl

WARNINGS := -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wformat=2 \
	-Wwrite-strings -Wundef -Wvla $(if $(WERROR),-Werror)
SANITIZERS := $(if $(SANITIZE),-fsanitize=address -fsanitize=undefined \
	-fno-sanitize-recover=all -fno-omit-frame-pointer)
# Fortifying needs the optimizer and hides accesses from ASan; a distribution may set its own level.
FORTIFY := $(if $(SANITIZE)$(findstring _FORTIFY_SOURCE,$(CPPFLAGS) $(CFLAGS)),,$(if \
	$(filter-out -O0,$(lastword $(filter -O%,$(CFLAGS)))),-U_FORTIFY_SOURCE -D_FORTIFY_SOURCE=2))
HARDENING := -fPIE -fstack-protector-strong -fstack-clash-protection $(FORTIFY) \
	$(if $(filter x86_64-%,$(shell $(CC) -dumpmachine 2>/dev/null)),-fcf-protection)

# -iquote, not -I: our sched/ and systemd/ must not shadow system headers.
ALL_CPPFLAGS = -iquote . -D_GNU_SOURCE -DCAPSCHED_VERSION='"$(VERSION)"' \
	-DLIBEXECDIR='"$(LIBEXECDIR)"' -DWITH_LIBCGROUP=$(WITH_LIBCGROUP) \
	$(if $(CRASH_POINTS),-DCAPSCHED_CRASH_POINTS) $(LIBRARY_CFLAGS) $(CPPFLAGS)
ALL_CFLAGS = -std=gnu11 -pthread $(WARNINGS) $(HARDENING) $(SANITIZERS) $(CFLAGS)
ALL_LDFLAGS = -pie -Wl,--as-needed,-z,relro,-z,now,-z,noexecstack $(LDFLAGS)
COMPILE = $(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS)
# GCC's shared UBSan ignores log_path, and a keeper in the background has no standard error.
STATIC_SANITIZERS := $(if $(SANITIZE),$(if $(findstring clang,$(shell $(CC) --version)),, \
	-static-libasan -static-libubsan))
LINK = $(CC) $(ALL_CFLAGS) $(STATIC_SANITIZERS) $(ALL_LDFLAGS)

# Everything but the entry points goes into one archive, from which each program and each unit
# test takes what it uses.
MAINS := agent/main.c agent/keeper/main.c cli/main.c cli/slurm/main.c
CODE_ROOTS := $(wildcard agent base cgroup cli config model sched systemd)
SOURCES := $(sort $(shell find $(CODE_ROOTS) -name '*.c'))
ARCHIVE := $(BUILD)/obj/libcapsched.a
PROGRAMS := $(addprefix $(BUILD)/,capschedd capsched-keeper capsched)

objects = $(patsubst %.c,$(BUILD)/obj/%.o,$(1))
quote = '$(subst ','\'',$(1))'
# Keeps a text in the target, whose time changes only when the text does.
remember = mkdir -p $(@D) && text=$(call quote,$(1)) && \
	{ printf '%s\n' "$$text" | cmp -s - $@ || printf '%s\n' "$$text" >$@; }
# One short line for a step, or with V=1 its command.
step = $(if $(V),,@echo '  $(1) $@';)
# For the targets that do a whole job by themselves. A caller's -j is kept.
IN_PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

.PHONY: all clean FORCE
.DELETE_ON_ERROR:
all: $(PROGRAMS)

$(BUILD)/obj/flags: FORCE
	@$(PKG_CONFIG) --exists --print-errors --short-errors $(LIBRARIES) || \
		{ echo 'To install what is missing, run: packaging/install-deps build' >&2; exit 1; }
	@$(call remember,$(COMPILE) $(ALL_LDFLAGS) $(LIBRARY_LIBS))

# So that a file which is deleted leaves the archive too.
$(BUILD)/obj/sources: FORCE
	@$(call remember,$(SOURCES))

$(BUILD)/obj/%.o: %.c $(BUILD)/obj/flags
	@mkdir -p $(@D)
	$(call step,CC) $(COMPILE) -MMD -MP -c -o $@ $<

$(call objects,agent/api/methods.c): agent/api/io.capsched.varlink

$(ARCHIVE): $(call objects,$(filter-out $(MAINS),$(SOURCES))) $(BUILD)/obj/sources
$(BUILD)/obj/%.a:
	@mkdir -p $(@D) && rm -f $@
	$(call step,AR) $(AR) qcs $@ $(filter %.o,$^)

$(BUILD)/capschedd: $(call objects,agent/main.c) $(ARCHIVE)
$(BUILD)/capsched-keeper: $(call objects,agent/keeper/main.c) $(ARCHIVE)
$(BUILD)/capsched: $(call objects,cli/main.c) $(ARCHIVE)
$(PROGRAMS):
	$(call step,LD) $(LINK) -o $@ $^ $(LIBRARY_LIBS)

clean:
	rm -rf $(BUILD)

include $(sort $(wildcard mk/*.mk))
-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
