#include "config/endpoint.h"

#include "base/text.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define DIGITS "0123456789"
#define NOT_AN_ENDPOINT "is not an endpoint, such as https://etcd1:2379 or https://[fd00::1]:2379"

/* What follows the scheme, or all of the text. */
static const char *take_scheme(const char *text, struct endpoint *endpoint) {
    static const char *const schemes[] = {"http", "https"};
    for (size_t i = 0; i < ARRAY_SIZE(schemes); i++) {
        const size_t length = strlen(schemes[i]);
        if (strncasecmp(text, schemes[i], length) == 0 && text_after(text + length, "://")) {
            endpoint->scheme = schemes[i];
            return text + length + strlen("://");
        }
    }
    return text;
}

static bool read_ipv6(const char *host, struct in6_addr *ret_address) {
    char inside[INET6_ADDRSTRLEN];
    const size_t length = strlen(host);
    if (length < 2 || length - 2 >= sizeof(inside) || host[0] != '[' || host[length - 1] != ']')
        return false;
    (void)snprintf(inside, sizeof(inside), "%.*s", (int)length - 2, host + 1);
    return inet_pton(AF_INET6, inside, ret_address) == 1;
}

static bool is_host(const char *host) {
    struct in6_addr address;
    if (host[strspn(host, DIGITS ".")] == '\0')
        return inet_pton(AF_INET, host, &address) == 1;
    return host[strspn(host, DIGITS "abcdefghijklmnopqrstuvwxyz._-")] == '\0' ||
           read_ipv6(host, &address);
}

const char *endpoint_parse(const char *text, struct endpoint *ret) {
    *ret = (struct endpoint){.port = ETCD_CLIENT_PORT};
    text = take_scheme(text, ret);
    if (strchr(text, '@'))
        return "has a user or a password, but capsched proves itself with cert-file and key-file";

    const char *bracket = *text == '[' ? strchr(text, ']') : NULL;
    const size_t length = bracket ? (size_t)(bracket + 1 - text) : strcspn(text, ":/");
    for (size_t i = 0; i < length && i + 1 < sizeof(ret->host); i++)
        ret->host[i] = (char)tolower((unsigned char)text[i]);
    if (length >= sizeof(ret->host) || !is_host(ret->host))
        return NOT_AN_ENDPOINT;

    text += length;
    if (*text == ':' && isdigit((unsigned char)text[1])) {
        ret->port = strtoll(text + 1, NULL, 10);
        text += 1 + strspn(text + 1, DIGITS);
    }
    if (ret->port < 1 || ret->port > UINT16_MAX)
        return "needs a port from 1 to 65535";
    if (text[strspn(text, "/")] == '\0')
        return NULL;
    return *text == '/' ? "has a path; end it after the port" : NOT_AN_ENDPOINT;
}

bool endpoint_is_loopback(const struct endpoint *endpoint) {
    struct in_addr ipv4;
    struct in6_addr ipv6;
    if (inet_pton(AF_INET, endpoint->host, &ipv4) == 1)
        return ntohl(ipv4.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    if (read_ipv6(endpoint->host, &ipv6))
        return IN6_IS_ADDR_LOOPBACK(&ipv6);
    return text_equal(endpoint->host, "localhost");
}
