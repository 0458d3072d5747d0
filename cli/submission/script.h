/* A script given as a job's command. It is copied at submission, so that editing it changes no job
 * that waits, and its directives are options. */
#pragma once

#include "base/json.h"
#include "cli/options/verb.h"

#define SCRIPT_INPUT "/dev/stdin"
/* For a script that is in no file. No directory can have this name, so the keeper makes a private
 * one for its copy. */
#define SCRIPT_NOWHERE "/dev/null/"
#define SCRIPT_FROM_INPUT SCRIPT_NOWHERE "stdin"

/* The text of the script that `command` names, as a scratch string. NULL if it names something
 * else, such as a binary or a program on $PATH. `ret_is_converted` is set if the file itself
 * would not run, because of its line ends or its byte order mark. */
const char *script_read(const char *command, bool *ret_is_converted);

/* Converts the line ends in place. Returns the text after any byte order mark. */
const char *script_convert(char *content);

/* The start of the script that a command runs, or "": its first word, there or on $PATH, or the
 * file that it gives to an interpreter. */
const char *script_find(char *const *command, const char **ret_path);
/* Sets that script's options in `request`. Returns 0, or EXIT_USAGE after saying why. */
int script_apply_directives(char *const *command, json_t *request);

/* Reads a whole script from a file of any kind, or from SCRIPT_INPUT, and converts it. Returns NULL
 * with a sentence in `ret_problem` if it is unreadable or is no text. Both are scratch strings. */
const char *script_read_whole(const char *path, const char **ret_problem);
/* From now on the command SCRIPT_FROM_INPUT stands for this text. It is borrowed. */
void script_set_input(const char *text);
