/* An intrusive, circular, doubly linked list. A head and a link are the same type. */
#pragma once

#include "base/macro.h"

#include <stdbool.h>

struct list {
    struct list *next;
    struct list *previous;
};

static inline void list_init(struct list *list) {
    list->next = list->previous = list;
}

/* For a link, "empty" means that it is on no list. */
static inline bool list_is_empty(const struct list *list) {
    return list->next == list;
}

static inline size_t list_count(const struct list *head) {
    size_t count = 0;
    for (const struct list *link = head->next; link != head; link = link->next)
        count++;
    return count;
}

/* Links before `position`; given a head, that is the end of the list. */
static inline void list_append(struct list *position, struct list *link) {
    link->next = position;
    link->previous = position->previous;
    position->previous->next = link;
    position->previous = link;
}

static inline void list_prepend(struct list *head, struct list *link) {
    list_append(head->next, link);
}

/* Harmless on an initialized link that is on no list. */
static inline void list_remove(struct list *link) {
    link->previous->next = link->next;
    link->next->previous = link->previous;
    list_init(link);
}

/* Takes the first link off a list that is not empty. */
static inline struct list *list_pop(struct list *head) {
    struct list *link = head->next;
    head->next = link->next;
    head->next->previous = head;
    list_init(link);
    return link;
}

/* Moves all of `source` to the end of `head`. */
static inline void list_splice(struct list *head, struct list *source) {
    if (list_is_empty(source))
        return;
    source->next->previous = head->previous;
    head->previous->next = source->next;
    source->previous->next = head;
    head->previous = source->previous;
    list_init(source);
}

static inline void *list_entry_or_null(const struct list *head, struct list *link, size_t offset) {
    return link == head ? NULL : (char *)link - offset;
}

#define LIST_FIRST(head, type, member)                                                             \
    ((type *)list_entry_or_null(head, (head)->next, offsetof(type, member)))
#define LIST_NEXT(head, item, type, member)                                                        \
    ((type *)list_entry_or_null(head, (item)->member.next, offsetof(type, member)))

/* The body may remove or free the current item, but no other. */
#define LIST_FOREACH(type, item, head, member)                                                     \
    for (type *item = LIST_FIRST(head, type, member), *item##_next = NULL;                         \
         (item) && (item##_next = LIST_NEXT(head, item, type, member), true);                      \
         (item) = item##_next)
