/* The queries behind GetJob and ListJobs. Each result is that method's answer, without live figures
 * and not yet redacted; for a job that does not exist it is {}. */
#pragma once

#include "agent/api/call.h"

void query_get_job(struct call *call, struct store_reader *reader);
void query_list_jobs(struct call *call, struct store_reader *reader);
/* Fails the call and returns false if its `state` is given and is none. */
bool call_check_state(struct call *call);
