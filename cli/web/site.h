/* Serves the page and what it asks for. */
#pragma once

#include "cli/options/verb.h"

#define WEB_ADDRESS_DEFAULT "127.0.0.1:9465"

/* Reads --listen and --allow-host, and serves until TERM or INT. Returns an exit status. */
int web_serve(const struct invocation *invocation);
