#pragma once

#include "cli/options/verb.h"

void help_print_overview(void);
void help_print_verb(const struct verb *verb);

/* Scratch strings: "-q, --queue QUEUE", and "[OPTIONS] [--] COMMAND...". */
const char *help_option_synopsis(const struct verb_option *option);
const char *help_verb_synopsis(const struct verb *verb);
