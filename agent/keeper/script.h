/* Running the text that a script had when it was submitted, so that it finds itself and the files
 * beside it as if it were run by hand. All of this happens with the task's own identity.
 *
 * The file itself is not run if there is any other way. Its owner may rewrite or remove it at any
 * moment, as a loop that generates scripts does right after each submission, and a shell goes on
 * reading its script for as long as it runs. */
#pragma once

#include "agent/keeper/launch.h"

/* The command that runs the launch's script. It may add to the environment, and leaves open the
 * descriptors that the interpreter reads. `ret_has_copy` is set before any file is made. */
int script_prepare(const struct launch *launch, _Atomic bool *ret_has_copy, char ***ret_command);
/* Removes the files that script_prepare() made. `command[0]` is the absolute path of the script. */
void script_remove_copy(const struct launch *launch);
