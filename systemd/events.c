#include "systemd/events.h"

#include <syslog.h>

const struct event_description event_descriptions[EVENT_COUNT] = {
    [EVENT_AGENT_STARTED] = {"agent-started", "74f295b9bd5542d687d50f78541ef280", LOG_INFO},
    [EVENT_ABILITY] = {"ability", "ff21b8f3efb1463da50bb6270960c4ea", LOG_INFO},
    [EVENT_RELOADED] = {"reloaded", "49f8b6ff7d7b42ed9fbb9ffdcabc3aac", LOG_INFO},
    [EVENT_CONFIG_REFUSED] = {"config-refused", "e86ff26d5b114a10aad5e268e230ab4f", LOG_ERR},
    [EVENT_STORE_FAILING] = {"store-failing", "081d4de9ad69496698fbd61df89e51a3", LOG_ERR},
    [EVENT_STORE_RECOVERED] = {"store-recovered", "30383792a31d4b2aaf46ba7642862e92", LOG_NOTICE},
    [EVENT_KEEPER_LOST] = {"keeper-lost", "179fadbf034047dbb712eeffa4cff2d0", LOG_ERR},
    [EVENT_NODE_STATE] = {"node-state", "74d1e2ea437b4ba4b0fd4e879dd27dd5", LOG_NOTICE},
    [EVENT_MEMORY_PRESSURE] = {"memory-pressure", "dab4469d9e694208b5c1eb2be16c27a0", LOG_WARNING},
    [EVENT_JOB_SUBMITTED] = {"job-submitted", "e6b364c1d9ff4ee3ba5892dfe0103fc0", LOG_INFO},
    [EVENT_JOB_CHANGED] = {"job-changed", "c28c1c2826aa47fbb08b29617bc42085", LOG_INFO},
    [EVENT_JOB_FINISHED] = {"job-finished", "e128b60f893d439c8cbb08d390d94df1", LOG_INFO},
    [EVENT_TASK_STARTED] = {"task-started", "884596034a5444d4b4f68a1dc502352a", LOG_INFO},
    [EVENT_TASK_STOPPING] = {"task-stopping", "3c1bf30a8798411988c78f1e454bc910", LOG_NOTICE},
    [EVENT_TASK_ENDED] = {"task-ended", "24d36b08d877459db9be1917a903a18d", LOG_INFO},
    [EVENT_TASK_REQUEUED] = {"task-requeued", "efeeaea84c4442f78b918123df79383b", LOG_INFO},
    [EVENT_TASK_STUCK] = {"task-stuck", "782839fe70374a1b825d1f8a640f5c52", LOG_WARNING},
    [EVENT_TASK_PROMOTED] = {"task-promoted", "0d584e3565974db9955f9ca058276e0b", LOG_INFO},
    [EVENT_TASK_DEMOTED] = {"task-demoted", "4f801126709345bfb031c3bcffc7086b", LOG_NOTICE},
    [EVENT_TASK_SUSPENDED] = {"task-suspended", "cb0d056d8166438e82dad53736038d84", LOG_NOTICE},
    [EVENT_TASK_RESUMED] = {"task-resumed", "c6900aa6afdd4c1e879820df21f86c9b", LOG_INFO},
    [EVENT_CLAIM_OPENED] = {"claim-opened", "82f2c31ea05c49958d1b5ea788f90de3", LOG_INFO},
    [EVENT_DEADLINE_MISSED] = {"deadline-missed", "85789c3b71eb44d59b17f4ba313f8f53", LOG_WARNING},
    [EVENT_RECLAIM_WARNED] = {"reclaim-warned", "526d3d00deb948e2955a167be51aeff3", LOG_NOTICE},
    [EVENT_RECLAIM_KILLED] = {"reclaim-killed", "0daa2953e6b24c57879d4486852ad2b6", LOG_NOTICE},
    [EVENT_RECLAIM_DROPPED] = {"reclaim-dropped", "8e96e21f559e4890a6eeb125a1081b2f", LOG_INFO},
    [EVENT_RECLAIM_OBSERVED] = {"reclaim-observed", "94eb7052de524f8c9713d37cf5ed909d", LOG_NOTICE},
};
