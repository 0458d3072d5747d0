/* systemd keeps a runtime property in a drop-in, the same file that `systemctl set-property
 * --runtime` writes, and has no call that removes just one. So we remove it ourselves, and tell
 * ours from an admin's by the inode and time in our record. */
#include "systemd/unit-property.h"

#include "base/array.h"
#include "base/file.h"
#include "base/text.h"
#include "base/units.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#define RECORDS "/run/capsched/properties"
#define CALL_TIMEOUT (10 * USEC_PER_SEC)

enum {
    UNIT_FILE_MAX_BYTES = 1024 * 1024,
    RECORD_SIZE = 96,
};

DEFINE_AUTO(sd_bus *, sd_bus_close_unref);
DEFINE_AUTO(DIR *, closedir);

struct path {
    char text[PATH_MAX];
};

struct record {
    uint64_t original;
    uint64_t value;
    uint64_t stamp; /* of the drop-in; 0 while systemd is writing it */
};

struct property {
    const char *unit;
    const char *name;
    struct path record_path;
    struct record record;
    bool has_record;
    struct path drop_in; /* empty if there is none */
    uint64_t stamp;
};

static void find_drop_in(struct property *property) {
    static const char *const directories[] = {"transient", "system.control"};
    for (size_t i = 0; i < ARRAY_SIZE(directories); i++) {
        struct stat status;
        (void)snprintf(property->drop_in.text, PATH_MAX, "/run/systemd/%s/%s.d/50-%s.conf",
                       directories[i], property->unit, property->name);
        if (stat(property->drop_in.text, &status) < 0)
            continue;
        property->stamp = ((uint64_t)status.st_ino << 32 | (uint64_t)status.st_mtim.tv_nsec) + 1;
        return;
    }
    *property->drop_in.text = '\0';
    property->stamp = UINT64_MAX;
}

static void load(struct property *property, const char *unit, const char *name) {
    *property = (struct property){.unit = unit, .name = name};
    (void)snprintf(property->record_path.text, PATH_MAX, RECORDS "/%s:%s", name, unit);
    char text[RECORD_SIZE];
    property->has_record =
        file_read_into(AT_FDCWD, property->record_path.text, text, sizeof text) > 0;
    if (property->has_record) {
        char *next = text;
        property->record.original = strtoull(next, &next, 10);
        property->record.value = strtoull(next, &next, 10);
        property->record.stamp = strtoull(next, &next, 10);
    }
    find_drop_in(property);
}

