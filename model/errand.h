/* An errand is a command of the admin's, or sendmail, that the keeper runs for the agent. The
 * agent's sandbox would keep it from writing files, changing its user and running a setgid program.
 */
#pragma once

#include "base/units.h"
#include "model/launch.h"

/* The keeper may be of another release, so add at the end. */
enum errand_kind {
    ERRAND_PROLOG, /* it is killed once nobody waits for its verdict */
    ERRAND_EPILOG, /* it runs once for its attempt, however often it is asked for */
    ERRAND_NOTICE, /* it succeeds once for its key, likewise */
    ERRAND_MAIL,   /* the same, but it runs as the owner */
};

struct errand {
    enum errand_kind kind;
    usec_t time_limit;
    uint64_t key;
    char *const *command; /* an absolute path and its arguments */
    char *const *environment;
    struct credentials owner;
    const char *input;       /* NULL for none */
    const char *quoted_path; /* NULL, or a file whose end follows the input; the owner reads it */
};

/* The one packet that comes back. A socket that closes without it means that the errand was cut
 * short, and may be asked for again. */
struct errand_verdict {
    int32_t exit_code; /* -1 if it has none */
    char failure[316]; /* empty, or a phrase such as "exited 1: no space left" */
};
