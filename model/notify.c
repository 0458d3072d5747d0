#include "model/notify.h"

#include "base/vocabulary.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

#define MAILBOX_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._+-"

const char *const notify_event_names[NOTIFY_EVENT_COUNT] = {
    [NOTIFY_END] = "end",
    [NOTIFY_FAIL] = "fail",
    [NOTIFY_RECLAIM] = "reclaim",
    [NOTIFY_START] = "start",
};

int notify_parse_events(const char *list) {
    unsigned events = 0;
    while (list) {
        const size_t length = strcspn(list, ",");
        char word[16];
        (void)snprintf(word, sizeof(word), "%.*s", (int)length, list);
        const int event = WORD_FIND(notify_event_names, word);
        if (event < 0)
            return -EINVAL;
        events |= 1U << event;
        list = list[length] ? list + length + 1 : NULL;
    }
    return (int)events;
}

bool notify_is_address(const char *text) {
    const char *rest = text + strspn(text, MAILBOX_LETTERS);
    if (rest == text || *text == '-')
        return false;
    return !*rest || (*rest == '@' && rest[1] && !rest[1 + strspn(rest + 1, MAILBOX_LETTERS)]);
}
