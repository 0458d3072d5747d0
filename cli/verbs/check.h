#pragma once

#include "config/config.h"

/* Loads a configuration and prints its errors, or its warnings if `ret_warnings` is given, on
 * standard error. NULL after errors. The caller frees the warnings with strings_free(). */
struct config *config_load_and_report(const char *path, const struct config_options *options,
                                      char ***ret_warnings);
