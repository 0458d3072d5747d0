#include "base/units.h"

#include "base/macro.h"

#include <ctype.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#define USEC_PER_MINUTE (60 * USEC_PER_SEC)
#define USEC_PER_HOUR (60 * USEC_PER_MINUTE)
#define USEC_PER_DAY (24 * USEC_PER_HOUR)

/* Low enough that sums of a few values, and a moment plus a duration, cannot overflow. */
#define VALUE_MAX (INT64_C(1) << 60)
#define FRACTION_SCALE_MAX INT64_C(1000000000000000)

static const char too_large[] = "is too large";

/* glibc has these names only since 2.32. */
#define NAMED(name) [SIG##name] = #name
static const char *const signal_names[NSIG] = {
    NAMED(HUP),    NAMED(INT),  NAMED(QUIT),  NAMED(ILL),  NAMED(TRAP), NAMED(ABRT),
    NAMED(BUS),    NAMED(FPE),  NAMED(KILL),  NAMED(USR1), NAMED(SEGV), NAMED(USR2),
    NAMED(PIPE),   NAMED(ALRM), NAMED(TERM),  NAMED(CHLD), NAMED(CONT), NAMED(STOP),
    NAMED(TSTP),   NAMED(TTIN), NAMED(TTOU),  NAMED(URG),  NAMED(XCPU), NAMED(XFSZ),
    NAMED(VTALRM), NAMED(PROF), NAMED(WINCH), NAMED(POLL), NAMED(PWR),  NAMED(SYS),
#ifdef SIGSTKFLT
    NAMED(STKFLT),
#endif
};

struct decimal {
    int64_t whole; /* above VALUE_MAX if it overflowed */
    int64_t fraction;
    int64_t fraction_scale;
    bool is_ambiguous; /* "1,024" is a fraction in some countries and a thousand in others */
};

struct unit {
    const char *names; /* separated by spaces */
    int64_t factor;
};

static const struct unit size_units[] = {
    {"b byte bytes", 1},  {"k kb ki kib", KIB},      {"m mb mi mib", MIB},
    {"g gb gi gib", GIB}, {"t tb ti tib", KIB *GIB}, {"p pb pi pib", MIB *GIB},
};

static const struct unit duration_units[] = {
    {"us usec", 1},
    {"ms msec", USEC_PER_MSEC},
    {"s sec secs second seconds", USEC_PER_SEC},
    {"m min mins minute minutes", USEC_PER_MINUTE},
    {"h hr hrs hour hours", USEC_PER_HOUR},
    {"d day days", USEC_PER_DAY},
    {"w week weeks", 7 * USEC_PER_DAY},
};

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* Word processors put a no-break space between a number and its unit. */
static const char *skip_space(const char *text) {
    for (;;) {
        if (*text == ' ' || *text == '\t')
            text++;
        else if (strncmp(text, "\xc2\xa0", 2) == 0)
            text += 2;
        else if (strncmp(text, "\xe2\x80\xaf", 3) == 0)
            text += 3;
        else
            return text;
    }
}

static bool is_end(const char *text) {
    return *skip_space(text) == '\0';
}

static bool is_one_of(const char *names, const char *word, size_t length) {
    while (*names) {
        const size_t name_length = strcspn(names, " ");
        if (name_length == length && strncasecmp(names, word, length) == 0)
            return true;
        names += name_length + (names[name_length] == ' ');
    }
    return false;
}

static size_t word_length(const char *text) {
    size_t length = 0;
    while (isalpha((unsigned char)text[length]))
        length++;
    return length;
}

/* Returns the unit's factor and moves past it, or returns 0. */
static int64_t take_unit(const char **text, const struct unit *units, size_t n_units) {
    const char *word = skip_space(*text);
    const size_t length = word_length(word);
    for (size_t i = 0; i < n_units; i++)
        if (is_one_of(units[i].names, word, length)) {
            *text = word + length;
            return units[i].factor;
        }
    return 0;
}

