/* Goes through a script's lines, and tells which were meant as directives, however they were typed
 * or pasted. A marker is what such a line begins with, such as "#CAPSCHED". */
#pragma once

#include <stdbool.h>

#define BLANKS " \t\r"

struct script_reader {
    const char *path;
    char *rest;
    unsigned number;
    char *line;        /* without its leading blanks */
    const char *plain; /* the line, with each lookalike replaced by its ASCII character */
    bool is_indented;
    bool in_body; /* at or below the first command */
    char open_quote;
    bool has_here_document;
};

struct scheduler {
    const char *marker;
    const char *name;
};

struct script_reader script_reader_begin(const char *path, const char *text);
/* False after the last line. */
bool script_reader_next(struct script_reader *reader);
/* "FILE:LINE: ". */
const char *script_reader_location(const struct script_reader *reader);

bool line_begins_with_option(const char *text);
bool line_has_marker(const char *line, const char *marker);
bool line_has_spaced_marker(const char *plain, const char *marker);
bool line_is_meant_as_directive(const struct script_reader *reader, const char *marker);
/* Whose directive the line is, or NULL. */
const struct scheduler *line_other_scheduler(const char *plain);
/* A sentence on a character that only looks like what it should be, or NULL. */
const char *line_lookalike_fault(const struct script_reader *reader, const char *marker);
