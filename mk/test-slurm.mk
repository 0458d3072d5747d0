# Slurm's commands against real clients, and against Slurm itself. See docs/testing.md.

CLIENTS := build/clients
SLURM_GUEST_PACKAGES := slurmctld slurmd slurm-client munge slurmdbd mariadb-server

.PHONY: test-clients test-slurm slurm-payload

# QUICK=1 leaves out the slow ones.
test-clients:
	@tests/clients/fetch $(CLIENTS) & fetch=$$!; \
		packaging/install-deps build test clients && wait $$fetch
	@$(MAKE) $(IN_PARALLEL) all
	CAPSCHED_CLIENTS=$(CLIENTS) $(PYTHON) -m pytest -n 2 \
		--build-dir=$(BUILD) $(if $(QUICK),-m quick) tests/clients

# With SCRIPTS=DIRECTORY it compares what the scripts there are given, and not the command lines.
# With RECORDED=FILE, the slurm.json of an earlier run, only capsched runs the lines.
test-slurm:
	@packaging/install-deps build vm
	@$(MAKE) $(IN_PARALLEL) all $(FAKE_NVML)
	@$(MAKE) --no-print-directory slurm-payload
	GUEST_EXTRA_PACKAGES='$(SLURM_GUEST_PACKAGES)' $(GUEST_WRAPPER) tests/vm/guest \
		--with $(PAYLOAD) --results $(BUILD)/slurm-results --timeout $(GUEST_TIMEOUT) \
		env PYTHONPATH=tests/e2e CAPSCHED_TEST_TIME_SCALE=4 python3 tests/slurm/in_guest.py

slurm-payload:
	$(call new_payload,)
	@cp -a $(PROGRAMS) $(BUILD)/capsched-slurm $(BUILD)/slurm $(PAYLOAD)/build/
	@$(if $(SCRIPTS),cp -rL '$(SCRIPTS)' $(PAYLOAD)/scripts)
	@$(if $(RECORDED),cp '$(RECORDED)' $(PAYLOAD)/recorded.json)
