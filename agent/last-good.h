/* The copy, in the state directory, of the configuration that was last in force. Both functions
 * BLOCK on the disk. */
#pragma once

#include "config/files.h"

#define LAST_GOOD_NAME "last-good.conf"

/* It is on disk when this returns 0. After a failure there is no copy, since an older one would
 * bring back rules that an admin has replaced. */
int last_good_save(const char *state_directory, const struct config_files *files);
/* -ENOENT if there is none, and -EBADMSG if it is not whole. */
int last_good_load(const char *state_directory, struct config_files *files);
