#include "cli/options/moment.h"

#include "base/clock.h"
#include "base/text.h"
#include "cli/format/lookalike.h"
#include "cli/format/output.h"

#include <ctype.h>

#define DIGITS "0123456789"

enum {
    /* With fewer, a bare number is more likely a duration without its unit, or 20300131. */
    EPOCH_DIGITS_MIN = 9,
    EPOCH_DIGITS_MAX = 10,
};

/* A weekday may come first, and a fraction of a second and a zone between the two parts. No form
 * has the day and the month as numbers before the year, since countries differ on their order. */
static const struct layout {
    const char *before_zone;
    const char *after_zone;
} layouts[] = {
    {"%F %T", ""},         {"%FT%T", ""},       {"%F %R", ""},
    {"%FT%R", ""},         {"%FT%H", ""},       {"%F", ""},
    {"%Y/%m/%d %T", ""},   {"%Y/%m/%d %R", ""}, {"%Y/%m/%d", ""},
    {"%Y%m%dT%H%M%S", ""}, {"%d %b %Y %r", ""}, {"%d %b %Y %T", ""},
    {"%d %b %Y %R", ""},   {"%d %b %Y", ""},    {"%b %d %r", " %Y"},
    {"%b %d %T", " %Y"},   {"%b %d %T %Y", ""}, {"%d %b %T", " %Y"},
    {"%b %d, %Y", ""},     {"%b %d %Y", ""},
};

struct date {
    struct tm fields;
    double fraction;
    bool has_offset; /* in fields.tm_gmtoff */
};

static const char *take_fraction(const char *text, struct date *date) {
    if ((*text != '.' && *text != ',') || !isdigit((unsigned char)text[1]))
        return text;
    double unit = 1;
    for (text++; isdigit((unsigned char)*text); text++) {
        unit /= 10;
        date->fraction += (*text - '0') * unit;
    }
    return text;
}

/* Takes an offset, or the name of UTC or of this machine's zone. Other zones' names are
 * ambiguous. */
static const char *take_zone(const char *text, struct date *date) {
    const char *zone = text + strspn(text, " ");
    const char *rest;
    if ((rest = text_after(zone, "UTC")) || (rest = text_after(zone, "GMT")) ||
        (rest = strptime(zone, "%z", &date->fields))) {
        date->has_offset = true;
        return rest;
    }
    tzset();
    for (int is_summer = 0; is_summer <= 1; is_summer++)
        if ((rest = text_after(zone, tzname[is_summer])) && !isalpha((unsigned char)*rest)) {
            date->fields.tm_isdst = is_summer;
            return rest;
        }
    return text;
}

static bool parse_layout(const char *text, const struct layout *layout, double *ret) {
    struct date date = {.fields.tm_isdst = -1};
    const char *rest = strptime(text, layout->before_zone, &date.fields);
    if (!rest)
        return false;
    if (strpbrk(strrchr(layout->before_zone, '%'), "TS"))
        rest = take_fraction(rest, &date);
    rest = strptime(take_zone(rest, &date), layout->after_zone, &date.fields);
    struct tm normal = date.fields;
    const time_t as_if_utc = timegm(&normal);
    /* The 31st of a short month would become a day of the next, and 30 for 2030 is before 1970. */
    if (!rest || *rest || as_if_utc < 0 || normal.tm_mday != date.fields.tm_mday)
        return false;
    *ret = (double)(date.has_offset ? as_if_utc - date.fields.tm_gmtoff : mktime(&date.fields)) +
           date.fraction;
    return true;
}

static bool parse_date(const char *text, double *ret) {
    struct tm weekday = {0};
    const char *after_weekday = strptime(text, "%a", &weekday);
    if (after_weekday)
        text = after_weekday + strspn(after_weekday, ", ");
    for (size_t i = 0; i < ARRAY_SIZE(layouts); i++)
        if (parse_layout(text, &layouts[i], ret))
            return true;
    return false;
}

static bool parse_named_day(const char *text, double *ret) {
    const bool is_yesterday = text_equal(text, "YESTERDAY");
    const time_t now = time(NULL);
    struct tm today;
    if (!(is_yesterday || text_equal(text, "TODAY")) || !localtime_r(&now, &today))
        return false;
    *ret = (double)mktime(&(struct tm){.tm_year = today.tm_year,
                                       .tm_mon = today.tm_mon,
                                       .tm_mday = today.tm_mday - is_yesterday,
                                       .tm_isdst = -1});
    return true;
}

