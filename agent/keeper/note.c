#include "agent/keeper/note.h"

#include "agent/keeper/child.h"
#include "agent/keeper/launch.h"
#include "base/text.h"

int note_encode(const struct record *record, const void *target, size_t target_bytes,
                const char *opening, const char *message, void **ret_data, size_t *ret_bytes) {
    AUTO_FREE struct launch *note = NULL;
    const int r = launch_decode(target, target_bytes, &note);
    if (r < 0)
        return r;
    AUTO_FREE char *text =
        !opening ? strdup("")
                 : text_format("capsched: %s%s%s\n", opening, *opening && message ? " " : "",
                               message ? message : "");
    if (!text)
        return -ENOMEM;
    note->text = text;
    if (!record->has_script_copy)
        note->command = NULL;
    return launch_encode(note, ret_data, ret_bytes);
}

void note_start(const struct keeper_message *request, struct record *record,
                const struct defaults *defaults) {
    int32_t writer = 0;
    /* Taken first, so that a crash cannot make it appear twice. */
    if (!atomic_compare_exchange_strong(&record->note_writer, &writer, -1))
        return;
    const pid_t pid = child_start_note(request, defaults);
    if (pid > 0)
        record->note_writer = pid;
}
