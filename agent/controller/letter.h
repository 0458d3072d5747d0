/* Private: what a notice says. It is a mail, whoever sends it, and is written from the database. */
#pragma once

#include "agent/store/store.h"
#include "model/launch.h"
#include "model/notify.h"

struct occasion {
    job_id_t job;
    enum notify_event event;
    usec_t moment;      /* since the epoch */
    int64_t task_index; /* negative if it is about the whole job */
};

struct occasion_name {
    char text[64];
};

/* "7.fail.1900000000000000", which no other has. The task is not part of it. */
struct occasion_name occasion_name(const struct occasion *occasion);
bool occasion_parse(const char *name, struct occasion *ret_occasion);

struct letter {
    const char *failure; /* NULL, or a literal on why there is none */
    bool may_pass;       /* that failure */
    char *to;
    char *text;
    char *quoted_path; /* NULL, or the file whose end the text announces */
    char **variables;
    struct credentials owner;
};

/* For a thread. `letter` is clear before, and needs clearing afterwards. */
void letter_write(struct store *store, const struct occasion *occasion, bool users_by_name,
                  struct letter *letter);
void letter_clear(struct letter *letter);
