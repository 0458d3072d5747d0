/* From a survey to the holders of a reading: who is named, and whose queue they count toward. */
#pragma once

#include "agent/outside/people.h"
#include "agent/outside/reading.h"
#include "agent/outside/survey.h"
#include "config/config.h"

/* It owns their strings. The last is the HOLDER_SYSTEM. */
struct holders {
    struct holder_reading *items;
    size_t count;
    bool has_named_unit;
};

/* `memory_bytes` is all that is in use outside. What no other holder has of it is the system's. */
int holders_from_survey(const struct survey *survey, int64_t memory_bytes,
                        const struct config *config, struct people *people,
                        struct holders *ret_holders);
void holders_cleanup(struct holders *holders);
