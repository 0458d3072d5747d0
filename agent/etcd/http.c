#include "agent/etcd/http.h"

#include "base/library.h"
#include "base/text.h"
#include "systemd/journal.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <string.h>

/* libcurl's type checks are macros that do not work through a function pointer. */
#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>

#define LIBCURL "libcurl.so.4"

enum {
    IDLE_CONNECTIONS_MAX = 32,
    /* A connection whose other end has vanished is closed after 5 + 3 * 1 s. */
    KEEPALIVE_IDLE_SECONDS = 5,
    KEEPALIVE_INTERVAL_SECONDS = 1,
    KEEPALIVE_PROBES = 3,
    CA_CACHE_SECONDS = 60,
    WAIT_MAX_MSEC = 3600 * 1000,
};

#define CURL_FUNCTIONS(F, table)                                                                   \
    F(table, curl_global_init)                                                                     \
    F(table, curl_slist_append)                                                                    \
    F(table, curl_slist_free_all)                                                                  \
    F(table, curl_easy_init)                                                                       \
    F(table, curl_easy_setopt)                                                                     \
    F(table, curl_easy_getinfo)                                                                    \
    F(table, curl_easy_strerror)                                                                   \
    F(table, curl_easy_cleanup)                                                                    \
    F(table, curl_multi_init)                                                                      \
    F(table, curl_multi_setopt)                                                                    \
    F(table, curl_multi_add_handle)                                                                \
    F(table, curl_multi_remove_handle)                                                             \
    F(table, curl_multi_wait)                                                                      \
    F(table, curl_multi_perform)                                                                   \
    F(table, curl_multi_info_read)                                                                 \
    F(table, curl_multi_cleanup)
DEFINE_LIBRARY(lib, CURL_FUNCTIONS);

struct etcd_http {
    CURLM *multi;
    struct curl_slist *headers;
    char *ca_file;
    char *cert_file;
    char *key_file;
};

static int load_libcurl(void) {
    static bool is_loaded;
    if (is_loaded)
        return 0;
    const char *cause = library_open(LIBCURL, lib_functions, ARRAY_SIZE(lib_functions));
    if (!cause && lib.curl_global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
        cause = "it could not be initialized";
    if (cause) {
        log_message(LOG_ERR, "A cluster needs the package that has " LIBCURL ": %s", cause);
        return -ELIBACC;
    }
    is_loaded = true;
    return 0;
}

static bool add_header(struct etcd_http *http, const char *header) {
    struct curl_slist *headers = lib.curl_slist_append(http->headers, header);
    if (headers)
        http->headers = headers;
    return headers;
}

static bool copy_path(const char *path, char **ret_copy) {
    *ret_copy = path ? strdup(path) : NULL;
    return *ret_copy || !path;
}

DEFINE_AUTO(struct etcd_http *, etcd_http_free);

int etcd_http_new(const struct etcd_options *options, struct etcd_http **ret_http) {
    const int r = load_libcurl();
    if (r < 0)
        return r;
    AUTO(etcd_http_free) struct etcd_http *http = calloc(1, sizeof(*http));
    if (!http)
        return -ENOMEM;
    http->multi = lib.curl_multi_init();
    /* With the last header, a member that has no leader refuses requests and ends watches. */
    if (!http->multi || !add_header(http, "Content-Type: application/json") ||
        !add_header(http, "Expect:") || !add_header(http, "Grpc-Metadata-hasleader: true") ||
        !copy_path(options->ca_file, &http->ca_file) ||
        !copy_path(options->cert_file, &http->cert_file) ||
        !copy_path(options->key_file, &http->key_file))
        return -ENOMEM;
    (void)lib.curl_multi_setopt(http->multi, CURLMOPT_MAXCONNECTS, (long)IDLE_CONNECTIONS_MAX);
    *ret_http = MOVE(http);
    return 0;
}

void etcd_http_free(struct etcd_http *http) {
    if (!http)
        return;
    if (http->multi)
        (void)lib.curl_multi_cleanup(http->multi);
    lib.curl_slist_free_all(http->headers);
    free(http->ca_file);
    free(http->cert_file);
    free(http->key_file);
    free(http);
}

static void set_socket_option(int fd, int level, int name, int value) {
    (void)setsockopt(fd, level, name, &value, sizeof(value));
}

/* libcurl's own sockets would be inherited by the agent's children. */
static curl_socket_t open_socket(UNUSED void *userdata, UNUSED curlsocktype purpose,
                                 struct curl_sockaddr *address) {
    const int fd = socket(address->family, address->socktype | SOCK_CLOEXEC, address->protocol);
    if (fd < 0)
        return CURL_SOCKET_BAD;
    set_socket_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_socket_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
    set_socket_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, KEEPALIVE_IDLE_SECONDS);
    set_socket_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, KEEPALIVE_INTERVAL_SECONDS);
    set_socket_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    return fd;
}

