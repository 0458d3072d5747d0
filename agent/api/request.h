/* The parameters that Submit, Update and Retry share. */
#pragma once

#include "agent/api/access.h"
#include "agent/controller/admit.h"

/* Overwrites what the call gives, except the name. Fails the call and returns false if that makes
 * no sense. */
bool request_read(struct call *call, struct job_spec *spec);
/* Fails the call and returns false if `r` is an error or the admission a refusal. */
bool call_check_admission(struct call *call, int r, const struct admission *admission);

/* A new array of notes for the user, or NULL without memory. The others pass over a failure. */
json_t *admission_notes(const struct admission *admission);
void notes_add(json_t *notes, const char *format, ...) PRINTF_LIKE(2);
/* On what was admitted and will have no effect. */
void notes_add_for_request(json_t *notes, const struct call *call, const struct job_spec *spec);
