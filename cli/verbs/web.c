#include "cli/verbs/verbs.h"
#include "cli/web/site.h"

static const struct verb_option options[] = {
    {"listen", 0, "ADDRESS",
     "Serve there, in place of " WEB_ADDRESS_DEFAULT "; a port alone is on loopback"},
    {"allow-host", 0, "NAME", "Also answer under this name, such as a proxy's; may be repeated"},
    {0},
};

const struct verb verb_web = {
    .name = "web",
    .summary = "Serve a page with the queues, the jobs and their history",
    .description = "It prints the page's URL and serves until it is stopped. The page changes "
                   "nothing, and shows no command, path, environment or output, whoever runs it. "
                   "Serving needs no privilege, and has neither authentication nor TLS.",
    .example = "capsched web\n"
               "capsched web --listen 8080 --allow-host lab.example.org",
    .options = {options},
    .run = web_serve,
};
