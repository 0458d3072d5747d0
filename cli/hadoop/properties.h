/* Hadoop's configuration: named properties, and what became of each in the import. */
#pragma once

#include "base/hash.h"

struct property {
    struct hash_link link;
    struct property *next; /* in the order read */
    const char *name;      /* all the strings are scratch strings */
    const char *value;
    const char *file;
    unsigned long line;
    bool is_final;
    bool is_used;
    const char *verdict; /* "dropped" or "changed", with a reason; NULL if carried over as it is */
    const char *reason;
};

struct properties {
    struct hash_table by_name;
    struct property *first;
    struct property *last;
    bool has_errors;
};

/* Reads an XML file and those that it includes. Returns false after printing why. */
bool properties_read(struct properties *properties, const char *path);
/* A later value replaces an earlier one, unless that is final. */
void properties_put(struct properties *properties, const struct property *property);
void properties_clear(struct properties *properties);

/* The property with that name, marked as used and with its ${variables} expanded; or NULL. */
struct property *property_take(struct properties *properties, const char *format, ...)
    PRINTF_LIKE(2);

void property_drop(struct property *property, const char *format, ...) PRINTF_LIKE(2);
void property_change(struct property *property, const char *format, ...) PRINTF_LIKE(2);
/* Prints an error, which fails the import. */
void property_refuse(struct properties *properties, const struct property *property,
                     const char *format, ...) PRINTF_LIKE(3);

/* False for no property, for a negative number (Hadoop's "off") and, after an error, for a value
 * that is no number up to `maximum`. */
bool property_number(struct properties *properties, const struct property *property, double maximum,
                     double *ret);
bool property_boolean(struct properties *properties, const struct property *property, bool *ret);

/* As Java writes and reads them. `suffixes` are the letters that may follow. */
bool java_number(const char *text, const char *suffixes, double *ret);
/* Scratch strings: the text without blanks around it, and the next item of a list with commas. */
char *trimmed(const char *text);
char *next_item(char **list);
