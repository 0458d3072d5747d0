/* YARN's settings about people: ACLs, queue mappings and users' weights. */
#include "base/array.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/hadoop/yarn.h"

/* We have no root queue, so each queue at the top takes on the root's grants. */
static void carry_submit_acl(struct translation *translation, struct hadoop_queue *queue,
                             char *const *from_root) {
    struct property *acl = hadoop_queue_take(translation, queue, "acl_submit_applications");
    const bool is_at_top = queue->parent == &translation->root;
    AUTO(strings_free) char **own = NULL;
    if (acl)
        acl_read(acl, &own);
    const bool grants_all = strings_contain(own, "everyone");
    queue->is_open_to_all = queue->parent->is_open_to_all || grants_all;

    AUTO(strings_free) char **people = NULL;
    if (queue->parent->is_open_to_all) {
        if (!acl || grants_all)
            return;
        list_add(&people, "everyone");
        property_change(acl, "it restricted nobody, since a queue above it is open to all, as the "
                             "root is by default; remove 'everyone' from submit-acl to enforce it");
    } else if (!own && !is_at_top) {
        return;
    }
    for (; is_at_top && !grants_all && from_root && *from_root; from_root++)
        list_add(&people, *from_root);
    for (char **person = own; person && *person; person++)
        list_add(&people, *person);
    block_set_people(&queue->block, "submit-acl", people);
}

void yarn_carry_acls(struct translation *translation) {
    struct properties *properties = translation->properties;
    struct hadoop_queue *root = &translation->root;
    bool are_enabled;
    if (property_boolean(properties, property_take(properties, "yarn.acl.enable"), &are_enabled) &&
        !are_enabled)
        return;

    AUTO(strings_free) char **submitters = NULL;
    AUTO(strings_free) char **admins = NULL;
    struct property *submit = hadoop_queue_take(translation, root, "acl_submit_applications");
    struct property *administer = hadoop_queue_take(translation, root, "acl_administer_queue");
    if (submit)
        acl_read(submit, &submitters);
    if (administer && admin_acl_is_kept(administer))
        acl_read(administer, &admins);
    if (!administer)
        list_add(&translation->remarks, "only a job's owner, root and those in admin-acl may "
                                        "change it, where YARN's default is anyone");
    root->is_open_to_all = !submit || strings_contain(submitters, "everyone");

    for (struct hadoop_queue *queue = root->next; queue; queue = queue->next) {
        carry_submit_acl(translation, queue, submitters);
        carry_admin_acl(hadoop_queue_take(translation, queue, "acl_administer_queue"),
                        &queue->block, queue->parent == root ? admins : NULL);
    }
}

/* By its path, with or without "root.", or by its own name if no other leaf has it. */
static struct hadoop_queue *find_leaf(const struct translation *translation, const char *name) {
    const char *prefix =
        scratch_format(YARN_PREFIX "%s%s.", text_after(name, "root.") ? "" : "root.", name);
    struct hadoop_queue *found = NULL;
    size_t n_found = 0;
    for (struct hadoop_queue *queue = translation->root.next; queue; queue = queue->next) {
        if (queue->first_child)
            continue;
        if (text_equal(queue->prefix, prefix))
            return queue;
        if (text_equal(queue->hadoop_name, name) && n_found++ == 0)
            found = queue;
    }
    return n_found == 1 ? found : NULL;
}

struct mappings {
    struct property *source;
    char **mapped;
    bool has_group;
};

/* Returns why the mapping is left out, or NULL. */
static const char *carry_mapping(struct translation *translation, struct mappings *mappings,
                                 char *rest) {
    const char *kind = trimmed(strsep(&rest, ":"));
    const char *name = rest ? trimmed(strsep(&rest, ":")) : NULL;
    const bool is_group = text_equal(kind, "g");
    if (!name || !rest || (!is_group && !text_equal(kind, "u")))
        return "it is not u:USER:QUEUE or g:GROUP:QUEUE";
    if (strchr(rest, '%'))
        return "queues are not chosen by a user's or group's name; list each in default-for";
    struct hadoop_queue *queue = find_leaf(translation, trimmed(rest));
    if (!queue)
        return "it does not name one leaf queue";

    const char *person = !is_group && text_equal(name, "%user")
                             ? "everyone"
                             : person_text(mappings->source, name, is_group);
    if (!person)
        return NULL;
    if (strings_contain(mappings->mapped, person) || strings_contain(mappings->mapped, "everyone"))
        return "an earlier mapping always matches first";
    if (mappings->has_group && !text_equal(person, "everyone"))
        property_change(mappings->source,
                        "for someone whom several mappings match, their own name wins, then the "
                        "first queue that lists a group of theirs");
    mappings->has_group |= is_group;
    list_add(&mappings->mapped, person);
    list_add(&queue->default_for, person);
    return NULL;
}

void yarn_carry_mappings(struct translation *translation) {
    struct mappings mappings = {
        .source = property_take(translation->properties, YARN_PREFIX "queue-mappings")};
    char *list = mappings.source ? trimmed(mappings.source->value) : NULL;
    for (const char *mapping; (mapping = next_item(&list));) {
        const char *why = carry_mapping(translation, &mappings, scratch_format("%s", mapping));
        if (why)
            property_change(mappings.source, "%s is left out: %s", mapping, why);
    }
    strings_free(mappings.mapped);
    for (struct hadoop_queue *queue = translation->root.next; queue; queue = queue->next)
        if (queue->default_for)
            block_set_people(&queue->block, "default-for", queue->default_for);
}

static const struct hadoop_queue *find_by_prefix(const struct translation *translation,
                                                 const char *name, size_t length) {
    for (const struct hadoop_queue *queue = &translation->root; queue; queue = queue->next)
        if (strlen(queue->prefix) == length && strncmp(queue->prefix, name, length) == 0)
            return queue;
    return NULL;
}

/* For QUEUE.user-settings.USER.weight, the header of the user's section; else NULL. */
static const char *user_header(const struct translation *translation, struct property *property) {
    static const char infix[] = "user-settings.";
    const char *settings = strstr(property->name, infix);
    const char *suffix = strrchr(property->name, '.');
    if (!settings || suffix <= settings + strlen(infix) || !text_equal(suffix, ".weight"))
        return NULL;
    const struct hadoop_queue *queue =
        find_by_prefix(translation, property->name, (size_t)(settings - property->name));
    const char *name = settings + strlen(infix);
    const char *user =
        queue ? person_text(property, scratch_keep(strndup(name, (size_t)(suffix - name))), false)
              : NULL;
    if (!user)
        return NULL;
    return queue->parent ? scratch_format("user %s in %s", user, queue->path)
                         : scratch_format("user %s", user);
}

void yarn_carry_user_weights(struct translation *translation) {
    struct block **link = &translation->users;
    for (struct property *property = translation->properties->first; property;
         property = property->next) {
        const char *header = user_header(translation, property);
        double weight;
        if (!header || property_take(translation->properties, "%s", property->name) != property ||
            !property_number(translation->properties, property, 1e6, &weight))
            continue;
        if (weight < 0.001)
            property_change(
                property,
                "the least weight is 0.001; use user-max or submit-acl to keep a user out");
        *link = must(calloc(1, sizeof(**link)));
        (*link)->header = header;
        block_set(*link, "weight", number_text(MAX(weight, 0.001), ""));
        link = &(*link)->next;
    }
}
