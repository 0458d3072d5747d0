/* An intrusive ordered set that allocates nothing. All zeroes is an empty tree, or a link that is
 * in none. A link may be marked, and a search for marks skips the subtrees without any. */
#pragma once

#include "base/macro.h"

#include <stdbool.h>

struct tree_link {
    struct tree_link *parent;
    struct tree_link *child[2];
    bool is_marked;
    bool has_marks[2]; /* each subtree; kept here so that a search reads only its path */
};

struct tree {
    struct tree_link *root;
    struct tree_link *first;
    struct tree_link *last;
};

typedef bool tree_before_t(const struct tree_link *a, const struct tree_link *b);

/* The link keeps its mark, and goes after those that it equals. */
void tree_insert(struct tree *tree, struct tree_link *link, tree_before_t *before);
/* Harmless on a link that is in no tree. */
void tree_remove(struct tree *tree, struct tree_link *link);
/* Moves a link whose key has changed, or inserts it. */
void tree_update(struct tree *tree, struct tree_link *link, tree_before_t *before);
/* Changes no order, so it is safe during a walk. */
void tree_set_mark(struct tree_link *link, bool is_marked);

struct tree_link *tree_next(const struct tree_link *link);
struct tree_link *tree_previous(const struct tree_link *link);
struct tree_link *tree_next_marked(const struct tree_link *link);

static inline bool tree_contains(const struct tree *tree, const struct tree_link *link) {
    return link->parent || tree->root == link;
}

static inline void *tree_entry_or_null(struct tree_link *link, size_t offset) {
    return link ? (char *)link - offset : NULL;
}

#define TREE_ENTRY(link, type, member) ((type *)tree_entry_or_null(link, offsetof(type, member)))

/* The body may change marks, but may not insert or remove and then go on. */
#define TREE_FOREACH(type, item, tree, member)                                                     \
    for (type *item = TREE_ENTRY((tree)->first, type, member); (item);                             \
         (item) = TREE_ENTRY(tree_next(&(item)->member), type, member))
