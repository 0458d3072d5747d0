/* A queue as people name it: by its path, or by its last part where that is unambiguous. */
#pragma once

#include "cli/client/client.h"

/* Returns the path. If there is none, it returns NULL and sets `ret_error` to a sentence, or to
 * NULL after saying why the agent could not be asked. All are scratch strings. */
const char *queue_name_resolve(struct client *client, const char *name, const char **ret_error);
