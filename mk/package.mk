# The packages are built from the tarball, each in a folder of its own, so that neither they nor
# the distribution's flags touch the sources or this build.

SOURCE_ROOTS := $(wildcard CHANGELOG.md LICENSE Makefile README.md setup.cfg .ci .clang-format \
	.clang-tidy .cppcheck-suppressions .gitignore $(CODE_ROOTS) docs mk packaging tests tools web)
SOURCE_TAR := tar -c --exclude=__pycache__ --sort=name --owner=0 --group=0 --numeric-owner \
	--mode=go=u,go-w $(SOURCE_ROOTS)
TARBALL := $(BUILD)/capsched-$(VERSION).tar.gz
DEBS := $(foreach name,capsched capsched-slurm,$(BUILD)/$(name)_$(VERSION)_*.deb)
RPMS := $(foreach name,capsched capsched-slurm,$(BUILD)/$(name)-$(VERSION)-*.rpm)
# A package's own build takes neither our command line's variables nor our job server.
APART := env -u MAKEFLAGS -u MAKELEVEL -u MFLAGS -u BUILD -u CFLAGS -u SANITIZE -u CRASH_POINTS

.PHONY: dist deb rpm lint-packages

dist: $(TARBALL)

$(TARBALL): FORCE
	@mkdir -p $(@D)
	$(call step,TAR) $(SOURCE_TAR) --transform='s,^,capsched-$(VERSION)/,S' -I 'gzip -n' -f $@

DEB_TREE := $(BUILD)/deb/capsched-$(VERSION)
deb: $(TARBALL)
	@packaging/install-deps build deb
	rm -rf $(BUILD)/deb $(BUILD)/capsched*.deb && mkdir -p $(BUILD)/deb
	tar -xf $(TARBALL) -C $(BUILD)/deb
	cp -r packaging/debian $(DEB_TREE)/
	cd $(DEB_TREE) && $(APART) dpkg-buildpackage --build=binary --no-sign --no-pre-clean \
		$(if $(filter 0,$(WITH_LIBCGROUP)),--build-profiles=pkg.capsched.nolibcgroup)
	mv $(BUILD)/deb/*.deb $(BUILD)/

# Where rpm is not the system's package manager, it cannot see the build's dependencies.
RPM_FLAGS = $(if $(shell command -v dpkg),--nodeps) \
	$(if $(filter 0,$(WITH_LIBCGROUP)),--without libcgroup)
rpm: $(TARBALL)
	@packaging/install-deps build rpm
	rm -rf $(BUILD)/rpm $(BUILD)/capsched*.rpm
	$(APART) rpmbuild -bb $(RPM_FLAGS) --define '_topdir $(abspath $(BUILD))/rpm' \
		--define '_sourcedir $(abspath $(BUILD))' packaging/capsched.spec
	mv $(BUILD)/rpm/RPMS/*/*.rpm $(BUILD)/

# Checks the packages that `make deb rpm` left.
lint-packages:
	@packaging/install-deps package-lint
	lintian --fail-on=error,warning $(DEBS)
	rpmlint --strict --config=packaging/rpmlint.toml $(RPMS)
