/* An option of the command line. */
#pragma once

/* A table of these ends with {0}. Shells complete an argument named FILE with files, and one
 * written as a|b|c with those words. */
struct verb_option {
    const char *name;     /* without the dashes */
    char letter;          /* 0 if it has no short form */
    const char *argument; /* NULL for a flag */
    const char *help;     /* a phrase, with no full stop */
};
