/* Private. Passes on one output of one rank, so that its lines stay whole among those of others. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct relay {
    int from_fd; /* -1 if it is not in use, or has ended */
    int to_fd;   /* borrowed */
    char label[16];
    bool is_unbuffered;
    bool is_mid_line; /* the line that was passed on last has no end yet */
    bool has_lost_output;
    char *held;
    size_t held_bytes;
};

/* Returns the rank's end, or a negative errno. */
int relay_open(struct relay *relay, bool as_terminal);
/* Reads once. Returns whether there was anything. */
bool relay_copy(struct relay *relay);
/* Passes on what is left. */
void relay_close(struct relay *relay);
