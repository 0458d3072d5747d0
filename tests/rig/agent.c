#include "tests/rig/agent.h"

#include "agent/agent.h"
#include "base/file.h"
#include "base/varlink.h"

#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <sys/socket.h>

#define MUST(condition)                                                                            \
    ((condition) ? (void)0 : (printf("agent rig: %s failed\n", #condition), abort()))

void agent_rig_start(struct agent_rig *rig, const char *config) {
    /* In memory where there is such a place, since nothing here is about the disk. */
    (void)snprintf(rig->directory, sizeof(rig->directory), "%s/capsched-rig-XXXXXX",
                   access("/dev/shm", W_OK) == 0 ? "/dev/shm" : "/tmp");
    MUST(mkdtemp(rig->directory));
    (void)snprintf(rig->config_path, sizeof(rig->config_path), "%s/capsched.conf", rig->directory);
    (void)snprintf(rig->socket_path, sizeof(rig->socket_path), "%s/socket", rig->directory);
    AUTO_CLOSE int fd = open(rig->config_path, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    MUST(file_write_all(fd, config, strlen(config)) == 0);
    MUST(sd_event_new(&rig->event) >= 0);
    MUST(server_new(rig->event, rig->socket_path, &rig->server) == 0);
    MUST(agent_new(rig->event, rig->config_path, rig->directory, &rig->agent) == 0);
    MUST(standalone_start(rig->agent, rig->server) == 0);
    rig->controller = rig->agent->mode->controller(rig->agent);
}

static int remove_entry(const char *path, UNUSED const struct stat *status, UNUSED int type,
                        UNUSED struct FTW *position) {
    return remove(path);
}

void agent_rig_stop(struct agent_rig *rig) {
    server_stop(rig->server);
    agent_free(rig->agent);
    server_free(rig->server);
    sd_event_unref(rig->event);
    MUST(nftw(rig->directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS) == 0);
}

const char *agent_rig_exchange(struct agent_rig *rig, const void *data, size_t size,
                               usec_t patience) {
    static char answer[16 * 1024];
    struct sockaddr_un address;
    AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    MUST(unix_address(rig->socket_path, &address) == 0);
    MUST(connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0);
    MUST(file_write_all(fd, data, size) == 0 && shutdown(fd, SHUT_WR) == 0);

    size_t length = 0;
    for (;;) {
        char chunk[4096];
        const ssize_t n_read = read(fd, chunk, sizeof(chunk));
        for (ssize_t i = 0; i < n_read && length < sizeof(answer) - 1; i++)
            answer[length++] = (char)(chunk[i] ? chunk[i] : '\n');
        if (n_read == 0 ||
            (n_read < 0 && (errno != EAGAIN || sd_event_run(rig->event, (uint64_t)patience) == 0)))
            break;
    }
    answer[length] = '\0';
    return answer;
}