static int64_t take_digits(const char **text) {
    int64_t value = 0;
    for (; is_digit(**text); (*text)++)
        value = value > VALUE_MAX / 10 ? VALUE_MAX + 1 : value * 10 + (**text - '0');
    return value;
}

static bool starts_fraction(const char *text) {
    return (text[0] == '.' || text[0] == ',') && is_digit(text[1]);
}

static bool take_decimal(const char **text, struct decimal *ret) {
    const char *next = skip_space(*text);
    next += *next == '+';
    if (!is_digit(*next) && !starts_fraction(next))
        return false;

    *ret = (struct decimal){.whole = take_digits(&next), .fraction_scale = 1};
    if (starts_fraction(next)) {
        const char *separator = next++;
        for (; is_digit(*next); next++)
            if (ret->fraction_scale < FRACTION_SCALE_MAX) {
                ret->fraction = ret->fraction * 10 + (*next - '0');
                ret->fraction_scale *= 10;
            }
        ret->is_ambiguous = *separator == ',' && ret->whole != 0 && next - separator == 4;
    }
    *text = next;
    return true;
}

static bool decimal_is_zero(const struct decimal *number) {
    return number->whole == 0 && number->fraction == 0;
}

/* Multiplies, rounding to the nearest. */
static const char *decimal_scale(const struct decimal *number, int64_t factor, int64_t *ret) {
    if (number->is_ambiguous)
        return "is ambiguous: leave out a thousands separator, or write a fraction with a point";
    const __int128 fraction = (__int128)number->fraction * factor + number->fraction_scale / 2;
    const __int128 value = (__int128)number->whole * factor + fraction / number->fraction_scale;
    if (value > VALUE_MAX)
        return too_large;
    if (value == 0 && !decimal_is_zero(number))
        return "is too small to count";
    *ret = (int64_t)value;
    return NULL;
}

static const char *negative_or(const char *text, const char *cause) {
    text = skip_space(text);
    struct decimal number;
    return *text++ == '-' && take_decimal(&text, &number) ? "must not be negative" : cause;
}

const char *parse_integer(const char *text, int64_t minimum, int64_t maximum, int64_t *ret) {
    const char *next = skip_space(text);
    const int sign = *next == '-' ? -1 : 1;
    next += *next == '-' || *next == '+';
    if (!is_digit(*next))
        return "is not a whole number";

    __int128 value = 0;
    for (; is_digit(*next); next++)
        if (value <= UINT64_MAX)
            value = value * 10 + (*next - '0');
    if (!is_end(next))
        return "is not a whole number";
    value *= sign;
    if (value < minimum)
        return minimum == 0   ? "must not be negative"
               : minimum == 1 ? "must be at least 1"
                              : "is too small";
    if (value > maximum)
        return too_large;
    *ret = (int64_t)value;
    return NULL;
}

const char *parse_milli(const char *text, int64_t *ret_milli) {
    const char *next = text;
    struct decimal number;
    if (!take_decimal(&next, &number) || !is_end(next))
        return negative_or(text, "is not a number such as 2 or 0.5");
    return decimal_scale(&number, MILLI, ret_milli);
}

const char *parse_size(const char *text, int64_t *ret_bytes) {
    const char *next = text;
    struct decimal number;
    if (!take_decimal(&next, &number))
        return negative_or(text, "is not a size such as 512M or 4G");
    if (is_end(next))
        return decimal_is_zero(&number) ? decimal_scale(&number, 1, ret_bytes)
                                        : "needs a unit, as in 512M or 4G";

    const int64_t factor = take_unit(&next, size_units, ARRAY_SIZE(size_units));
    if (factor == 0 || !is_end(next))
        return "is not a size such as 512M or 4G; the units are B, K, M, G, T and P";
    return decimal_scale(&number, factor, ret_bytes);
}

