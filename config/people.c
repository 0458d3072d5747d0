/* An unknown name is a warning and no error: the account may be made later, exist only on other
 * nodes, or belong to a name service that is down for the moment. */
#include "config/reader.h"

#include "base/array.h"
#include "base/text.h"

#include <grp.h>
#include <pthread.h>
#include <pwd.h>
#include <stdatomic.h>
#include <time.h>

enum {
    LOOKUP_TIMEOUT_SECONDS = 5,
    ENTRY_FIRST_BYTES = 4096,
    ENTRY_MAX_BYTES = 16 * 1024 * 1024, /* a group's entry lists all its members */
};

enum answer {
    ANSWER_NONE,
    ANSWER_KNOWN,
    ANSWER_UNKNOWN,
    ANSWER_SPELLED_OTHERWISE,
};

struct mention {
    char name[CONFIG_NAME_LENGTH_MAX + 2]; /* a group's with its @ */
    struct location location;
    _Atomic enum answer answer;
};

/* A look-up cannot be interrupted, so a thread makes them and is left behind if it takes too long.
 * The thread and its caller each hold a reference to this. */
struct inquiry {
    atomic_int n_holders;
    struct mention *mentions; /* by name */
    size_t count;
    size_t capacity;
};

static void inquiry_release(struct inquiry *inquiry) {
    if (--inquiry->n_holders > 0)
        return;
    free(inquiry->mentions);
    free(inquiry);
}

/* Returns an errno, and leaves NULL or the entry's own spelling of the name. */
static int find_entry(const char *name, char *buffer, size_t size, const char **ret_spelling) {
    struct passwd user;
    struct passwd *found_user = NULL;
    struct group group;
    struct group *found_group = NULL;
    const int error = *name == '@' ? getgrnam_r(name + 1, &group, buffer, size, &found_group)
                                   : getpwnam_r(name, &user, buffer, size, &found_user);
    *ret_spelling = found_group ? found_group->gr_name : found_user ? found_user->pw_name : NULL;
    return error;
}

static enum answer look_up(const char *name) {
    for (size_t size = ENTRY_FIRST_BYTES; size <= ENTRY_MAX_BYTES; size *= 4) {
        AUTO_FREE char *buffer = malloc(size);
        const char *spelling = NULL;
        const int error = buffer ? find_entry(name, buffer, size, &spelling) : ENOMEM;
        /* Some directories ignore letter case, which the queues' lists do not. */
        if (spelling)
            return text_equal(spelling, name + (*name == '@')) ? ANSWER_KNOWN
                                                               : ANSWER_SPELLED_OTHERWISE;
        if (error != ERANGE)
            return error == 0 || error == ENOENT ? ANSWER_UNKNOWN : ANSWER_NONE;
    }
    return ANSWER_NONE;
}

static void *look_up_all(void *userdata) {
    struct inquiry *inquiry = userdata;
    for (size_t i = 0; i < inquiry->count && inquiry->n_holders > 1; i++) {
        struct mention *mention = &inquiry->mentions[i];
        const bool is_repeat = i > 0 && text_equal(mention[-1].name, mention->name);
        mention->answer = is_repeat ? mention[-1].answer : look_up(mention->name);
    }
    inquiry_release(inquiry);
    return NULL;
}

static void ask_name_service(struct inquiry *inquiry) {
    pthread_t thread;
    struct timespec deadline;
    inquiry->n_holders++;
    if (pthread_create(&thread, NULL, look_up_all, inquiry) != 0) {
        inquiry->n_holders--;
        return;
    }
    (void)clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += LOOKUP_TIMEOUT_SECONDS;
    if (pthread_timedjoin_np(thread, NULL, &deadline) != 0)
        (void)pthread_detach(thread);
}

static void add_mention(struct reader *reader, struct inquiry *inquiry, const char *name,
                        struct location location) {
    /* A number stands for an id that has no name. */
    const char *bare = name + (*name == '@');
    if (text_equal(name, "*") || bare[strspn(bare, "0123456789")] == '\0')
        return;
    if (ARRAY_RESERVE(inquiry->mentions, inquiry->capacity, inquiry->count + 1) < 0) {
        reader->out_of_memory = true;
        return;
    }
    struct mention *mention = &inquiry->mentions[inquiry->count++];
    *mention = (struct mention){.location = location};
    memcpy(mention->name, name, strnlen(name, sizeof(mention->name) - 1));
}

static void gather_mentions(struct reader *reader, struct inquiry *inquiry) {
    for (const struct section *section = reader->first_section; section; section = section->next) {
        if (section->kind == SECTION_USER || section->kind == SECTION_USER_IN_QUEUE)
            add_mention(reader, inquiry, section->name, section->location);
        for (size_t i = 0; i < section->n_settings; i++) {
            const struct setting *setting = &section->settings[i];
            if (setting->key->type != VALUE_PEOPLE)
                continue;
            for (char *const *name = setting->value.list; name && *name; name++)
                add_mention(reader, inquiry, *name, setting->location);
        }
    }
}

static int compare_mentions(const void *a, const void *b) {
    return strcmp(((const struct mention *)a)->name, ((const struct mention *)b)->name);
}

static void report_answers(struct reader *reader, const struct inquiry *inquiry) {
    const struct mention *unanswered = NULL;
    for (size_t i = 0; i < inquiry->count; i++) {
        const struct mention *mention = &inquiry->mentions[i];
        const bool is_group = *mention->name == '@';
        const char *kind = is_group ? "group" : "user";
        const enum answer answer = mention->answer;
        if (answer == ANSWER_UNKNOWN)
            reader_warning(reader, mention->location,
                           "this machine knows no %s '%s', so the name matches nobody%s", kind,
                           mention->name + is_group, is_group ? "" : "; a group is written @NAME");
        else if (answer == ANSWER_SPELLED_OTHERWISE)
            reader_warning(reader, mention->location,
                           "the %s '%s' matches nobody: spell it as `getent %s` does", kind,
                           mention->name + is_group, is_group ? "group" : "passwd");
        else if (answer == ANSWER_NONE && !unanswered)
            unanswered = mention;
    }
    if (unanswered)
        reader_warning(reader, unanswered->location,
                       "the name service gave no answer for '%s', so not all names were checked",
                       unanswered->name);
}

void reader_check_people(struct reader *reader) {
    struct inquiry *inquiry = reader_allocated(reader, calloc(1, sizeof(*inquiry)));
    if (!inquiry)
        return;
    inquiry->n_holders = 1;
    gather_mentions(reader, inquiry);
    if (inquiry->count > 0) {
        qsort(inquiry->mentions, inquiry->count, sizeof(*inquiry->mentions), compare_mentions);
        ask_name_service(inquiry);
        report_answers(reader, inquiry);
    }
    inquiry_release(inquiry);
}
