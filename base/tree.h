/* An intrusive ordered set that allocates nothing. All zeroes is an empty tree, or a link that is
 * in none. Each link carries 64 marks, and a search for marks skips the subtrees without them. */
#pragma once

#include "base/macro.h"

#include <stdbool.h>

struct tree_link {
    struct tree_link *parent;
    struct tree_link *child[2];
    uint64_t marks;
    uint64_t child_marks[2]; /* of each subtree, kept here so that a search reads only its path */
};

struct tree {
    struct tree_link *root;
    struct tree_link *first;
    struct tree_link *last;
};

typedef bool tree_before_t(const struct tree_link *a, const struct tree_link *b);

/* The link keeps its marks, and goes after those that it equals. */
void tree_insert(struct tree *tree, struct tree_link *link, tree_before_t *before);
/* Harmless on a link that is in no tree. */
void tree_remove(struct tree *tree, struct tree_link *link);
/* Moves a link whose key has changed, or inserts it. */
void tree_update(struct tree *tree, struct tree_link *link, tree_before_t *before);
/* Changes no order, so it is safe during a walk. */
void tree_set_marks(struct tree_link *link, uint64_t marks);

struct tree_link *tree_next(const struct tree_link *link);
struct tree_link *tree_previous(const struct tree_link *link);
/* The first link with one of these marks, or the next one after `after`. */
struct tree_link *tree_find(const struct tree *tree, const struct tree_link *after, uint64_t marks);
struct tree_link *tree_find_backward(const struct tree *tree, const struct tree_link *after,
                                     uint64_t marks);

static inline bool tree_contains(const struct tree *tree, const struct tree_link *link) {
    return link->parent || tree->root == link;
}

static inline uint64_t tree_marks_from(const struct tree_link *link) {
    return link ? link->marks | link->child_marks[0] | link->child_marks[1] : 0;
}

static inline uint64_t tree_marks(const struct tree *tree) {
    return tree_marks_from(tree->root);
}

static inline void *tree_entry_or_null(struct tree_link *link, size_t offset) {
    return link ? (char *)link - offset : NULL;
}

#define TREE_ENTRY(link, type, member) ((type *)tree_entry_or_null(link, offsetof(type, member)))

/* The bodies of these loops may change marks, but may not insert or remove and then go on. */
#define TREE_FOREACH(type, item, tree, member)                                                     \
    for (type *item = TREE_ENTRY((tree)->first, type, member); (item);                             \
         (item) = TREE_ENTRY(tree_next(&(item)->member), type, member))

#define TREE_FOREACH_MARKED(type, item, tree, member, marks)                                       \
    for (type *item = TREE_ENTRY(tree_find(tree, NULL, marks), type, member); (item);              \
         (item) = TREE_ENTRY(tree_find(tree, &(item)->member, marks), type, member))

#define TREE_FOREACH_MARKED_BACKWARD(type, item, tree, member, marks)                              \
    for (type *item = TREE_ENTRY(tree_find_backward(tree, NULL, marks), type, member); (item);     \
         (item) = TREE_ENTRY(tree_find_backward(tree, &(item)->member, marks), type, member))
