/* Hadoop's ACLs are "user,user group,group": the first space divides the two lists. */
#include "base/array.h"
#include "base/text.h"
#include "cli/format/output.h"
#include "cli/hadoop/translation.h"

#include <ctype.h>
#include <strings.h>

static bool is_writable(const char *name, bool is_group) {
    for (const char *next = name; *next; next++)
        if (isascii(*next) && !isalnum((unsigned char)*next) && !strchr("._-$@\\ ", *next))
            return false;
    const bool is_our_word = strcasecmp(name, "everyone") == 0 || strcasecmp(name, "none") == 0;
    return *name && !strchr("@-", *name) && (is_group || (!is_our_word && !strchr(name, ' ')));
}

const char *person_text(struct property *source, const char *name, bool is_group) {
    if (!is_writable(name, is_group)) {
        property_change(source, "'%s' is left out, since it cannot name a %s here", name,
                        is_group ? "group" : "user");
        return NULL;
    }
    const char *quote = strchr(name, ' ') ? "\"" : "";
    return scratch_format("%s%s%s%s", is_group ? "@" : "", quote, name, quote);
}

static void add_people(struct property *acl, char *list, bool are_groups, char ***people) {
    for (const char *name; (name = next_item(&list));) {
        const char *person = person_text(acl, name, are_groups);
        if (person)
            list_add(people, person);
    }
}

void acl_read(struct property *acl, char ***people) {
    if (text_equal(trimmed(acl->value), "*")) {
        list_add(people, "everyone");
        return;
    }
    char *groups = scratch_format("%s", acl->value);
    char *users = strsep(&groups, " ");
    if (groups && *trimmed(groups) && *users && strchr(",\n", users[strlen(users) - 1]))
        property_change(acl, "as in Hadoop, all that follows the first space is read as groups; "
                             "check that this is meant");
    add_people(acl, users, false, people);
    add_people(acl, groups, true, people);
}

void block_set_people(struct block *block, const char *key, char *const *people) {
    char *text = NULL;
    size_t size;
    FILE *stream = must(open_memstream(&text, &size));
    for (size_t i = 0; people && people[i]; i++)
        fprintf(stream, "%s%s", i > 0 ? ", " : "", people[i]);
    const char *list = scratch_keep(fclose(stream) == 0 ? text : NULL);
    block_set(block, key, *list ? list : "none");
}

void carry_admin_acl(struct property *acl, struct block *block, char *const *inherited) {
    AUTO(strings_free) char **people = NULL;
    for (; inherited && *inherited; inherited++)
        list_add(&people, *inherited);
    if (acl && admin_acl_is_kept(acl))
        acl_read(acl, &people);
    if (people)
        block_set_people(block, "admin-acl", people);
}

bool admin_acl_is_kept(struct property *acl) {
    if (!text_equal(trimmed(acl->value), "*"))
        return true;
    property_drop(acl, "it would let anyone end anyone's jobs; name the admins in admin-acl");
    return false;
}
