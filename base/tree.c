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

static void gather_marks_upward(const struct tree_link *link) {
    for (; link->parent; link = link->parent) {
        uint64_t *known = &link->parent->child_marks[link->parent->child[RIGHT] == link];
        if (*known == tree_marks_from(link))
            return;
        *known = tree_marks_from(link);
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
    parent->child_marks[side] = link->child_marks[!side];
    link->child_marks[!side] = tree_marks_from(parent);
}

void tree_insert(struct tree *tree, struct tree_link *link, tree_before_t *before) {
    /* Most links arrive in order, and need no descent. */
    struct tree_link *parent = tree->last;
    struct tree_link **slot = parent && !before(link, parent) ? &parent->child[RIGHT] : &tree->root;
    while (*slot) {
        parent = *slot;
        slot = &parent->child[!before(link, parent)];
    }
    *link = (struct tree_link){.parent = parent, .marks = link->marks};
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
    /* Without marks of its own, it can go without changing any sum. */
    const uint64_t marks = link->marks;
    tree_set_marks(link, 0);
    struct tree_link *heir = link->child[link->child[LEFT] ? LEFT : RIGHT];
    *slot_of(tree, link) = heir;
    if (heir)
        heir->parent = link->parent;
    *link = (struct tree_link){.marks = marks};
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

void tree_set_marks(struct tree_link *link, uint64_t marks) {
    if (link->marks == marks)
        return;
    link->marks = marks;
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

/* One of the marks must be in the link's subtree. */
static struct tree_link *find_below(struct tree_link *link, uint64_t marks, enum side toward) {
    while ((link->child_marks[!toward] & marks) || !(link->marks & marks))
        link = link->child[link->child_marks[!toward] & marks ? !toward : toward];
    return link;
}

static struct tree_link *find_first(const struct tree *tree, uint64_t marks, enum side toward) {
    struct tree_link *end = toward == RIGHT ? tree->first : tree->last;
    if (end && (end->marks & marks))
        return end;
    return tree_marks(tree) & marks ? find_below(tree->root, marks, toward) : NULL;
}

static struct tree_link *find_beyond(const struct tree_link *link, uint64_t marks,
                                     enum side toward) {
    for (;;) {
        if (link->child_marks[toward] & marks)
            return find_below(link->child[toward], marks, toward);
        while (link->parent && link->parent->child[toward] == link)
            link = link->parent;
        if (!link->parent || (link->parent->marks & marks))
            return link->parent;
        link = link->parent;
    }
}

struct tree_link *tree_find(const struct tree *tree, const struct tree_link *after,
                            uint64_t marks) {
    return after ? find_beyond(after, marks, RIGHT) : find_first(tree, marks, RIGHT);
}

struct tree_link *tree_find_backward(const struct tree *tree, const struct tree_link *after,
                                     uint64_t marks) {
    return after ? find_beyond(after, marks, LEFT) : find_first(tree, marks, LEFT);
}
