# Slurm's commands: links to one program. See docs/slurm.md.

SLURM_COMMANDS := sacct sacctmgr salloc sbatch scancel scontrol seff sinfo squeue srun
SLURM_LINKS := $(addprefix $(BUILD)/slurm/,$(SLURM_COMMANDS))

all: $(BUILD)/capsched-slurm $(SLURM_LINKS)

$(BUILD)/capsched-slurm: $(call objects,$(filter cli/slurm/%,$(SOURCES))) $(ARCHIVE)
	$(call step,LD) $(LINK) -o $@ $^ $(LIBRARY_LIBS)

$(SLURM_LINKS): | $(BUILD)/capsched-slurm
	@mkdir -p $(@D) && ln -sf ../capsched-slurm $@
