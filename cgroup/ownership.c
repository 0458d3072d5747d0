#include "cgroup/ownership.h"

#include "base/text.h"

bool claim_path_within(const char *path, const char *ancestor) {
    const char *rest = text_after(path, ancestor);
    return rest && (*rest == '\0' || *rest == '/');
}

static enum claim decide_named(const struct claim_facts *facts) {
    if (claim_path_within(facts->named, facts->own))
        return CLAIM_NAMED;
    /* v2 gives no controllers to the children of a cgroup with processes, so whoever hands one
     * over may well start us in a leaf of it. The root holds everyone's leaves, and is no such
     * cgroup. */
    if (*facts->named && claim_path_within(facts->own, facts->named))
        return CLAIM_NAMED;
    return CLAIM_REFUSED_OUTSIDE;
}

enum claim claim_decide(const struct claim_facts *facts) {
    /* Naming our own unit adds nothing, and must not cost us v1's freezer, where no unit is. */
    if (facts->named && !(facts->delegated && text_equal(facts->named, facts->delegated)))
        return decide_named(facts);
    if (facts->delegated && text_equal(facts->own, facts->delegated))
        return CLAIM_DELEGATED;
    if (*facts->own)
        return CLAIM_REFUSED_MANAGED;
    return facts->privileged ? CLAIM_TOP : CLAIM_REFUSED_UNPRIVILEGED;
}
