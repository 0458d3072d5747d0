/* Walks systemd's slices on cgroup v2. It never goes into a user's slice, a service or a scope:
 * their owners name the cgroups in there, and could pass them off as another queue's. */
#include "agent/outside/meters.h"
#include "agent/outside/survey.h"
#include "base/text.h"
#include "cgroup/group.h"
#include "cgroup/ownership.h"

#include <dirent.h>
#include <fcntl.h>

/* memory.stat is the dear file. A unit that has not run has allocated nothing, so its figure is
 * kept this long. Only swapping, or another's removal of its tmpfs files, can lower it. */
#define IDLE_MEMORY_VALID_USEC (10 * USEC_PER_SEC)

struct walk {
    const struct survey_options *options;
    const struct survey *last;
    struct survey *survey;
    const char *tasks_cgroup; /* or NULL */
    usec_t tasks_cpu_time;
    char **slices; /* those to list */
};

static bool is_slice(const char *name) {
    return text_equal(strrchr(name, '.') ?: "", ".slice");
}

static uid_t user_of(const char *cgroup) {
    const char *number = text_after(cgroup, "/user.slice/user-");
    if (!number || *number < '0' || *number > '9')
        return UID_NONE;
    char *end;
    const unsigned long uid = strtoul(number, &end, 10);
    return text_equal(end, ".slice") && uid < UID_NONE ? (uid_t)uid : UID_NONE;
}

static int sample_unit(struct walk *walk, int slice_fd, const char *name, const char *cgroup) {
    struct survey *survey = walk->survey;
    struct survey_sample sample = {
        .cgroup = cgroup, .uid = user_of(cgroup), .cpu_time = meter_cpu_time(slice_fd, name)};
    if (sample.cpu_time < 0)
        return 0; /* it has just gone */
    const bool holds_tasks =
        walk->tasks_cgroup && cgroup_path_is_within(walk->tasks_cgroup, cgroup);
    const struct survey_sample *before = survey_find(walk->last, &sample);
    if (before && !holds_tasks && before->cpu_time == sample.cpu_time &&
        survey->taken - before->memory_read_at < IDLE_MEMORY_VALID_USEC) {
        sample.memory_bytes = before->memory_bytes;
        sample.memory_read_at = before->memory_read_at;
    } else {
        sample.memory_bytes = meter_memory(slice_fd, name);
        sample.memory_read_at = survey->taken;
    }
    if (holds_tasks) {
        const int64_t of_tasks = meter_memory(AT_FDCWD, walk->options->tasks.cpu_cgroup);
        sample.memory_bytes -= MAX(of_tasks, 0);
        sample.cpu_time -= walk->tasks_cpu_time;
    }
    sample.memory_bytes = MAX(sample.memory_bytes, 0);
    survey->has_logins |= sample.uid != UID_NONE;
    if (is_slice(name) && sample.uid == UID_NONE && strings_append(&walk->slices, cgroup) < 0)
        return -ENOMEM;
    return survey_add(survey, sample);
}

static int list_slice(struct walk *walk, const char *slice) {
    const struct group_path directory = group_path_format(CGROUP_MOUNT "%s", slice);
    /* Watch first, so that no unit can come between the listing and the watch. */
    const bool is_watched = survey_watch(walk->options, directory.text);
    DIR *entries = opendir(directory.text);
    if (!entries)
        return errno == ENOENT || errno == EACCES ? 0 : -errno;
    walk->survey->wakes &= is_watched;
    int r = 0;
    for (const struct dirent *entry; r == 0 && (entry = readdir(entries));) {
        if (entry->d_type != DT_DIR || entry->d_name[0] == '.')
            continue;
        const struct group_path cgroup = group_path_format("%s/%s", slice, entry->d_name);
        if (!walk->tasks_cgroup || !text_equal(cgroup.text, walk->tasks_cgroup))
            r = sample_unit(walk, dirfd(entries), entry->d_name, cgroup.text);
    }
    (void)closedir(entries);
    return r;
}

int survey_units(const struct survey_options *options, const struct survey *last,
                 struct survey *survey, usec_t *ret_tasks_cpu_time) {
    const char *tasks_cgroup = text_after(options->tasks.cpu_cgroup, CGROUP_MOUNT);
    const usec_t of_tasks = tasks_cgroup ? meter_cpu_time(AT_FDCWD, options->tasks.cpu_cgroup) : 0;
    struct walk walk = {options, last, survey, tasks_cgroup, MAX(of_tasks, 0), NULL};
    survey->wakes = true;
    int r = strings_append(&walk.slices, "");
    for (size_t i = 0; r == 0 && walk.slices[i]; i++)
        r = list_slice(&walk, walk.slices[i]);
    strings_free(walk.slices);
    survey->n_items_read = survey->n_samples;
    *ret_tasks_cpu_time = walk.tasks_cpu_time;
    return r;
}
