/* The units that capsched counts in, and how people write them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Microseconds: a duration, or a moment on the clock that the variable's comment names. */
typedef int64_t usec_t;
#define USEC_PER_MSEC INT64_C(1000)
#define USEC_PER_SEC INT64_C(1000000)
#define USEC_NEVER INT64_MAX

/* A fraction in billionths, so that sums of percentages as typed are exact. */
typedef int64_t share_t;
#define SHARE_WHOLE INT64_C(1000000000)

/* CPUs, counted resources and weights are kept in thousandths. */
#define MILLI INT64_C(1000)

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

#define UNLIMITED INT64_MAX

static inline usec_t usec_add(usec_t moment, usec_t duration) {
    return moment > USEC_NEVER - duration ? USEC_NEVER : moment + duration;
}

/* llround() for a number that fits, without libm, which would slow every command's start. */
static inline int64_t nearest_integer(double number) {
    const int64_t whole = (int64_t)number;
    const double rest = number - (double)whole;
    return whole + (rest >= 0.5) - (rest <= -0.5);
}

/* The parsers return NULL and set *ret, or return why the text is refused: a static phrase that
 * can follow the quoted value, such as "needs a unit, as in 4G". None takes a negative number
 * but parse_integer(). */
const char *parse_integer(const char *text, int64_t minimum, int64_t maximum, int64_t *ret);
const char *parse_milli(const char *text, int64_t *ret_milli); /* 2, 0.5, 0,5 */
const char *parse_size(const char *text, int64_t *ret_bytes);  /* 4G, 4GB, 4GiB, 4 g, 1.5G, 0 */
const char *parse_percent(const char *text, share_t *ret);     /* 60, 60%, 60 %, 12,5% */
const char *parse_boolean(const char *text, bool *ret);
const char *parse_signal(const char *text, int *ret);      /* TERM, SIGTERM, term, 15 */
const char *parse_duration(const char *text, usec_t *ret); /* 90, 90s, 1min 30s, 0:01:30, 2-12 */
/* The same, but a bare number other than 0 is refused. */
const char *parse_duration_with_unit(const char *text, usec_t *ret);

/* Returned by value, for use as an argument: printf("%s", format_size(bytes).text). */
struct formatted {
    char text[48];
};

struct formatted format_milli(int64_t milli);      /* 2, 0.5 */
struct formatted format_size(int64_t bytes);       /* 512M, 1.5G: parse_size() reads it */
struct formatted format_percent(share_t share);    /* 12.5% */
struct formatted format_duration(usec_t duration); /* 250ms, 1.5s, 1min 30s, 2d 3h */
struct formatted format_signal(int signal_number); /* SIGTERM */
