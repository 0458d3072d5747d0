/* Private to the controller: before a task starts on one machine, its owner's account must still
 * exist and not have expired, and the groups that were revoked since its submission are taken away.
 * In a cluster the node that runs the task does this. */
#pragma once

#include "agent/controller/private.h"

int account_checks_new(struct controller *controller);
void account_checks_free(struct account_checks *checks);

/* For a job whose launch is loaded. Errors: -EAGAIN, and attempts_launch() follows once the account
 * has been looked up; -ENOMEM; and those of account_find_credentials(). */
int account_check(struct controller *controller, struct job *job);
