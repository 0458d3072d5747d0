/* A task outlives the login that it was submitted from, so its environment must not point there. */
#pragma once

/* In the task's own process, as its user. Returns a copy of `submitted` that shares its strings, or
 * NULL without memory. */
char **login_leave(char *const *submitted);
