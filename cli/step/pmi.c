#include "cli/step/pmi.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"

#include <sys/socket.h>

/* The value of " name=value" in a request, or "". */
static const char *field(const char *line, const char *name) {
    const char *start = strstr(line, scratch_format(" %s=", name));
    const char *value = start ? start + strlen(name) + strlen(" =") : "";
    return scratch_format("%.*s", (int)strcspn(value, " "), value);
}

/* A client waits for each answer, so there is always room for it. */
static void reply(const struct pmi_client *client, const char *text) {
    const char *line = scratch_format("cmd=%s\n", text);
    (void)send(client->fd, line, strlen(line), MSG_NOSIGNAL | MSG_DONTWAIT);
}

static const char *initialize(UNUSED struct pmi *pmi, struct pmi_client *client) {
    client->is_active = true;
    return scratch_format("response_to_init pmi_version=1 pmi_subversion=1 rc=%d",
                          text_equal(field(client->line, "pmi_version"), "1") ? 0 : -1);
}

static const char *finalize(UNUSED struct pmi *pmi, struct pmi_client *client) {
    client->is_active = false;
    return "finalize_ack";
}

static const char *tell_size(struct pmi *pmi, UNUSED struct pmi_client *client) {
    return scratch_format("universe_size size=%d", pmi->n_ranks);
}

static const char *tell_name(UNUSED struct pmi *pmi, UNUSED struct pmi_client *client) {
    return scratch_format("my_kvsname kvsname=step_%d", getpid());
}

static const char *put(struct pmi *pmi, struct pmi_client *client) {
    const int r = json_object_set_new_nocheck(pmi->values, field(client->line, "key"),
                                              json_string_nocheck(field(client->line, "value")));
    return r == 0 ? "put_result rc=0 msg=success" : "put_result rc=-1 msg=failure";
}

static const char *get(struct pmi *pmi, struct pmi_client *client) {
    const char *value = json_member_text(pmi->values, field(client->line, "key"));
    return value ? scratch_format("get_result rc=0 msg=success value=%s", value)
                 : "get_result rc=-1 msg=no_such_key value=unknown";
}

static const char *enter_barrier(struct pmi *pmi, struct pmi_client *client) {
    pmi->n_in_barrier += !client->is_in_barrier;
    client->is_in_barrier = true;
    if (pmi->n_in_barrier < pmi->n_ranks)
        return NULL;
    pmi->n_in_barrier = 0;
    for (int rank = 0; rank < pmi->n_ranks; rank++) {
        pmi->clients[rank].is_in_barrier = false;
        reply(&pmi->clients[rank], "barrier_out");
    }
    return NULL;
}

static const char *abort_all(struct pmi *pmi, struct pmi_client *client) {
    if (!pmi->is_aborted)
        pmi->abort_status = (uint8_t)strtol(field(client->line, "exitcode"), NULL, 10);
    pmi->is_aborted = true;
    return NULL;
}

static const struct {
    const char *name;
    const char *(*answer)(struct pmi *pmi, struct pmi_client *client); /* NULL for none yet */
    const char *fixed_answer;
} requests[] = {
    {"init", initialize, NULL},
    {"finalize", finalize, NULL},
    {"abort", abort_all, NULL},
    {"barrier_in", enter_barrier, NULL},
    {"put", put, NULL},
    {"get", get, NULL},
    {"get_universe_size", tell_size, NULL},
    {"get_my_kvsname", tell_name, NULL},
    {"get_maxes", NULL, "maxes kvsname_max=256 keylen_max=64 vallen_max=1024"},
    {"get_appnum", NULL, "appnum appnum=0"},
    {"publish_name", NULL, "publish_result rc=1 msg=unsupported"},
    {"unpublish_name", NULL, "unpublish_result rc=1 msg=unsupported"},
    {"lookup_name", NULL, "lookup_result rc=1 msg=unsupported"},
};

static void refuse(struct pmi *pmi, const struct pmi_client *client) {
    if (pmi->is_aborted)
        return;
    print_note("A rank asked for '%.40s', which a step cannot do. Start the program with mpiexec.",
               client->line);
    pmi->is_aborted = true;
    pmi->abort_status = EXIT_FAILURE;
}

static void answer(struct pmi *pmi, struct pmi_client *client) {
    const char *name = field(scratch_format(" %s", client->line), "cmd");
    for (size_t i = 0; i < ARRAY_SIZE(requests); i++) {
        if (!text_equal(requests[i].name, name))
            continue;
        const char *text =
            requests[i].answer ? requests[i].answer(pmi, client) : requests[i].fixed_answer;
        if (text)
            reply(client, text);
        return;
    }
    refuse(pmi, client);
}

void pmi_serve(struct pmi *pmi, int rank) {
    struct pmi_client *client = &pmi->clients[rank];
    char received[PMI_LINE_BYTES];
    const ssize_t length = recv(client->fd, received, sizeof received, MSG_DONTWAIT);
    if (length == 0 || (length < 0 && errno != EAGAIN))
        close_fd(&client->fd);
    const size_t mark = scratch_mark();
    for (ssize_t i = 0; i < length; i++) {
        if (received[i] == '\n') {
            client->line[client->line_bytes] = '\0';
            client->line_bytes = 0;
            answer(pmi, client);
        } else if (client->line_bytes < PMI_LINE_BYTES - 1) {
            client->line[client->line_bytes++] = received[i];
        } else {
            refuse(pmi, client);
        }
    }
    scratch_release(mark);
}

void pmi_begin(struct pmi *pmi, int n_ranks) {
    *pmi = (struct pmi){
        .clients = must(calloc((size_t)n_ranks, sizeof(struct pmi_client))),
        .n_ranks = n_ranks,
        /* From node 0 on, one node has all the ranks. */
        .values =
            json_pack("{s:s}", "PMI_process_mapping", scratch_format("(vector,(0,1,%d))", n_ranks)),
    };
    for (int rank = 0; rank < n_ranks; rank++)
        pmi->clients[rank].fd = -1;
}

int pmi_connect(struct pmi *pmi, int rank) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return -errno;
    pmi->clients[rank].fd = ends[0];
    return ends[1];
}

void pmi_rank_ended(struct pmi *pmi, int rank) {
    pmi_serve(pmi, rank);
    pmi->has_lost_rank = true;
    pmi->is_aborted |= pmi->clients[rank].is_active;
}

bool pmi_is_broken(const struct pmi *pmi) {
    return pmi->is_aborted || (pmi->has_lost_rank && pmi->n_in_barrier > 0);
}

void pmi_end(struct pmi *pmi) {
    for (int rank = 0; rank < pmi->n_ranks; rank++)
        close_fd(&pmi->clients[rank].fd);
    free(pmi->clients);
    json_decref(pmi->values);
}
