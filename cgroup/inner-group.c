/* Groups that hold others. They are apart from group.c so that the command, which reads cgroups
 * too, does not load libcgroup each time that it starts. */
#include "cgroup/group.h"
#include "cgroup/v1.h"

#include <errno.h>

int group_make_inner(const struct hierarchy *hierarchy, const char *group) {
    if (!hierarchy_is_v2(hierarchy))
        return v1_make_group(hierarchy->v1_controller, group_full_name(hierarchy, group).text);
    const int r = group_make_leaf(hierarchy, group);
    if (r < 0 && r != -EEXIST)
        return r;
    if (!*hierarchy->subtree_control)
        return 0;
    return group_write(hierarchy, group, "cgroup.subtree_control", hierarchy->subtree_control);
}

int group_configure(const struct hierarchy *hierarchy, const char *group, const char *file,
                    const char *text) {
    if (hierarchy_is_v2(hierarchy))
        return group_write(hierarchy, group, file, text);
    return v1_set_value(hierarchy->v1_controller, group_full_name(hierarchy, group).text, file,
                        text);
}
