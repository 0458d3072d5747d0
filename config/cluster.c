/* Completes and validates [cluster]. Without etcd its keys are only warned about, whatever they
 * say, so that a file can be made ready before the cluster is. */
#include "config/endpoint.h"
#include "config/reader.h"

#include "base/text.h"

#include <inttypes.h>

/* The leader's lease is this long, and a node must be able to outlast a change of leader. */
#define LOST_AFTER_MIN (5 * USEC_PER_SEC)
#define LOST_AFTER_MAX (30 * 86400 * USEC_PER_SEC)

#define THE_DANGER "whoever can write to etcd can run jobs as anyone"

static struct location locate(const struct reader *reader, const char *key) {
    return setting_locate(section_find(reader, SECTION_CLUSTER, "", ""), key, NO_RESOURCE);
}

static void warn_of_idle_keys(struct reader *reader, const struct section *section) {
    const struct setting *etcd = setting_find(section, "etcd", NO_RESOURCE);
    if (!section || (etcd && !etcd->is_valid))
        return;
    for (size_t i = 0; i < section->n_settings; i++)
        if (&section->settings[i] != etcd)
            reader_warning(reader, section->settings[i].location,
                           "%s has no effect: without etcd, this machine is on its own",
                           section->settings[i].key->name);
}

static void check_exposure(struct reader *reader, const struct endpoint *endpoint,
                           const char *url) {
    const struct location location = locate(reader, "etcd");
    if (text_equal(endpoint->scheme, "https")) {
        if (!reader->draft.config.cluster.cert_file)
            reader_warning(reader, location,
                           "there is no cert-file, so if %s lets this node in, it lets anyone in, "
                           "and " THE_DANGER,
                           url);
    } else if (!reader->draft.allow_plain_http) {
        reader_error(
            reader, location,
            "%s has no TLS, %sand " THE_DANGER "; use https with ca-file, cert-file and "
            "key-file, or set allow-plain-http = yes if that is meant",
            url,
            endpoint_is_loopback(endpoint) ? "so it is open to every user of this machine, " : "");
    }
}

/* Replaces it with its full spelling. */
static void complete_endpoint(struct reader *reader, struct cluster_config *cluster, size_t i) {
    struct endpoint endpoint;
    (void)endpoint_parse(cluster->endpoints[i], &endpoint);
    if (!endpoint.scheme)
        endpoint.scheme = cluster->ca_file || cluster->cert_file ? "https" : "http";
    char *url = reader_allocated(
        reader, text_format("%s://%s:%" PRId64, endpoint.scheme, endpoint.host, endpoint.port));
    if (!url)
        return;
    free(cluster->endpoints[i]);
    cluster->endpoints[i] = url;

    check_exposure(reader, &endpoint, url);
    if (endpoint.port == ETCD_PEER_PORT)
        reader_warning(reader, locate(reader, "etcd"),
                       "%s has the port on which etcd's members talk to each other; clients use %d",
                       url, ETCD_CLIENT_PORT);
    for (size_t earlier = 0; earlier < i; earlier++)
        if (text_equal(cluster->endpoints[earlier], url))
            reader_error(reader, locate(reader, "etcd"), "etcd: %s is listed twice", url);
}

static void check_file(struct reader *reader, const char *key, const char *path) {
    bool uses_tls = false;
    for (char **url = reader->draft.config.cluster.endpoints; *url; url++)
        uses_tls |= text_after(*url, "https:") != NULL;
    if (path && !uses_tls)
        reader_warning(reader, locate(reader, key), "%s has no effect: no endpoint is https", key);
    else if (path && reader_is_on_the_node(reader) && access(path, F_OK) < 0 && errno == ENOENT)
        reader_warning(reader, locate(reader, key), "%s: %s does not exist", key, path);
}

static void check_files(struct reader *reader, const struct cluster_config *cluster) {
    check_file(reader, "ca-file", cluster->ca_file);
    check_file(reader, "cert-file", cluster->cert_file);
    check_file(reader, "key-file", cluster->key_file);
    if (cluster->cert_file && !cluster->key_file)
        reader_error(reader, locate(reader, "cert-file"),
                     "cert-file needs key-file, which may name the same file");
    if (cluster->key_file && !cluster->cert_file)
        reader_error(reader, locate(reader, "key-file"),
                     "key-file needs cert-file, which may name the same file");
}

void reader_complete_cluster(struct reader *reader) {
    struct cluster_config *cluster = &reader->draft.config.cluster;
    if (!cluster->endpoints) {
        warn_of_idle_keys(reader, section_find(reader, SECTION_CLUSTER, "", ""));
        return;
    }
    for (size_t i = 0; cluster->endpoints[i]; i++)
        complete_endpoint(reader, cluster, i);
    check_files(reader, cluster);
    if (cluster->lost_after < LOST_AFTER_MIN || cluster->lost_after > LOST_AFTER_MAX)
        reader_error(reader, locate(reader, "lost-after"), "lost-after (%s) must be from %s to %s",
                     format_duration(cluster->lost_after).text,
                     format_duration(LOST_AFTER_MIN).text, format_duration(LOST_AFTER_MAX).text);
}