/* One write of a fixed length, so that a crash leaves the old record or the new. */
static int save(const struct property *property) {
    char text[RECORD_SIZE];
    const struct record *record = &property->record;
    const int length = snprintf(text, sizeof text, "%20" PRIu64 " %20" PRIu64 " %20" PRIu64 "\n",
                                record->original, record->value, record->stamp);
    const int r = directory_make(RECORDS, 0700);
    if (r < 0)
        return r;
    AUTO_CLOSE int fd = open(property->record_path.text, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 ? -errno : file_write_all(fd, text, (size_t)length);
}

static bool is_ours(const struct property *property) {
    return property->has_record && *property->drop_in.text &&
           (property->record.stamp == 0 || property->record.stamp == property->stamp);
}

static int forget(struct property *property) {
    if (is_ours(property)) {
        if (unlink(property->drop_in.text) < 0 && errno != ENOENT)
            return -errno;
        *strrchr(property->drop_in.text, '/') = '\0';
        (void)rmdir(property->drop_in.text);
    }
    return unlink(property->record_path.text) < 0 && errno != ENOENT ? -errno : 0;
}

/* Given a setting of cgroup v2, systemd ignores the same controller's older ones. */
static bool line_conflicts(const char *line, const char *name) {
    static const struct {
        const char *ours;
        const char *older;
    } replaced[] = {{"CPU", "CPUShares"}, {"IO", "BlockIO"}, {"Memory", "MemoryLimit"}};
    line += strspn(line, " \t");
    for (size_t i = 0; i < ARRAY_SIZE(replaced); i++)
        if (text_after(name, replaced[i].ours) && text_after(line, replaced[i].older))
            return true;
    const char *rest = text_after(line, name);
    return rest && rest[strspn(rest, " \t")] == '=';
}

static int file_conflicts(const char *path, const char *name) {
    AUTO_FREE char *text = NULL;
    const int r = file_read(AT_FDCWD, path, UNIT_FILE_MAX_BYTES, &text, NULL);
    if (r < 0)
        return r == -ENOENT ? 0 : r;
    for (char *rest = text; rest;)
        if (line_conflicts(strsep(&rest, "\n"), name))
            return 1;
    return 0;
}

/* The unit files that capsched ships hold defaults, not an admin's choice. */
static bool is_shipped(const char *unit, const char *fragment) {
    return text_after(unit, "capsched") && strstr(fragment, "/lib/systemd/");
}

static int is_set_by_admin(sd_bus *bus, const char *object, const struct property *property) {
    if (*property->drop_in.text && !is_ours(property))
        return 1;
    AUTO_FREE char *fragment = NULL;
    AUTO(strings_free) char **drop_ins = NULL;
    int r = sd_bus_get_property_string(bus, SYSTEMD_SERVICE, object, SYSTEMD_SERVICE ".Unit",
                                       "FragmentPath", NULL, &fragment);
    if (r >= 0)
        r = sd_bus_get_property_strv(bus, SYSTEMD_SERVICE, object, SYSTEMD_SERVICE ".Unit",
                                     "DropInPaths", NULL, &drop_ins);
    if (r < 0)
        return r;
    r = is_shipped(property->unit, fragment) ? 0 : file_conflicts(fragment, property->name);
    for (char **path = drop_ins; r == 0 && path && *path; path++)
        if (!text_equal(*path, property->drop_in.text))
            r = file_conflicts(*path, property->name);
    return r;
}

static int get_value(sd_bus *bus, const char *object, const struct property *property,
                     uint64_t *ret_value) {
    const char *type = strrchr(property->unit, '.');
    if (!type || !type[1])
        return -EINVAL;
    char interface[NAME_MAX];
    (void)snprintf(interface, sizeof interface, SYSTEMD_SERVICE ".%c%s",
                   toupper((unsigned char)type[1]), type + 2);
    return sd_bus_get_property_trivial(bus, SYSTEMD_SERVICE, object, interface, property->name,
                                       NULL, 't', ret_value);
}

/* The record comes first, so that a crash at any point leaves a drop-in that is known as ours. */
static int set_value(sd_bus *bus, struct property *property, uint64_t value) {
    property->record.value = value;
    property->record.stamp = 0;
    property->has_record = true;
    int r = save(property);
    if (r >= 0)
        r = sd_bus_call_method(bus, SYSTEMD_SERVICE, SYSTEMD_PATH, SYSTEMD_MANAGER,
                               "SetUnitProperties", NULL, NULL, "sba(sv)", property->unit, true, 1,
                               property->name, "t", value);
    if (unit_property_is_bus_error(r))
        return r; /* systemd may yet write it */
    find_drop_in(property);
    property->record.stamp = property->stamp;
    const int saved = save(property);
    return r < 0 ? r : saved;
}

static int disown(const struct property *property) {
    return unlink(property->record_path.text) < 0 && errno != ENOENT ? -errno
                                                                     : UNIT_PROPERTY_IS_ADMINS;
}

/* systemd cannot check and write in one step, and may be slow to answer. So we look for an admin's
 * write again at the last moment before ours, and for one that came right after it. */
static int replace_value(sd_bus *bus, const char *object, struct property *property,
                         uint64_t value) {
    const uint64_t checked_stamp = property->stamp;
    find_drop_in(property);
    if (*property->drop_in.text && property->stamp != checked_stamp)
        return disown(property);
    uint64_t current = 0;
    int r = set_value(bus, property, value);
    if (r >= 0)
        r = get_value(bus, object, property, &current);
    if (r < 0)
        return r;
    return current == value ? 0 : disown(property);
}

/* Our drop-in hides a value that the admin has since put in the unit file or in a drop-in that
 * sorts earlier. Only systemd can say what those amount to, so in that one case it reads them
 * again. */
static int yield_to_admin(sd_bus *bus, const char *object, struct property *property) {
    const bool was_ours = is_ours(property);
    uint64_t value = 0;
    int r = was_ours ? get_value(bus, object, property, &value) : 0;
    if (r >= 0)
        r = forget(property);
    if (r < 0)
        return r;
    return was_ours && value == property->record.value ? UNIT_PROPERTY_NEEDS_RELOAD
                                                       : UNIT_PROPERTY_IS_ADMINS;
}

/* Returns 0 if the property is ours to change. */
static int check(sd_bus *bus, struct property *property, char **ret_object) {
    int r = sd_bus_path_encode(SYSTEMD_PATH "/unit", property->unit, ret_object);
    if (r >= 0)
        r = is_set_by_admin(bus, *ret_object, property);
    return r > 0 ? yield_to_admin(bus, *ret_object, property) : r;
}

int unit_property_connect(sd_bus **ret_bus) {
    const int r = sd_bus_open_system(ret_bus);
    if (r < 0)
        return r == -ENOENT ? -ENOTCONN : r;
    return sd_bus_set_method_call_timeout(*ret_bus, CALL_TIMEOUT);
}

bool unit_property_is_bus_error(int error) {
    return error == -ETIMEDOUT || error == -ENOTCONN || error == -ECONNRESET ||
           error == -ECONNREFUSED || error == -EHOSTUNREACH;
}

int unit_property_set(sd_bus *bus, const char *unit, const char *name, uint64_t value) {
    struct property property;
    load(&property, unit, name);
    AUTO_FREE char *object = NULL;
    int r = check(bus, &property, &object);
    if (r != 0)
        return r;
    uint64_t current = 0;
    r = get_value(bus, object, &property, &current);
    if (r < 0)
        return r;
    if (!is_ours(&property))
        property.record.original = current;
    else if (current == value && property.record.value == value && property.record.stamp != 0)
        return 0;
    return replace_value(bus, object, &property, value);
}

bool unit_property_is_ours(const char *unit, const char *name) {
    struct property property;
    load(&property, unit, name);
    struct path lasting; /* as `systemctl set-property` writes it */
    (void)snprintf(lasting.text, PATH_MAX, "/etc/systemd/system.control/%s.d/50-%s.conf", unit,
                   name);
    return is_ours(&property) && access(lasting.text, F_OK) < 0;
}

int unit_property_undo(sd_bus *bus, const char *unit, const char *name) {
    struct property property;
    load(&property, unit, name);
    if (!is_ours(&property))
        return forget(&property);
    AUTO_FREE char *object = NULL;
    int r = check(bus, &property, &object);
    if (r == 0)
        r = replace_value(bus, object, &property, property.record.original);
    /* A unit that is gone or masked refuses, and has only the drop-in left. */
    if (r == 0 || r == -ENOENT || r == -ERFKILL || r == -ESHUTDOWN)
        r = forget(&property);
    return r;
}

int unit_property_reload(sd_bus *bus) {
    const int r = sd_bus_call_method(bus, SYSTEMD_SERVICE, SYSTEMD_PATH, SYSTEMD_MANAGER, "Reload",
                                     NULL, NULL, "");
    return MIN(r, 0);
}

int unit_property_undo_all(void) {
    AUTO(closedir) DIR *records = opendir(RECORDS);
    if (!records)
        return errno == ENOENT ? 0 : -errno;
    AUTO(sd_bus_close_unref) sd_bus *bus = NULL;
    int error = 0;
    bool needs_reload = false;
    for (struct dirent *entry; (entry = readdir(records));) {
        char *unit = entry->d_name;
        const char *name = strsep(&unit, ":");
        if (!unit)
            continue;
        int r = bus ? 0 : unit_property_connect(&bus);
        if (r >= 0)
            r = unit_property_undo(bus, unit, name);
        if (!bus || unit_property_is_bus_error(r))
            return r;
        needs_reload |= r == UNIT_PROPERTY_NEEDS_RELOAD;
        error = error ?: MIN(r, 0);
    }
    (void)rmdir(RECORDS);
    const int r = needs_reload ? unit_property_reload(bus) : 0;
    return error ?: r;
}
