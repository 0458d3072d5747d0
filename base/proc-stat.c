#include "base/proc-stat.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Numbered as in proc(5). */
enum {
    FIELD_PARENT = 4,
    FIELD_SESSION = 6,
    FIELD_FLAGS = 9,
    FIELD_THREADS = 20,
    FIELD_START = 22,
    FIELD_ENVIRONMENT_START = 50,
    FIELD_ENVIRONMENT_END = 51,
    FIELD_CODE_START = 26,
};

enum {
    FLAG_KERNEL_THREAD = 0x00200000
};

static int read_proc_file(pid_t pid, const char *file, char *buffer, size_t size) {
    char path[48];
    (void)snprintf(path, sizeof(path), "/proc/%d/%s", pid, file);
    const ssize_t length = file_read_into(AT_FDCWD, path, buffer, size);
    if (length < 0)
        return length == -ENOENT ? -ESRCH : (int)length;
    return 0;
}

int proc_stat_parse(const char *text, struct proc_stat *ret_stat) {
    /* The name may hold anything, parentheses and spaces too. */
    const char *name = strchr(text, '(');
    const char *name_end = strrchr(text, ')');
    if (!name || !name_end || name_end < name || strlen(name_end) < sizeof(") S"))
        return -EBADMSG;

    uint64_t fields[FIELD_ENVIRONMENT_END + 1] = {0};
    size_t field = FIELD_PARENT;
    char *end;
    for (const char *next = name_end + strlen(") S"); field <= FIELD_ENVIRONMENT_END; next = end) {
        fields[field] = strtoull(next, &end, 10);
        if (end == next)
            break;
        field++;
    }
    if (field <= FIELD_START)
        return -EBADMSG;

    const char state = name_end[2];
    *ret_stat = (struct proc_stat){
        .state = state,
        .ended = (state == 'Z' || state == 'X') && fields[FIELD_THREADS] <= 1,
        .kernel_thread = (fields[FIELD_FLAGS] & FLAG_KERNEL_THREAD) != 0,
        /* An exec sets where the code starts only after it has laid out the environment. */
        .environment_is_empty = fields[FIELD_CODE_START] != 0 &&
                                fields[FIELD_ENVIRONMENT_START] == fields[FIELD_ENVIRONMENT_END],
        .parent = (pid_t)fields[FIELD_PARENT],
        .session = (pid_t)fields[FIELD_SESSION],
        .start_ticks = fields[FIELD_START],
    };
    (void)snprintf(ret_stat->name, sizeof(ret_stat->name), "%.*s", (int)(name_end - name - 1),
                   name + 1);
    return 0;
}

int proc_stat_read(pid_t pid, struct proc_stat *ret_stat) {
    char text[1280];
    const int r = read_proc_file(pid, "stat", text, sizeof(text));
    return r < 0 ? r : proc_stat_parse(text, ret_stat);
}

int proc_real_uid(pid_t pid, uid_t *ret_uid) {
    char text[512];
    const int r = read_proc_file(pid, "status", text, sizeof(text));
    if (r < 0)
        return r;
    const char *line = strstr(text, "\nUid:");
    if (!line)
        return -EBADMSG;
    *ret_uid = (uid_t)strtoul(line + strlen("\nUid:"), NULL, 10);
    return 0;
}
