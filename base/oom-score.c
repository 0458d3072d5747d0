#include "base/oom-score.h"

#include "base/file.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>

struct score_path {
    char text[40];
};

static struct score_path path_of(pid_t pid) {
    struct score_path path;
    (void)snprintf(path.text, sizeof path.text, "/proc/%d/oom_score_adj", pid);
    return path;
}

int oom_score_read(pid_t pid, int *ret_score) {
    char text[16];
    const ssize_t length = file_read_into(AT_FDCWD, path_of(pid).text, text, sizeof text);
    if (length < 0)
        return (int)length;
    *ret_score = (int)strtol(text, NULL, 10);
    return 0;
}

int oom_score_write(pid_t pid, int score) {
    char text[16];
    (void)snprintf(text, sizeof text, "%d", score);
    return file_write(AT_FDCWD, path_of(pid).text, text);
}