/* When a kept connection closes with no reply, libcurl sends the request again by itself, and a
 * transaction could be applied twice. Supplying the body through a callback that cannot rewind
 * prevents that. */
static size_t give_body(char *data, size_t size, size_t count, void *userdata) {
    struct etcd_post *post = userdata;
    const size_t n_bytes = MIN(size * count, post->body->size - post->n_sent);
    memcpy(data, post->body->data + post->n_sent, n_bytes);
    post->n_sent += n_bytes;
    return n_bytes;
}

static size_t take_reply(char *data, size_t size, size_t count, void *userdata) {
    struct etcd_post *post = userdata;
    (void)lib.curl_easy_getinfo(post->handle, CURLINFO_RESPONSE_CODE, &post->status);
    if (post->received.size + size * count > post->max_received) {
        post->state = POST_TOO_LARGE;
        return 0;
    }
    etcd_buffer_add(&post->received, data, size * count);
    return post->received.out_of_memory ? 0 : size * count;
}

#define SET(option, value) (lib.curl_easy_setopt(handle, option, value) == CURLE_OK)

static bool set_connection_options(CURL *handle, usec_t connect_timeout) {
#if LIBCURL_VERSION_NUM >= 0x075700
    /* Without this, ending a post would wait for a name server that does not answer. */
    (void)SET(CURLOPT_QUICK_EXIT, 1L);
    (void)SET(CURLOPT_CA_CACHE_TIMEOUT, (long)CA_CACHE_SECONDS);
#endif
    return SET(CURLOPT_PROXY, "") && SET(CURLOPT_NOSIGNAL, 1L) &&
           SET(CURLOPT_HTTP_VERSION, (long)CURL_HTTP_VERSION_1_1) &&
           SET(CURLOPT_CONNECTTIMEOUT_MS, (long)(connect_timeout / USEC_PER_MSEC)) &&
           SET(CURLOPT_OPENSOCKETFUNCTION, open_socket);
}

static bool set_tls_options(CURL *handle, const struct etcd_http *http) {
    if (http->ca_file) {
        /* The system's authorities would be trusted as well. Not every build has any. */
        (void)SET(CURLOPT_CAPATH, (const char *)NULL);
        if (!SET(CURLOPT_CAINFO, http->ca_file))
            return false;
    }
    /* With no password at all, an encrypted key makes OpenSSL ask at the terminal. */
    return !http->cert_file || (SET(CURLOPT_SSLCERT, http->cert_file) &&
                                SET(CURLOPT_SSLKEY, http->key_file) && SET(CURLOPT_KEYPASSWD, ""));
}

static bool set_post_options(CURL *handle, const struct etcd_http *http, struct etcd_post *post,
                             const char *url) {
    return SET(CURLOPT_URL, url) && SET(CURLOPT_HTTPHEADER, http->headers) &&
           SET(CURLOPT_POST, 1L) &&
           SET(CURLOPT_POSTFIELDSIZE_LARGE, (curl_off_t)post->body->size) &&
           SET(CURLOPT_READFUNCTION, give_body) && SET(CURLOPT_READDATA, post) &&
           SET(CURLOPT_WRITEFUNCTION, take_reply) && SET(CURLOPT_WRITEDATA, post) &&
           SET(CURLOPT_ERRORBUFFER, post->cause) && SET(CURLOPT_PRIVATE, post);
}

