# Slurm's commands: links to one program. See docs/slurm.md.

SLURM_COMMANDS := sacct sacctmgr salloc sbatch scancel scontrol seff sinfo squeue srun
SLURM_LINKS := $(addprefix $(BUILD)/slurm/,$(SLURM_COMMANDS))

all: $(BUILD)/capsched-slurm $(SLURM_LINKS)

$(BUILD)/capsched-slurm: $(call objects,$(filter cli/slurm/%,$(SOURCES))) $(ARCHIVE)
	$(call step,LD) $(LINK) -o $@ $^ $(LIBRARY_LIBS)

$(SLURM_LINKS): | $(BUILD)/capsched-slurm
	@mkdir -p $(@D) && ln -sf ../capsched-slurm $@

# Apart from `install`, since a machine may have Slurm's own.
.PHONY: install-slurm uninstall-slurm
install-slurm: $(BUILD)/capsched-slurm $(SLURM_PAGE)
	install -D -m 755 -t '$(DESTDIR)$(BINDIR)' $(BUILD)/capsched-slurm
	install -D -m 644 -t '$(DESTDIR)$(MANDIR)/man1' $(SLURM_PAGE)
	for command in $(SLURM_COMMANDS); do \
		test "$$(readlink '$(DESTDIR)$(BINDIR)'/$$command)" = capsched-slurm && continue; \
		ln -s capsched-slurm '$(DESTDIR)$(BINDIR)'/$$command && \
			echo '.so man1/capsched-slurm.1' >'$(DESTDIR)$(MANDIR)'/man1/$$command.1 || exit; \
	done

uninstall-slurm:
	for command in $(SLURM_COMMANDS); do \
		test "$$(readlink '$(DESTDIR)$(BINDIR)'/$$command)" != capsched-slurm || \
			rm -f '$(DESTDIR)$(BINDIR)'/$$command '$(DESTDIR)$(MANDIR)'/man1/$$command.1; \
	done
	rm -f '$(DESTDIR)$(BINDIR)/capsched-slurm' '$(DESTDIR)$(MANDIR)/man1/capsched-slurm.1'
