# The cluster's seeded test, on a fake etcd. See tests/cluster/world.h.

CLUSTER_TEST := $(BUILD)/tests/cluster/cluster
CLUSTER_WORLDS ?= 2000

.PHONY: test-cluster

# Its objects come before the archive, and so keep out the modules that they replace.
$(CLUSTER_TEST): $(call objects,$(wildcard tests/cluster/*.c)) $(ARCHIVE)
	@mkdir -p $(@D)
	$(call step,LD) $(LINK) -o $@ $^ $(LIBRARY_LIBS) \
		$(addprefix -Xlinker --wrap=,clock_gettime sd_id128_randomize inotify_init1 socket)

$(BUILD)/tests/unit/test-outbox: private ALL_LDFLAGS += \
	$(addprefix -Xlinker --wrap=,clock_gettime sd_event_source_set_time)

test-programs: $(CLUSTER_TEST)
check-unit: $(CLUSTER_TEST).run

test-cluster: $(CLUSTER_TEST)
	$< --worlds $(CLUSTER_WORLDS)
