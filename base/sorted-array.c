#include "base/sorted-array.h"

#include <errno.h>
#include <string.h>

enum {
    /* Reading this many in a row is quicker than halving, whose loads wait for one another. */
    SHORT_RUN = 64
};

static struct roster_entry *array_of(const struct roster *roster) {
    return roster->entries ? roster->entries - roster->n_vacant : NULL;
}

static void move(struct roster_entry *to, const struct roster_entry *from, size_t count) {
    if (count > 0)
        memmove(to, from, count * sizeof(*to));
}

/* A third stays spare, so that a set that drifts along the array is seldom moved back. */
int roster_reserve(struct roster *roster, struct pool *pool, size_t count) {
    if (count + count / 2 <= roster->capacity)
        return 0;
    struct roster_entry *array =
        count < UINT32_MAX / 2 ? pool_take(pool, 2 * count * sizeof(*array)) : NULL;
    if (!array)
        return -ENOMEM;
    move(array, roster->entries, roster->count);
    pool_give(pool, array_of(roster), roster->capacity * sizeof(struct roster_entry));
    roster->entries = array;
    roster->n_vacant = 0;
    roster->capacity = (uint32_t)(2 * count);
    return 0;
}

void roster_empty(struct roster *roster) {
    roster->count = 0;
    roster->marks = 0;
}

void roster_free(struct roster *roster, struct pool *pool) {
    pool_give(pool, array_of(roster), roster->capacity * sizeof(struct roster_entry));
    *roster = (struct roster){0};
}

/* The first position whose key is above this one. */
static uint32_t locate(const struct roster *roster, roster_key_t key) {
    uint32_t low = 0;
    uint32_t high = roster->count;
    while (high - low > SHORT_RUN && roster->entries[high - 1].key > key) {
        const uint32_t middle = low + (high - low) / 2;
        if (roster->entries[middle].key <= key)
            low = middle + 1;
        else
            high = middle;
    }
    while (high > low && roster->entries[high - 1].key > key)
        high--;
    return high;
}

void roster_insert(struct roster *roster, roster_key_t key, void *item, uint64_t marks) {
    const uint32_t position = locate(roster, key);
    if (roster->n_vacant > 0 && position < roster->count / 2) {
        move(roster->entries - 1, roster->entries, position);
        roster->entries--;
        roster->n_vacant--;
    } else {
        if (roster->n_vacant + roster->count == roster->capacity) {
            move(array_of(roster), roster->entries, roster->count);
            roster->entries = array_of(roster);
            roster->n_vacant = 0;
        }
        move(roster->entries + position + 1, roster->entries + position, roster->count - position);
    }
    roster->entries[position] = (struct roster_entry){key, item, marks};
    roster->count++;
    roster->marks |= marks;
}

struct roster_entry *roster_find(const struct roster *roster, roster_key_t key, const void *item) {
    struct roster_entry *entry = roster->entries;
    if (roster->count > SHORT_RUN && entry->item != item)
        for (entry += locate(roster, key) - 1; entry->item != item;)
            entry--;
    while (entry->item != item)
        entry++;
    return entry;
}

/* One entry has lost these marks, but others may have them too. */
static void doubt_marks(struct roster *roster, uint64_t marks) {
    for (uint32_t i = 0; marks && i < roster->count; i++)
        marks &= ~roster->entries[i].marks;
    roster->marks &= ~marks;
}

void roster_remove(struct roster *roster, struct roster_entry *entry) {
    const uint64_t marks = entry->marks;
    const size_t position = (size_t)(entry - roster->entries);
    roster->count--;
    if (position < roster->count / 2) {
        move(roster->entries + 1, roster->entries, position);
        roster->entries++;
        roster->n_vacant++;
    } else {
        move(entry, entry + 1, roster->count - position);
    }
    doubt_marks(roster, marks);
}

static bool stays(const struct roster *roster, const struct roster_entry *entry, roster_key_t key) {
    return (entry == roster->entries || key >= entry[-1].key) &&
           (entry + 1 == roster->entries + roster->count || key <= entry[1].key);
}

void roster_update(struct roster *roster, struct roster_entry *entry, roster_key_t key,
                   uint64_t marks) {
    const struct roster_entry old = *entry;
    /* From one end of a long roster to the other, this way moves no other entry. */
    if (roster->count > SHORT_RUN && !stays(roster, entry, key)) {
        roster_remove(roster, entry);
        roster_insert(roster, key, old.item, marks);
        return;
    }
    const struct roster_entry *last = &roster->entries[roster->count - 1];
    for (; entry > roster->entries && key < entry[-1].key; entry--)
        *entry = entry[-1];
    for (; entry < last && key > entry[1].key; entry++)
        *entry = entry[1];
    *entry = (struct roster_entry){key, old.item, marks};
    roster->marks |= marks;
    doubt_marks(roster, old.marks & ~marks);
}