static bool parse_epoch(const char *text, double *ret) {
    const bool is_marked = *text == '@';
    text += is_marked;
    const size_t n_digits = strspn(text, DIGITS);
    struct date date = {0};
    if (n_digits < (is_marked ? 1 : EPOCH_DIGITS_MIN) || n_digits > EPOCH_DIGITS_MAX ||
        *take_fraction(text + n_digits, &date))
        return false;
    *ret = (double)strtoll(text, NULL, 10) + date.fraction;
    return true;
}

static bool parse_age(const char *text, double *ret) {
    const char *rest;
    if ((rest = text_after(text, "NOW-")) || (rest = text_after(text, "-")))
        text = rest;
    else if ((rest = strstr(text, " AGO")) && text_equal(rest, " AGO"))
        text = scratch_format("%.*s", (int)(rest - text), text);
    /* As durations, 10:00:00 and 2030-01 would be far from the time or the month that was meant. */
    else if (strpbrk(text, ":-"))
        return false;
    usec_t age;
    if (parse_duration_with_unit(text, &age))
        return false;
    const usec_t moment = now_realtime() - age;
    *ret = (double)MAX(moment, 0) / USEC_PER_SEC;
    return true;
}

static bool parse_delay(const char *text, double *ret) {
    const char *rest = text_after(text, "NOW+");
    usec_t delay;
    if (text_equal(text, "NOW"))
        rest = "0";
    if ((!rest && !(rest = text_after(text, "+"))) || parse_duration_with_unit(rest, &delay))
        return false;
    *ret = (double)usec_add(now_realtime(), delay) / USEC_PER_SEC;
    return true;
}

static bool parse_next_time_of_day(const char *text, double *ret) {
    const time_t now = time(NULL);
    struct tm moment;
    (void)localtime_r(&now, &moment);
    moment.tm_sec = 0;
    moment.tm_isdst = -1;
    const char *rest = strptime(text, "%H:%M", &moment);
    if (rest && *rest)
        rest = strptime(rest, ":%S", &moment);
    struct tm tomorrow = moment;
    tomorrow.tm_mday++;
    const time_t today = mktime(&moment);
    *ret = (double)(today < now ? mktime(&tomorrow) : today);
    return rest && !*rest;
}

/* Trimmed, and in capitals. */
static const char *tidy(const char *text) {
    char *plain = lookalikes_replace(text);
    plain += strspn(plain, " \t");
    size_t length = strlen(plain);
    while (length > 0 && isspace((unsigned char)plain[length - 1]))
        plain[--length] = '\0';
    for (size_t i = 0; i < length; i++)
        plain[i] = (char)toupper((unsigned char)plain[i]);
    return plain;
}

bool moment_parse_ahead(const char *text, double *ret_seconds) {
    const char *plain = tidy(text);
    return parse_next_time_of_day(plain, ret_seconds) || parse_date(plain, ret_seconds) ||
           parse_epoch(plain, ret_seconds) || parse_delay(plain, ret_seconds);
}

bool moment_parse(const char *text, double *ret_seconds) {
    const char *plain = tidy(text);
    return parse_named_day(plain, ret_seconds) || parse_date(plain, ret_seconds) ||
           parse_epoch(plain, ret_seconds) || parse_age(plain, ret_seconds);
}

static double start_of_month(int year, int month) {
    return (double)mktime(
        &(struct tm){.tm_year = year, .tm_mon = month, .tm_mday = 1, .tm_isdst = -1});
}

bool month_parse(const char *text, double *ret_begin_seconds, double *ret_end_seconds) {
    const char *plain = tidy(text);
    const time_t now = time(NULL);
    struct tm month;
    if (!localtime_r(&now, &month))
        return false;
    const bool is_last = text_equal(plain, "LAST");
    const char *rest = is_last || text_equal(plain, "THIS") ? "" : strptime(plain, "%Y-%m", &month);
    if (!rest || *rest)
        return false;
    *ret_begin_seconds = start_of_month(month.tm_year, month.tm_mon - is_last);
    *ret_end_seconds = start_of_month(month.tm_year, month.tm_mon - is_last + 1);
    return *ret_begin_seconds >= 0;
}