const char *parse_percent(const char *text, share_t *ret) {
    static const char malformed[] = "is not a percentage such as 60% or 12.5%";
    const char *next = text;
    struct decimal number;
    if (!take_decimal(&next, &number))
        return negative_or(text, malformed);
    next = skip_space(next);
    if (!is_end(next + (*next == '%')))
        return malformed;
    if (number.whole > 100 || (number.whole == 100 && number.fraction > 0))
        return "is more than 100%";

    /* Digits past a billionth are cut, not rounded, so that no valid sum comes to pass 100%. */
    *ret = number.whole * (SHARE_WHOLE / 100) +
           mul_div(number.fraction, SHARE_WHOLE / 100, number.fraction_scale);
    return NULL;
}

const char *parse_boolean(const char *text, bool *ret) {
    text = skip_space(text);
    const size_t length = strcspn(text, " \t");
    const bool is_true = is_one_of("yes y true on 1", text, length);
    if (!is_end(text + length) || (!is_true && !is_one_of("no n false off 0", text, length)))
        return "is neither yes nor no";
    *ret = is_true;
    return NULL;
}

const char *parse_signal(const char *text, int *ret) {
    int64_t number;
    if (!parse_integer(text, 1, SIGRTMAX, &number)) {
        *ret = (int)number;
        return NULL;
    }

    text = skip_space(text);
    if (strncasecmp(text, "SIG", 3) == 0)
        text += 3;
    const size_t length = strcspn(text, " \t");
    for (int candidate = 1; candidate < NSIG && is_end(text + length); candidate++) {
        const char *name = signal_names[candidate];
        if (name && is_one_of(name, text, length)) {
            *ret = candidate;
            return NULL;
        }
    }
    return "is not a signal such as TERM, USR1 or 15";
}

static bool take_separator(const char **text, char separator) {
    const bool is_there = **text == separator && is_digit((*text)[1]);
    *text += is_there;
    return is_there;
}

/* HOURS:MINUTES:SECONDS, or DAYS-HOURS[:MINUTES[:SECONDS]]. Two parts without days are refused:
 * tools disagree on which two they are. */
static const char *parse_clock_duration(const char *text, usec_t *ret) {
    static const char malformed[] = "needs hours, minutes and seconds, as in 0:01:30, days and "
                                    "hours, as in 2-12, or units, as in 1min 30s";
    const char *next = skip_space(text);
    if (!is_digit(*next))
        return negative_or(text, malformed);
    __int128 hours = take_digits(&next);
    const bool has_days = take_separator(&next, '-');
    if (has_days)
        hours = hours * 24 + take_digits(&next);
    const int64_t minutes = take_separator(&next, ':') ? take_digits(&next) : 0;
    struct decimal seconds = {.fraction_scale = 1};
    const bool has_seconds = take_separator(&next, ':') && take_decimal(&next, &seconds);
    if (!(has_days || has_seconds) || !is_end(next))
        return malformed;
    if (minutes >= 60 || seconds.whole >= 60)
        return "has more than 59 minutes or seconds";

    const __int128 total = hours * USEC_PER_HOUR + minutes * USEC_PER_MINUTE +
                           seconds.whole * USEC_PER_SEC +
                           mul_div(seconds.fraction, USEC_PER_SEC, seconds.fraction_scale);
    if (total > VALUE_MAX)
        return too_large;
    *ret = (usec_t)total;
    return NULL;
}

static const char *parse_duration_terms(const char *text, usec_t *ret) {
    static const char malformed[] = "is not a duration such as 90s, 1min 30s, 2h or 7d";
    const char *next = text;
    usec_t total = 0;
    do {
        struct decimal number;
        if (!take_decimal(&next, &number))
            return negative_or(text, malformed);
        const int64_t factor = take_unit(&next, duration_units, ARRAY_SIZE(duration_units));
        if (factor == 0)
            return malformed;
        usec_t term = 0;
        const char *cause = decimal_scale(&number, factor, &term);
        if (cause)
            return cause;
        total += term;
        if (total > VALUE_MAX)
            return too_large;
        next += next[0] == ',' && next[1] == ' ';
    } while (!is_end(next));
    *ret = total;
    return NULL;
}

