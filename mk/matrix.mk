# Other systems than the one that CI has. See docs/testing.md.

DEBIAN_RELEASES ?= 11 12 13
MATRIX := $(BUILD)/matrix
# make, with the tools of the Debian release $(1), into the folder $(2) of the matrix.
make_in_debian = tests/vm/in-debian $(1) make --jobs=$(shell nproc) WERROR=1 BUILD=$(MATRIX)/$(2)

.PHONY: test-matrix test-arm64 test-compilers

test-matrix:
	@packaging/install-deps vm
	@$(MAKE) --no-print-directory --keep-going $(DEBIAN_RELEASES:%=matrix-%)

# The last release does not build on Debian 11. Debian 13's kernel has no memory controller for
# cgroup v1, so there the unit tests alone try libcgroup.
matrix-%: FORCE
	$(call make_in_debian,$*,$*) $(or $(SETTINGS_$*),CFLAGS=-O0) matrix-payload
	$(if $(filter-out 11,$*),tests/build-previous $* $(MATRIX)/$*/previous && \
		cp $(MATRIX)/$*/previous/capsched_*.deb $(MATRIX)/$*/vm/payload/packages/previous.deb)
	$(call in_debian_guest,$*,v2) matrix
	$(call in_debian_guest,$*,hybrid) $(if $(filter 13,$*),tests,matrix)

in_debian_guest = GUEST_DEBIAN=$(1) $(GUEST_WRAPPER) tests/vm/guest --cgroup $(2) \
	--with $(MATRIX)/$(1)/vm/payload --results $(MATRIX)/$(1)/vm/results \
	--timeout $(GUEST_TIMEOUT) tests/vm/inside

# GCC 10 takes a compound literal among designated initializers for a missing one.
SETTINGS_11 := CFLAGS='-O0 -Wno-missing-field-initializers' \
	DEB_CFLAGS_APPEND=-Wno-missing-field-initializers
# What Ubuntu and Fedora add to Debian's hardening flags.
SETTINGS_13 := CFLAGS=-O0 DEB_BUILD_OPTIONS=optimize=+lto DEB_CPPFLAGS_SET=-D_FORTIFY_SOURCE=3

# GCC builds the packages as the matrix does, and Clang builds the programs and their tests.
test-compilers:
	@packaging/install-deps vm
	$(call make_in_debian,13,13) $(SETTINGS_13) deb
	$(call make_in_debian,13,clang) CC=clang CPPFLAGS=-D_FORTIFY_SOURCE=3 all test-programs

# The simulations are too long for an emulator.
test-arm64:
	@packaging/install-deps vm
	$(call make_in_debian,13,arm64) CC=aarch64-linux-gnu-gcc AR=aarch64-linux-gnu-ar \
		PKG_CONFIG=aarch64-linux-gnu-pkg-config EMULATOR=qemu-aarch64 --keep-going all \
		$(UNIT_TESTS:$(BUILD)/%=$(MATRIX)/arm64/%.run)
