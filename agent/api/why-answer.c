#include "agent/api/why-answer.h"

#include <stdarg.h>
#include <stdio.h>

void answer_set(struct answer *answer, const char *key, json_t *value) {
    if (json_object_set_new(answer->object, key, value) < 0)
        json_decref(MOVE(answer->object));
}

void answer_append(struct answer *answer, const char *key, json_t *value) {
    if (json_array_append_new(json_member(answer->object, key), value) < 0)
        json_decref(MOVE(answer->object));
}

void answer_say(struct answer *answer, const char *format, ...) {
    char sentence[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(sentence, sizeof(sentence), format, arguments);
    va_end(arguments);
    answer_append(answer, "sentences", json_from_bytes(sentence));
}
