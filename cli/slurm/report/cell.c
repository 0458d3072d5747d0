#include "cli/slurm/report/cell.h"

#include "base/text.h"

#include <time.h>

enum {
    MINUTE = 60,
    HOUR = 60 * MINUTE,
    DAY = 24 * HOUR,
};

static const char size_units[] = "KMGTP";
static char fixed_size_unit;
static bool converts_sizes = true;

struct cell cell_number(int64_t number) {
    /* Not printf(), which would be the largest part of a long listing. */
    const size_t size = sizeof("-9223372036854775808");
    char *text = scratch_keep(calloc(1, size)) + size - 1;
    int64_t rest = number;
    do
        *--text = (char)('0' + llabs(rest % 10));
    while ((rest /= 10) != 0);
    if (number < 0)
        *--text = '-';
    return (struct cell){.text = text, .rank = (double)number};
}

static const char *relative_format(const struct tm *moment) {
    const time_t now = time(NULL);
    struct tm today;
    (void)localtime_r(&now, &today);
    const int days = moment->tm_yday - today.tm_yday;
    if (moment->tm_year != today.tm_year)
        return "%-d %b %Y";
    if (days < -1 || days > 6)
        return "%-d %b %H:%M";
    static const char *const nearby[] = {"Ystday %H:%M", "%H:%M:%S", "Tomorr %H:%M"};
    return days <= 1 ? nearby[days + 1] : "%a %H:%M";
}

struct cell cell_moment(double seconds) {
    const time_t whole = (time_t)seconds;
    struct tm moment;
    if (whole == 0 || !localtime_r(&whole, &moment))
        return (struct cell){.rank = __builtin_inf()};
    const char *format = getenv("SLURM_TIME_FORMAT");
    if (format && text_equal(format, "relative"))
        format = relative_format(&moment);
    else if (!format || !strchr(format, '%'))
        format = "%Y-%m-%dT%H:%M:%S";
    char text[128];
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
    const size_t length = strftime(text, sizeof(text), format, &moment);
#pragma GCC diagnostic pop
    return (struct cell){.text = scratch_format("%.*s", (int)length, text), .rank = seconds};
}

struct cell cell_clock(int64_t seconds) {
    const int rest = (int)(seconds % DAY);
    const char *days = seconds >= DAY ? scratch_format("%" PRId64 "-", seconds / DAY) : "";
    return (struct cell){.text = scratch_format("%s%02d:%02d:%02d", days, rest / HOUR,
                                                rest % HOUR / MINUTE, rest % MINUTE),
                         .rank = (double)seconds};
}

struct cell cell_duration(int64_t seconds) {
    struct cell cell = cell_clock(seconds);
    if (seconds < HOUR)
        cell.text += strlen("00:");
    cell.text += cell.text[0] == '0';
    return cell;
}

struct cell cell_cpu_time(double seconds) {
    struct cell cell = cell_clock((int64_t)seconds);
    const int milliseconds = (int)((int64_t)(seconds * 1000) % 1000);
    if (seconds < HOUR && seconds > 0)
        cell.text = scratch_format("%s.%03d", cell.text + strlen("00:"), milliseconds);
    return cell;
}

void cell_set_size_unit(char unit, bool converts) {
    fixed_size_unit = unit;
    converts_sizes = converts;
}

struct cell cell_size(double bytes, char least_unit) {
    const char *unit = strchr(size_units, fixed_size_unit ? fixed_size_unit : least_unit);
    double amount = bytes / (double)(INT64_C(1) << 10 * (unit - size_units + 1));
    if (!fixed_size_unit) {
        amount = (double)(int64_t)amount;
        for (; converts_sizes && unit[1] && amount >= 1024 && (int64_t)(2 * amount) % 1024 == 0;
             unit++)
            amount /= 1024;
    }
    const int n_decimals = amount > (double)(int64_t)amount ? 2 : 0;
    return (struct cell){.text =
                             bytes > 0 ? scratch_format("%.*f%c", n_decimals, amount, *unit) : "0",
                         .rank = bytes};
}

const char *text_joined(const char *list, const char *separator, const char *item) {
    return list ? scratch_format("%s%s%s", list, separator, item) : item;
}

json_t *comma_list(const char *text) {
    json_t *list = json_array();
    for (char *rest = scratch_format("%s", text), *item; (item = strsep(&rest, ","));)
        if (*item)
            (void)json_array_append_new(list, json_from_bytes(item));
    return list;
}

bool list_has(const json_t *list, const char *text) {
    AUTO_JSON json_t *wanted = json_from_bytes(text);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (json_equal(json_array_get(list, i), wanted))
            return true;
    return false;
}
