#include "agent/api/maintenance.h"

#include "agent/api/request.h"
#include "agent/controller/host.h"
#include "base/clock.h"

#include <inttypes.h>
#include <stdio.h>

struct explanation {
    char text[sizeof(struct drain_phrase) + 512];
};

static usec_t time_left(const struct host *host) {
    return MAX(host->drain.closes_at - now_monotonic(), 0);
}

static usec_t expected_time(const struct job_spec *spec) {
    return sched_expected_time(spec->time_limit, !(spec->given & GIVEN_TIME));
}

static struct explanation explain(const struct host *host, const struct job_spec *spec) {
    const bool is_guess = expected_time(spec) != spec->time_limit;
    struct explanation out;
    (void)snprintf(out.text, sizeof(out.text),
                   "Node %s will be drained for %s, which leaves tasks %s. %s %s, so it waits "
                   "until that is over.",
                   host->name, drain_describe_window(&host->drain).text,
                   format_duration(time_left(host) / USEC_PER_SEC * USEC_PER_SEC).text,
                   is_guess ? "The job has no --time and is taken to need"
                            : "The job has a time limit of",
                   format_duration(expected_time(spec)).text);
    return out;
}

void why_say_maintenance(struct answer *answer, const struct sched_why *why,
                         const struct job *job) {
    const struct job_spec spec = job_get_spec(job);
    answer_say(answer, "%s", explain(host_find(answer->controller, why->node), &spec).text);
    answer_say(answer, "If less will do, `capsched update %" PRId64 " --time` lets it start first.",
               job->id);
}

void why_mention_maintenance(struct answer *answer, const struct sched_why *why) {
    const struct host *host = why->node ? host_find(answer->controller, why->node) : NULL;
    if (host && why->reason != WAIT_MAINTENANCE && host->state == NODE_ACTIVE &&
        drain_has_window(&host->drain))
        answer_say(answer,
                   "Node %s will be drained for %s, and starts only what would end before that.",
                   host->name, drain_describe_window(&host->drain).text);
}

/* Of the nodes that could run it, the one that stays open longest, if each of them has a window. */
static const struct host *find_last_to_close(const struct controller *controller,
                                             const struct job_spec *spec) {
    const struct host *last = NULL;
    LIST_FOREACH (const struct host, host, controller_hosts(controller), link) {
        if (host->state != NODE_ACTIVE || (spec->node && spec->node != host->scheduled) ||
            !sched_node_could_hold(host->scheduled, &spec->request))
            continue;
        if (!drain_has_window(&host->drain))
            return NULL;
        if (!last || host->drain.closes_at > last->drain.closes_at)
            last = host;
    }
    return last;
}

/* One of the drained nodes that could run it, if no active node could. */
static const struct host *find_drained(const struct controller *controller,
                                       const struct job_spec *spec) {
    const struct host *drained = NULL;
    LIST_FOREACH (const struct host, host, controller_hosts(controller), link) {
        if (!sched_node_could_hold(host->scheduled, &spec->request))
            continue;
        if (host->state == NODE_ACTIVE)
            return NULL;
        if (!drained && host->drain.is_on)
            drained = host;
    }
    return drained;
}

void notes_add_for_maintenance(json_t *notes, const struct controller *controller,
                               const struct job_spec *spec) {
    const struct host *host = find_last_to_close(controller, spec);
    const struct host *drained = host || spec->node ? NULL : find_drained(controller, spec);
    if (drained && (drain_has_window(&drained->drain) || drained->drain.reason[0]))
        notes_add(notes, "The job will wait: node %s starts no task, because %s.", drained->name,
                  drain_describe(&drained->drain).text);
    else if (host && expected_time(spec) > time_left(host))
        notes_add(notes, "%s With a --time that fits, it can start first.",
                  explain(host, spec).text);
    else if (host && spec->time_limit > time_left(host) && !spec->is_attached &&
             (spec->settings.no_requeue > 0 ||
              WORD_FIND(on_reclaim_names, spec->settings.on_reclaim) == ON_RECLAIM_CANCEL))
        notes_add(notes,
                  "Node %s will be drained for %s. The job is never requeued, so what still runs "
                  "of it then is cancelled.",
                  host->name, drain_describe_window(&host->drain).text);
}
