/* What a job's owner can ask to be told of. */
#pragma once

#include <stdbool.h>

/* The numbers are stored, as the positions of bits. */
enum notify_event {
    NOTIFY_END,
    NOTIFY_FAIL,
    NOTIFY_RECLAIM,
    NOTIFY_START,
    NOTIFY_EVENT_COUNT,
};

extern const char *const notify_event_names[NOTIFY_EVENT_COUNT];

/* A bit for each event of a list such as "end,fail", or -EINVAL. NULL is an empty list. */
int notify_parse_events(const char *list);
/* Whether this is one mailbox, which no sendmail takes for an option, a file, a program or a list.
 */
bool notify_is_address(const char *text);
