#include "cli/web/site.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "cli/format/values.h"
#include "cli/web/files.h"
#include "cli/web/source.h"

#include <arpa/inet.h>

#define HOST_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_"

enum {
    /* A browser opens six to load the page, and keeps two. */
    CONNECTIONS_MAX = 400,
};

static const struct http_header headers[] = {
    {"Content-Security-Policy",
     "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
     "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
     "require-trusted-types-for 'script'"},
    {"X-Content-Type-Options", "nosniff"},
    {"Cross-Origin-Resource-Policy", "same-origin"},
    {"Referrer-Policy", "no-referrer"},
    {"Cache-Control", "no-store"},
    {0},
};

struct site {
    const struct invocation *invocation;
    const char *address;
    struct web_file chart_library; /* its text is NULL if it is not installed */
    struct source sources[ROUTE_COUNT];
};

/* Any web site can point a name of its own at this address, and then read the page through its
 * visitors' browsers. So a name must be one that the admin has given. A number is no such name. */
static bool is_own_host(const struct site *site, const char *host) {
    struct in6_addr number;
    if (inet_pton(AF_INET, host, &number) == 1 || inet_pton(AF_INET6, host, &number) == 1 ||
        strcasecmp(host, "localhost") == 0)
        return true;
    for (size_t i = 0; i < site->invocation->n_options; i++) {
        const struct given_option *given = &site->invocation->options[i];
        if (text_equal(given->option->name, "allow-host") && strcasecmp(host, given->value) == 0)
            return true;
    }
    return *host && strchr(site->address, ':') &&
           strcasecmp(host, http_host_of(site->address)) == 0;
}

static struct http_reply answer(const struct http_request *request, void *userdata) {
    struct site *site = userdata;
    if (!is_own_host(site, http_host_of(or_else(http_header(request, MHD_HTTP_HEADER_HOST), ""))))
        return http_text(MHD_HTTP_MISDIRECTED_REQUEST,
                         "This page is not served under that name. To allow it, start capsched web "
                         "with --allow-host NAME.\n");
    for (size_t i = 0; i < ROUTE_COUNT; i++)
        if (text_equal(request->path, routes[i].path))
            return source_answer(&site->sources[i], request);
    const char *name = or_else(text_after(request->path, "/"), request->path);
    const struct web_file *file = text_equal(name, site->chart_library.name)
                                      ? &site->chart_library
                                      : web_file_find(*name ? name : "index.html");
    if (!file)
        return http_text(MHD_HTTP_NOT_FOUND, "There is no such file.\n");
    if (!file->text)
        return (struct http_reply){MHD_HTTP_NOT_FOUND, web_file_type(file), ""};
    return (struct http_reply){MHD_HTTP_OK, web_file_type(file), file->text};
}

static int check_hosts(const struct invocation *invocation) {
    for (size_t i = 0; i < invocation->n_options; i++) {
        const char *name = invocation->options[i].value;
        if (text_equal(invocation->options[i].option->name, "allow-host") &&
            (!*name || name[strspn(name, HOST_LETTERS)]))
            return usage_error(invocation->verb,
                               "--allow-host '%s' is no host's name. Give one such as "
                               "lab.example.org, with no scheme, port or path.",
                               name);
    }
    return 0;
}

int web_serve(const struct invocation *invocation) {
    if (check_hosts(invocation) != 0)
        return EXIT_USAGE;
    struct site site = {
        .invocation = invocation,
        .address = or_else(option_value(invocation, "listen"), WEB_ADDRESS_DEFAULT),
        .chart_library = {"chart.min.js", web_read_chart_library()},
    };
    for (size_t i = 0; i < ROUTE_COUNT; i++)
        source_init(&site.sources[i], &routes[i], client_for(invocation));
    const struct http_server server = {
        .address = site.address,
        .path = "/",
        .connections_max = CONNECTIONS_MAX,
        .is_concurrent = true,
        .headers = headers,
        .answer = answer,
        .userdata = &site,
    };
    const int status = http_serve(invocation, &server);
    for (size_t i = 0; i < ROUTE_COUNT; i++)
        source_clear(&site.sources[i]);
    return status;
}
