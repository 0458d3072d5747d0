#include "cgroup/ownership.h"

#include "base/text.h"

bool cgroup_path_is_within(const char *path, const char *ancestor) {
    const char *rest = text_after(path, ancestor);
    return rest && (*rest == '\0' || *rest == '/');
}

static enum ownership decide_named(const struct ownership_facts *facts) {
    if (cgroup_path_is_within(facts->named, facts->own))
        return OWNERSHIP_NAMED;
    /* v2 gives no controllers to the children of a cgroup with processes, so whoever hands one over
     * may start us in a leaf of it. That does not apply to the root, which contains everyone's
     * leaves. */
    if (*facts->named && cgroup_path_is_within(facts->own, facts->named))
        return OWNERSHIP_NAMED;
    return OWNERSHIP_REFUSED_OUTSIDE;
}

enum ownership ownership_decide(const struct ownership_facts *facts) {
    /* Ignore a `cgroup-root` that names our own unit. Otherwise we would lose v1's freezer, where
     * systemd makes no group for units. */
    if (facts->named && !(facts->delegated && text_equal(facts->named, facts->delegated)))
        return decide_named(facts);
    if (facts->delegated && text_equal(facts->own, facts->delegated))
        return OWNERSHIP_DELEGATED;
    if (*facts->own)
        return OWNERSHIP_REFUSED_MANAGED;
    return facts->privileged ? OWNERSHIP_TOP : OWNERSHIP_REFUSED_UNPRIVILEGED;
}
