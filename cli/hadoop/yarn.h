#pragma once

#include "cli/hadoop/translation.h"

#define YARN_PREFIX "yarn.scheduler.capacity."

void yarn_carry_acls(struct translation *translation);
void yarn_carry_mappings(struct translation *translation);
void yarn_carry_user_weights(struct translation *translation);
