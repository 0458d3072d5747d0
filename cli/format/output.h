/* What the command prints. These functions escape all that they are given, so users' text may be
 * passed as it is. A write error on standard output is noticed at the end, whoever wrote.
 *
 * Unlike the agent, the command has nothing to lose by exiting when memory runs out. So must()
 * does that, and jansson's constructors are set up to do the same. */
#pragma once

#include "base/json.h"
#include "base/macro.h"

#include <stdarg.h>

/* First and last in main(). output_end() returns `status`, or a failure if output was lost. */
void output_begin(void);
int output_end(int status);
/* The name that notes begin with, in place of "capsched". It is borrowed. */
void output_set_program(const char *name);

__attribute__((returns_nonnull)) void *must(void *allocated);

/* Scratch strings need no freeing. They last until the end, or until scratch_release() is given a
 * mark taken before they were made, as a loop that runs for long must do. Each thread has its
 * own, and releases to the mark 0 before it ends. */
char *scratch_keep(char *allocated);
char *scratch_format(const char *format, ...) PRINTF_LIKE(1);
__attribute__((format(printf, 1, 0))) char *scratch_vformat(const char *format, va_list arguments);
size_t scratch_mark(void);
void scratch_release(size_t mark);

/* A line on standard output. */
void print_line(const char *format, ...) PRINTF_LIKE(1);
/* A line on standard error, after "capsched: ". print_failure() returns EXIT_FAILURE. */
void print_note(const char *format, ...) PRINTF_LIKE(1);
int print_failure(const char *format, ...) PRINTF_LIKE(1);
/* Keeps notes back, for a command that prints them only if it fails. The second prints or drops
 * them, and does nothing if none are held. */
void notes_hold(void);
void notes_release(bool prints);
/* A line on the terminal at standard error that the next one, or a note, replaces. NULL clears. */
void print_status_line(const char *text);
/* Returns EXIT_SUCCESS. */
int print_json(const json_t *value);
/* Goes on from `column` on standard output, breaking between words to stay within `width`, and
 * indenting new lines to `column`. Ends the line. */
void print_wrapped(const char *text, int column, int width);

/* The terminal's columns, or 0 if `fd` is no terminal. */
int terminal_width(int fd);
/* The width to wrap prose to on standard output: unlimited in a pipe. */
int prose_width(void);
/* Whether standard output is a terminal whose user wants colour. */
bool output_has_color(void);
/* Whether the user's locale can show block characters. */
bool output_has_unicode(void);
