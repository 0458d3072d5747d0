/* Whatever a client sends, the agent goes on serving. Newlines in an input stand for the NULs
 * between calls, so that the seeds can be read. */
#include "tests/fuzz/fuzz.h"
#include "tests/rig/agent.h"

/* Jobs pile up across inputs, which reaches more states, but not for ever. */
enum {
    INPUTS_PER_AGENT = 50
};

static struct agent_rig rig;
static unsigned n_inputs;

static void stop_rig(void) {
    if (n_inputs > 0)
        agent_rig_stop(&rig);
    n_inputs = 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char probe[] = "{\"method\":\"io.capsched.ListNodes\"}";
    static bool stops_at_exit;
    if (!stops_at_exit)
        stops_at_exit = atexit(stop_rig) == 0;
    if (n_inputs++ == 0)
        agent_rig_start(&rig,
                        "[node]\ncpus = 4\nmemory = 4G\nresource.gpu = "
                        "2\n[defaults]\nreclaim-within = 0\n[queue default]\n[queue other]\n");

    AUTO_FREE char *text = fuzz_text(data, size);
    for (size_t i = 0; i < size; i++)
        if (text[i] == '\n')
            text[i] = '\0';
    (void)agent_rig_exchange(&rig, text, size, 5 * USEC_PER_MSEC);
    REQUIRE(strstr(agent_rig_exchange(&rig, probe, sizeof(probe), 5 * USEC_PER_SEC), "\"nodes\""));
    if (n_inputs == INPUTS_PER_AGENT)
        stop_rig();
    return 0;
}