int etcd_http_start(struct etcd_http *http, struct etcd_post *post, const char *url,
                    const struct etcd_buffer *body, size_t max_received, usec_t connect_timeout) {
    _Static_assert(sizeof(post->cause) >= CURL_ERROR_SIZE, "libcurl writes the cause");
    *post = (struct etcd_post){.state = POST_RUNNING, .body = body, .max_received = max_received};
    post->is_tls = text_after(url, "https:");
    post->handle = lib.curl_easy_init();
    if (post->handle && set_connection_options(post->handle, connect_timeout) &&
        set_tls_options(post->handle, http) && set_post_options(post->handle, http, post, url) &&
        lib.curl_multi_add_handle(http->multi, post->handle) == CURLM_OK)
        return 0;
    etcd_http_stop(http, post);
    return -ENOMEM;
}

void etcd_http_stop(struct etcd_http *http, struct etcd_post *post) {
    if (post->handle) {
        (void)lib.curl_multi_remove_handle(http->multi, post->handle);
        lib.curl_easy_cleanup(MOVE(post->handle));
    }
    etcd_buffer_clear(&post->received);
    post->state = POST_IDLE;
}

bool etcd_http_wait(struct etcd_http *http, int fd, usec_t timeout) {
    struct curl_waitfd extra = {.fd = fd, .events = CURL_WAIT_POLLIN};
    const usec_t msec = usec_add(MAX(timeout, 0), USEC_PER_MSEC - 1) / USEC_PER_MSEC;
    (void)lib.curl_multi_wait(http->multi, &extra, 1, (int)MIN(msec, WAIT_MAX_MSEC), NULL);
    return extra.revents != 0;
}

static long get_number(const struct etcd_post *post, CURLINFO what) {
    long number = 0;
    (void)lib.curl_easy_getinfo(post->handle, what, &number);
    return number;
}

static const char *describe(const struct etcd_post *post, CURLcode result) {
    const long error = get_number(post, CURLINFO_OS_ERRNO);
    if (post->received.out_of_memory)
        return "no memory for the reply";
    if (result == CURLE_COULDNT_CONNECT && error != 0)
        return strerror((int)error);
    if (result == CURLE_SEND_FAIL_REWIND || result == CURLE_GOT_NOTHING ||
        result == CURLE_PARTIAL_FILE)
        return "the connection was closed";
    return post->cause[0] ? post->cause : lib.curl_easy_strerror(result);
}

/* etcd may close the connection with no reply if the protocol is wrong or it rejects the
 * certificate. */
static const char *guess_reason(const struct etcd_post *post, CURLcode result) {
    if (result == CURLE_SSL_CONNECT_ERROR)
        return " (does it speak https, and accept cert-file?)";
    const bool has_hung_up =
        result == CURLE_SEND_ERROR || result == CURLE_RECV_ERROR || result == CURLE_GOT_NOTHING;
    if (!has_hung_up || post->status != 0 || get_number(post, CURLINFO_NUM_CONNECTS) == 0)
        return "";
    return post->is_tls ? " (does it accept cert-file?)" : " (does it want https?)";
}

static void finish(struct etcd_post *post, CURLcode result) {
    if (post->state != POST_RUNNING)
        return;
    post->state = result == CURLE_OK ? POST_COMPLETE : POST_FAILED;
    post->status = get_number(post, CURLINFO_RESPONSE_CODE);
    if (result == CURLE_OK)
        return;
    char cause[sizeof(post->cause)];
    (void)snprintf(cause, sizeof(cause), "%.200s%s", describe(post, result),
                   guess_reason(post, result));
    memcpy(post->cause, cause, sizeof(cause));
}

void etcd_http_run(struct etcd_http *http) {
    int ignored;
    (void)lib.curl_multi_perform(http->multi, &ignored);
    for (const CURLMsg *message; (message = lib.curl_multi_info_read(http->multi, &ignored));) {
        char *post = NULL;
        (void)lib.curl_easy_getinfo(message->easy_handle, CURLINFO_PRIVATE, &post);
        if (message->msg == CURLMSG_DONE && post)
            finish((void *)post, message->data.result);
    }
}
