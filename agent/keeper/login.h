/* A task outlives the login that it was submitted from, so its environment must not point there. */
#pragma once

/* In the task's own process, as its user. Changes the list, but none of its strings. */
void login_leave(char **environment);
