#include "cli/slurm/syntax/values.h"

#include "base/text.h"
#include "cli/format/output.h"
#include "model/limits.h"

#include <ctype.h>
#include <time.h>

enum {
    MINUTE = 60,
    HOUR = 60 * MINUTE,
    DAY = 24 * HOUR,
    DIGITS_MAX = 9, /* so that no sum overflows */
};

/* Moves `*text` past the digits. Negative if there are none, or too many. */
static int64_t take_number(const char **text) {
    const size_t n_digits = strspn(*text, "0123456789");
    const int64_t number = n_digits > 0 && n_digits <= DIGITS_MAX ? strtoll(*text, NULL, 10) : -1;
    *text += n_digits;
    return number;
}

static int64_t time_limit_seconds(const char *text) {
    static const int units[] = {HOUR, MINUTE, 1};
    const bool has_days = strchr(text, '-');
    const int64_t days = has_days ? take_number(&text) : 0;
    if (days < 0 || (has_days && *text++ != '-'))
        return -1;
    int64_t seconds = days * DAY;
    const bool has_hours = has_days || strchr(text, ':') != strrchr(text, ':');
    for (size_t i = has_hours ? 0 : 1; i < ARRAY_SIZE(units); i++) {
        const int64_t number = take_number(&text);
        seconds += number * units[i];
        if (number < 0 || *text != ':')
            return number < 0 || *text ? -1 : seconds;
        text++;
    }
    return -1;
}

const char *slurm_parse_time_limit(const char *text, usec_t *ret) {
    const bool is_unlimited = strcasecmp(text, "infinite") == 0 ||
                              strcasecmp(text, "unlimited") == 0 || text_equal(text, "-1");
    const int64_t seconds = is_unlimited ? 0 : time_limit_seconds(text);
    if (seconds < 0 || seconds > SECONDS_MAX)
        return "is no time limit such as 90 (minutes), 1:30:00 or 2-12 (days and hours)";
    *ret = seconds == 0 ? USEC_NEVER : (seconds + MINUTE - 1) / MINUTE * MINUTE * USEC_PER_SEC;
    return NULL;
}

const char *slurm_parse_size(const char *text, int64_t *ret_bytes) {
    static const char letters[] = "KMGT";
    const int64_t number = take_number(&text);
    const char *letter = strchr(letters, *text ? toupper((unsigned char)*text) : 'M');
    const int shift = letter ? 10 * (int)(letter - letters + 1) : 0;
    if (number < 0 || !letter || (*text && text[1] && strcasecmp(text + 1, "B") != 0) ||
        number > LIMIT_AMOUNT >> shift)
        return "is no whole size such as 4000 (megabytes) or 4G";
    *ret_bytes = ((number << shift) + MIB - 1) / MIB * MIB;
    return NULL;
}

/* What follows "now": nothing, +90, -2hours. */
static bool parse_offset(const char *text, int64_t *ret_seconds) {
    static const struct {
        const char *name;
        int seconds;
    } units[] = {
        {"seconds", 1}, {"minutes", MINUTE}, {"hours", HOUR}, {"days", DAY}, {"weeks", 7 * DAY}};
    *ret_seconds = 0;
    if (*text != '+' && *text != '-')
        return !*text;
    const int sign = *text++ == '+' ? 1 : -1;
    const int64_t count = take_number(&text);
    for (size_t i = 0; count >= 0 && i < ARRAY_SIZE(units); i++) {
        *ret_seconds = sign * count * units[i].seconds;
        if (strncasecmp(units[i].name, text, strlen(text)) == 0)
            return true;
    }
    return false;
}

/* MMDD[YY] as MM/DD[/YY], since strptime() would also read a single digit as the month. */
static const char *with_slashes(const char *text) {
    const size_t n_digits = strspn(text, "0123456789");
    if (n_digits == strlen("MMDDYY"))
        return scratch_format("%.2s/%.2s/%s", text, text + 2, text + 4);
    return n_digits == strlen("MMDD") && !(text[4] == '-' && strchr(text + 5, '-'))
               ? scratch_format("%.2s/%s", text, text + 2)
               : text;
}

