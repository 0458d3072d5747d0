/* Characters that web pages and word processors put into text, and that cannot be seen or pass for
 * a space, a hyphen or a quote. */
#pragma once

#include <stddef.h>
#include <stdint.h>

struct lookalike {
    uint32_t code_point;
    size_t length;     /* in bytes */
    const char *plain; /* what it passes for: "" if it cannot be seen, NULL if it is no lookalike */
    const char *name;  /* with its article */
};

/* The character at `text`, which is not at its end. */
struct lookalike lookalike_at(const char *text);

/* `text` as a reader sees it, as a scratch string. */
char *lookalikes_replace(const char *text);
