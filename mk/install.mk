BINDIR ?= $(PREFIX)/bin
SBINDIR ?= $(PREFIX)/sbin
DATADIR ?= $(PREFIX)/share
MANDIR ?= $(DATADIR)/man
DOCDIR ?= $(DATADIR)/doc/capsched
UNITDIR ?= $(PREFIX)/lib/systemd/system
CATALOGDIR ?= $(PREFIX)/lib/systemd/catalog
LOGINDDIR ?= $(PREFIX)/lib/systemd/logind.conf.d
ZSHDIR ?= $(DATADIR)/zsh/site-functions
# These are read there, whatever the prefix.
CONFIG_FILE := /etc/capsched.conf
NEEDRESTART_DIR := /etc/needrestart

SLURM_PAGE := $(BUILD)/man/capsched-slurm.1
MAN_PAGES := $(BUILD)/man/capsched.1 $(filter-out $(SLURM_PAGE), \
	$(patsubst docs/man/%.scd,$(BUILD)/man/%,$(wildcard docs/man/*.scd)))
UNITS := $(patsubst %.in,$(BUILD)/%,$(wildcard systemd/*.in)) $(wildcard systemd/*.slice)
COMPLETIONS := $(BUILD)/completions/bash $(BUILD)/completions/zsh

# SOURCE:DESTINATION pairs, which `install` and `uninstall` share.
into = $(foreach file,$(2),$(file):$(1)/$(notdir $(file)))
INSTALLED_PROGRAMS := $(call into,$(BINDIR),$(BUILD)/capsched) \
	$(call into,$(SBINDIR),$(BUILD)/capschedd) \
	$(call into,$(LIBEXECDIR),$(BUILD)/capsched-keeper packaging/capsched-tell-logind \
		packaging/capsched-after-upgrade)
INSTALLED_DATA := $(call into,$(UNITDIR),$(UNITS)) \
	$(call into,$(CATALOGDIR),$(wildcard systemd/*.catalog)) \
	systemd/logind.conf:$(LOGINDDIR)/50-capsched.conf \
	$(foreach page,$(MAN_PAGES),$(call into,$(MANDIR)/man$(subst .,,$(suffix $(page))),$(page))) \
	$(call into,$(DOCDIR),README.md CHANGELOG.md) \
	$(call into,$(DOCDIR)/docs,$(wildcard docs/*.md docs/*.png docs/*.yml)) \
	$(BUILD)/completions/bash:$(DATADIR)/bash-completion/completions/capsched \
	$(BUILD)/completions/zsh:$(ZSHDIR)/_capsched
INSTALLED_CONFIG := packaging/capsched.conf:$(CONFIG_FILE) \
	packaging/needrestart.conf:$(NEEDRESTART_DIR)/conf.d/capsched.conf
source_of = $(firstword $(subst :, ,$(1)))
destination_of = '$(DESTDIR)$(lastword $(subst :, ,$(1)))'

define install_file
install -D -p -m $(1) $(call source_of,$(2)) $(call destination_of,$(2))

endef

define install_config
test -e $(call destination_of,$(1)) || $(call install_file,644,$(1))
endef

# A package has the same files in /etc, and does not bring back one that was deleted.
define uninstall_config
test -e '$(DESTDIR)/usr/sbin/capschedd' || \
	! cmp -s $(call source_of,$(1)) $(call destination_of,$(1)) || rm $(call destination_of,$(1))

endef

# With DESTDIR, a package's scripts do this.
with_systemd = $(if $(DESTDIR),,$(if $(wildcard /run/systemd/system),$(1)))
# systemd does not look for units under every prefix.
HAS_OUR_UNITS = systemd-analyze unit-paths | xargs readlink -m | grep -qxF "$$(readlink -m $(UNITDIR))"
# make expands a whole recipe before it runs the first line, so this sees what was there before.
START = $(if $(wildcard $(SBINDIR)/capschedd),packaging/capsched-after-upgrade $(SBINDIR)/capschedd, \
	systemctl enable --now capsched.service)
SERVICES := capsched.service capsched-metrics.service capsched-web.service
STOP = systemctl disable --now $(SERVICES) && systemctl stop capsched-tasks.service capsched.slice

.PHONY: man installable install uninstall

# So that `make && sudo make install` leaves no file of root's in the build.
.DEFAULT_GOAL := installable
installable: all man $(COMPLETIONS) $(UNITS)

man: $(MAN_PAGES) $(SLURM_PAGE)

$(BUILD)/man/%: docs/man/%.scd
	@mkdir -p $(@D)
	$(call step,MAN) scdoc <$< >$@

# The command describes itself from its table of verbs.
$(BUILD)/man/capsched.1: $(BUILD)/capsched
	@mkdir -p $(@D)
	$(call step,MAN) $< help --man >$@

$(COMPLETIONS): $(BUILD)/completions/%: $(BUILD)/capsched
	@mkdir -p $(@D)
	$(call step,GEN) $< completion $* >$@

$(BUILD)/obj/directories: FORCE
	@$(call remember,$(BINDIR) $(SBINDIR) $(LIBEXECDIR))

$(BUILD)/systemd/%: systemd/%.in $(BUILD)/obj/directories
	@mkdir -p $(@D)
	$(call step,GEN) sed -e 's|@BINDIR@|$(BINDIR)|g' -e 's|@SBINDIR@|$(SBINDIR)|g' \
		-e 's|@LIBEXECDIR@|$(LIBEXECDIR)|g' $< >$@

install: installable
	$(foreach pair,$(INSTALLED_PROGRAMS),$(call install_file,755,$(pair)))
	$(foreach pair,$(INSTALLED_DATA),$(call install_file,644,$(pair)))
	install -d '$(DESTDIR)$(CONFIG_FILE).d'
	$(foreach pair,$(INSTALLED_CONFIG),$(call install_config,$(pair)))
	$(call with_systemd,packaging/capsched-tell-logind && journalctl --update-catalog)
	$(call with_systemd,if $(HAS_OUR_UNITS); then $(START); else \
		echo 'systemd does not read $(UNITDIR). Nothing was started.' >&2; fi)

# Leaves the jobs in /var/lib/capsched, and a configuration that was edited.
uninstall:
	$(call with_systemd,if test -e $(UNITDIR)/capsched.service && $(HAS_OUR_UNITS); then $(STOP); fi)
	rm -f $(foreach pair,$(INSTALLED_PROGRAMS) $(INSTALLED_DATA),$(call destination_of,$(pair)))
	$(foreach pair,$(INSTALLED_CONFIG),$(call uninstall_config,$(pair)))
	for directory in $(LIBEXECDIR) $(DOCDIR)/docs $(DOCDIR) $(CONFIG_FILE).d \
			$(NEEDRESTART_DIR)/conf.d $(NEEDRESTART_DIR); do \
		test ! -d '$(DESTDIR)'"$$directory" || \
			rmdir --ignore-fail-on-non-empty '$(DESTDIR)'"$$directory"; \
	done
	$(call with_systemd,packaging/capsched-tell-logind && journalctl --update-catalog)
