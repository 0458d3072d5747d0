/* logind removes a user's runtime directory at their last logout, so their tasks share another. */
#pragma once

#define LOGIN_RUNTIME_DIRECTORIES "/run/user/"
/* Not in /run, which users must not be able to fill, nor in /tmp, where old files are deleted. */
#define TASK_RUNTIME_DIRECTORIES "/dev/shm/capsched-"

/* Finds or makes the directory of this process's user. Returns its path, for free(), or NULL. */
char *runtime_directory_make(void);