/* Returns the rest of the text, or NULL. */
static const char *take_day(const char *text, struct tm *moment, bool *ret_lacks_year) {
    static const struct {
        const char *format;
        bool lacks_year;
    } forms[] = {{"today", false},    {"tomorrow", false}, {"%Y-%m-%d", false}, {"%m/%d/%y", false},
                 {"%m.%d.%y", false}, {"%m/%d", true},     {"%m.%d", true}};
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        struct tm read = *moment;
        const char *rest = strptime(text, forms[i].format, &read);
        if (rest && strchr("T- ", *rest)) {
            *moment = read;
            moment->tm_mday += text_equal(forms[i].format, "tomorrow");
            *ret_lacks_year = forms[i].lacks_year;
            return rest + (*rest != '\0');
        }
    }
    return NULL;
}

static bool read_time_of_day(const char *text, struct tm *moment) {
    static const struct {
        const char *format;
        int hour;
    } forms[] = {
        {"midnight", 0},    {"elevenses", 11}, {"noon", 12},    {"fika", 15}, {"teatime", 16},
        {"%I:%M:%S %p", 0}, {"%I:%M %p", 0},   {"%H:%M:%S", 0}, {"%H:%M", 0}, {"", 0}};
    for (size_t i = 0; i < ARRAY_SIZE(forms); i++) {
        struct tm read = {.tm_hour = forms[i].hour};
        const char *rest = strptime(text, forms[i].format, &read);
        moment->tm_hour = read.tm_hour;
        moment->tm_min = read.tm_min;
        moment->tm_sec = read.tm_sec;
        if (rest && !*rest)
            return true;
    }
    return false;
}

const char *slurm_parse_moment(const char *text, bool looks_ahead, int64_t *ret_seconds) {
    static const char malformed[] = "is no time such as 2026-12-31T16:00, 16:00 or now+2hours";
    const time_t now = time(NULL);
    if (strncasecmp(text, "now", strlen("now")) == 0) {
        const bool is_read = parse_offset(text + strlen("now"), ret_seconds);
        *ret_seconds += now;
        return is_read ? NULL : malformed;
    }
    struct tm moment;
    (void)localtime_r(&now, &moment);
    const struct tm today = moment;
    bool lacks_year = false;
    const char *after_day = take_day(with_slashes(text), &moment, &lacks_year);
    if (!*text || !read_time_of_day(after_day ? after_day : text, &moment))
        return malformed;
    const int months_ahead = moment.tm_mon - today.tm_mon;
    if (lacks_year && !looks_ahead && months_ahead > 0)
        moment.tm_year--;
    if (lacks_year && looks_ahead &&
        (months_ahead < 0 || (months_ahead == 0 && moment.tm_mday < today.tm_mday)))
        moment.tm_year++;
    moment.tm_isdst = -1;
    struct tm next = moment;
    next.tm_mday++;
    const time_t seconds = mktime(&moment);
    *ret_seconds = looks_ahead && !after_day && seconds < now ? mktime(&next) : seconds;
    return NULL;
}

const char *slurm_cluster_named(const char *list) {
    if (!list || !*list)
        return NULL;
    const char *first = scratch_format("%.*s", (int)strcspn(list, ","), list);
    return !*first || strcasecmp(first, "all") == 0 ? SLURM_CLUSTER : first;
}

const char *slurm_parse_job_id(const char *text, int64_t *ret_id, int64_t *ret_index) {
    char *index = scratch_format("%s", text);
    const char *id = strsep(&index, "_");
    *ret_index = SLURM_NO_INDEX;
    return parse_integer(id, 1, INT64_MAX, ret_id) ||
                   (index && parse_integer(index, 0, INT32_MAX, ret_index))
               ? "is no job id such as 7 or 7_3"
               : NULL;
}
