/* What a new configuration does to the jobs that wait. */
#pragma once

#include "agent/controller/controller.h"

/* Takes the waiting tasks of users who are now stopped from the core, and gives back the others'.
 */
void owners_follow_config(struct controller *controller);
/* Appends a sentence for each cause that strands jobs. In a cluster this node's new capacity has
 * not reached its host yet, so that is taken from the configuration. */
int controller_list_stranded(const struct controller *controller, char ***warnings);