static const char *parse_any_duration(const char *text, bool needs_unit, usec_t *ret) {
    if (strpbrk(text, ":-"))
        return parse_clock_duration(text, ret);
    const char *next = text;
    struct decimal number;
    if (!take_decimal(&next, &number) || !is_end(next))
        return parse_duration_terms(text, ret);
    if (needs_unit && !decimal_is_zero(&number))
        return "needs a unit, as in 90s, 30min or 2h";
    return decimal_scale(&number, USEC_PER_SEC, ret);
}

const char *parse_duration(const char *text, usec_t *ret) {
    return parse_any_duration(text, false, ret);
}

const char *parse_duration_with_unit(const char *text, usec_t *ret) {
    return parse_any_duration(text, true, ret);
}

/* value / unit, rounded to at most `decimals` places, with no trailing zeroes. */
static struct formatted format_ratio(int64_t value, int64_t unit, int decimals,
                                     const char *suffix) {
    uint64_t scale = 1;
    for (int i = 0; i < decimals; i++)
        scale *= 10;
    const __int128 magnitude = value < 0 ? -(__int128)value : value;
    const __int128 scaled = (magnitude * scale + unit / 2) / unit;
    uint64_t fraction = (uint64_t)(scaled % scale);
    for (; decimals > 0 && fraction % 10 == 0; decimals--)
        fraction /= 10;

    struct formatted out;
    /* With a precision of 0, a fraction of 0 prints as nothing. */
    (void)snprintf(out.text, sizeof(out.text), "%s%" PRIu64 "%s%.*" PRIu64 "%s",
                   value < 0 && scaled > 0 ? "-" : "", (uint64_t)(scaled / scale),
                   decimals > 0 ? "." : "", decimals, fraction, suffix);
    return out;
}

struct formatted format_milli(int64_t milli) {
    return format_ratio(milli, MILLI, 3, "");
}

struct formatted format_size(int64_t bytes) {
    static const char *const suffixes[] = {"B", "K", "M", "G", "T", "P"};
    if (bytes == 0)
        return (struct formatted){"0"};
    size_t i = ARRAY_SIZE(size_units) - 1;
    while (i > 0 && bytes / size_units[i].factor == 0)
        i--;
    return format_ratio(bytes, size_units[i].factor, 2, suffixes[i]);
}

struct formatted format_percent(share_t share) {
    return format_ratio(share, SHARE_WHOLE / 100, 3, "%");
}

static struct formatted format_two_units(usec_t duration, usec_t major, const char *major_name,
                                         usec_t minor, const char *minor_name) {
    struct formatted out;
    const int rest = (int)(duration % major / minor);
    if (rest == 0)
        (void)snprintf(out.text, sizeof(out.text), "%" PRIi64 "%s", duration / major, major_name);
    else
        (void)snprintf(out.text, sizeof(out.text), "%" PRIi64 "%s %d%s", duration / major,
                       major_name, rest, minor_name);
    return out;
}

struct formatted format_duration(usec_t duration) {
    if (duration == USEC_NEVER)
        return (struct formatted){"unlimited"};
    if (duration >= USEC_PER_DAY)
        return format_two_units(duration, USEC_PER_DAY, "d", USEC_PER_HOUR, "h");
    if (duration >= USEC_PER_HOUR)
        return format_two_units(duration, USEC_PER_HOUR, "h", USEC_PER_MINUTE, "min");
    if (duration >= USEC_PER_MINUTE)
        return format_two_units(duration, USEC_PER_MINUTE, "min", USEC_PER_SEC, "s");
    if (duration >= USEC_PER_SEC || duration <= 0)
        return format_ratio(duration, USEC_PER_SEC, 2, "s");
    return format_ratio(duration, USEC_PER_MSEC, duration < USEC_PER_MSEC ? 3 : 0, "ms");
}

struct formatted format_signal(int signal_number) {
    struct formatted out;
    const char *name =
        signal_number > 0 && signal_number < NSIG ? signal_names[signal_number] : NULL;
    if (name)
        (void)snprintf(out.text, sizeof(out.text), "SIG%s", name);
    else
        (void)snprintf(out.text, sizeof(out.text), "signal %d", signal_number);
    return out;
}
