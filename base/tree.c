/* A treap whose heap order is a hash of each link's address. The shape varies from run to run, but
 * nothing that a caller can see depends on it. */
#include "base/tree.h"

enum side {
    LEFT,
    RIGHT
};

static uint64_t rank_of(const struct tree_link *link) {
    const uint64_t mixed = (uintptr_t)link * UINT64_C(0xbf58476d1ce4e5b9);
    return (mixed ^ (mixed >> 29)) * UINT64_C(0x94d049bb133111eb);
}

static bool has_marks_from(const struct tree_link *link) {
    return link->is_marked | link->has_marks[LEFT] | link->has_marks[RIGHT];
}

static void gather_marks_upward(const struct tree_link *link) {
    for (; link->parent; link = link->parent) {
        bool *known = &link->parent->has_marks[link->parent->child[RIGHT] == link];
        if (*known == has_marks_from(link))
            return;
        *known = has_marks_from(link);
    }
}

static struct tree_link **slot_of(struct tree *tree, const struct tree_link *link) {
    return link->parent ? &link->parent->child[link->parent->child[RIGHT] == link] : &tree->root;
}

static void rotate_up(struct tree *tree, struct tree_link *link) {
    struct tree_link *parent = link->parent;
    const bool side = parent->child[RIGHT] == link;
    *slot_of(tree, parent) = link;
    link->parent = parent->parent;
    parent->child[side] = link->child[!side];
    if (parent->child[side])
        parent->child[side]->parent = parent;
    link->child[!side] = parent;
    parent->parent = link;
    parent->has_marks[side] = link->has_marks[!side];
    link->has_marks[!side] = has_marks_from(parent);
}

void tree_insert(struct tree *tree, struct tree_link *link, tree_before_t *before) {
    /* Most links arrive in order, and need no descent. */
    struct tree_link *parent = tree->last;
    struct tree_link **slot = parent && !before(link, parent) ? &parent->child[RIGHT] : &tree->root;
    while (*slot) {
        parent = *slot;
        slot = &parent->child[!before(link, parent)];
    }
    *link = (struct tree_link){.parent = parent, .is_marked = link->is_marked};
    *slot = link;
    if (!tree->first || tree->first->child[LEFT] == link)
        tree->first = link;
    if (!tree->last || tree->last->child[RIGHT] == link)
        tree->last = link;
    gather_marks_upward(link);
    while (link->parent && rank_of(link) > rank_of(link->parent))
        rotate_up(tree, link);
}

void tree_remove(struct tree *tree, struct tree_link *link) {
    if (!tree_contains(tree, link))
        return;
    if (tree->first == link)
        tree->first = tree_next(link);
    if (tree->last == link)
        tree->last = tree_previous(link);
    while (link->child[LEFT] && link->child[RIGHT])
        rotate_up(tree, link->child[rank_of(link->child[RIGHT]) > rank_of(link->child[LEFT])]);
    /* Clear the mark first, so that removing the link changes no ancestor's `has_marks`. */
    const bool is_marked = link->is_marked;
    tree_set_mark(link, false);
    struct tree_link *heir = link->child[link->child[LEFT] ? LEFT : RIGHT];
    *slot_of(tree, link) = heir;
    if (heir)
        heir->parent = link->parent;
    *link = (struct tree_link){.is_marked = is_marked};
}

static bool is_in_order(const struct tree_link *link, tree_before_t *before) {
    const struct tree_link *next = tree_next(link);
    if (next && before(next, link))
        return false;
    const struct tree_link *previous = tree_previous(link);
    return !previous || !before(link, previous);
}

void tree_update(struct tree *tree, struct tree_link *link, tree_before_t *before) {
    if (tree_contains(tree, link) && is_in_order(link, before))
        return;
    tree_remove(tree, link);
    tree_insert(tree, link, before);
}

void tree_set_mark(struct tree_link *link, bool is_marked) {
    if (link->is_marked == is_marked)
        return;
    link->is_marked = is_marked;
    gather_marks_upward(link);
}

static struct tree_link *step(const struct tree_link *link, enum side toward) {
    struct tree_link *next = link->child[toward];
    if (next) {
        while (next->child[!toward])
            next = next->child[!toward];
        return next;
    }
    while (link->parent && link->parent->child[toward] == link)
        link = link->parent;
    return link->parent;
}

struct tree_link *tree_next(const struct tree_link *link) {
    return step(link, RIGHT);
}

struct tree_link *tree_previous(const struct tree_link *link) {
    return step(link, LEFT);
}

/* The subtree must have a marked link. */
static struct tree_link *first_marked_from(struct tree_link *link) {
    while (link->has_marks[LEFT] || !link->is_marked)
        link = link->child[link->has_marks[LEFT] ? LEFT : RIGHT];
    return link;
}

struct tree_link *tree_next_marked(const struct tree_link *link) {
    for (;;) {
        if (link->has_marks[RIGHT])
            return first_marked_from(link->child[RIGHT]);
        while (link->parent && link->parent->child[RIGHT] == link)
            link = link->parent;
        if (!link->parent || link->parent->is_marked)
            return link->parent;
        link = link->parent;
    }
}
