# The tests that run the agent in their own process, on a node that runs nothing.

AGENT_RIG := $(call objects,$(wildcard tests/rig/*.c))

$(BUILD)/fuzz-requests $(BUILD)/tests/unit/test-agent-no-memory \
	$(BUILD)/tests/unit/test-outside-reports: $(AGENT_RIG)

$(BUILD)/tests/unit/test-agent-no-memory: private LIBRARY_LIBS += \
	$(addprefix -Xlinker --wrap=,malloc calloc reallocarray strdup json_object json_array \
	json_string json_dumps sd_event_source_set_time start_time_add_task stamp_note_commit)
