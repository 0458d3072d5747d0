#include "base/sorted-array.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* Up to this many entries, a linear search is faster than a binary one. */
    SHORT_RUN = 64
};

static struct sorted_array_entry *storage_of(const struct sorted_array *array) {
    return array->entries ? array->entries - array->n_vacant : NULL;
}

static void move(struct sorted_array_entry *to, const struct sorted_array_entry *from,
                 size_t count) {
    if (count > 0)
        memmove(to, from, count * sizeof(*to));
}

/* Keeps a third spare, so that entries added at the end and removed from the front are seldom
 * moved. */
int sorted_array_reserve(struct sorted_array *array, size_t count) {
    if (count + count / 2 <= array->capacity)
        return 0;
    struct sorted_array_entry *storage =
        count < UINT32_MAX / 2 ? malloc(2 * count * sizeof(*storage)) : NULL;
    if (!storage)
        return -ENOMEM;
    move(storage, array->entries, array->count);
    free(storage_of(array));
    array->entries = storage;
    array->n_vacant = 0;
    array->capacity = (uint32_t)(2 * count);
    return 0;
}

void sorted_array_empty(struct sorted_array *array) {
    array->count = 0;
    array->marks = 0;
}

void sorted_array_free(struct sorted_array *array) {
    free(storage_of(array));
    *array = (struct sorted_array){0};
}

/* The first position whose key is above this one. */
static uint32_t locate(const struct sorted_array *array, sorted_array_key_t key) {
    uint32_t low = 0;
    uint32_t high = array->count;
    while (high - low > SHORT_RUN && array->entries[high - 1].key > key) {
        const uint32_t middle = low + (high - low) / 2;
        if (array->entries[middle].key <= key)
            low = middle + 1;
        else
            high = middle;
    }
    while (high > low && array->entries[high - 1].key > key)
        high--;
    return high;
}

void sorted_array_insert(struct sorted_array *array, sorted_array_key_t key, void *item,
                         uint64_t marks) {
    assert(array->count < array->capacity);
    const uint32_t position = locate(array, key);
    if (array->n_vacant > 0 && position < array->count / 2) {
        move(array->entries - 1, array->entries, position);
        array->entries--;
        array->n_vacant--;
    } else {
        if (array->n_vacant + array->count == array->capacity) {
            move(storage_of(array), array->entries, array->count);
            array->entries = storage_of(array);
            array->n_vacant = 0;
        }
        move(array->entries + position + 1, array->entries + position, array->count - position);
    }
    array->entries[position] = (struct sorted_array_entry){key, item, marks};
    array->count++;
    array->marks |= marks;
}

struct sorted_array_entry *sorted_array_find(const struct sorted_array *array,
                                             sorted_array_key_t key, const void *item) {
    assert(array->count > 0);
    struct sorted_array_entry *entry = array->entries;
    if (array->count > SHORT_RUN && entry->item != item)
        for (entry += locate(array, key) - 1; entry->item != item;)
            entry--;
    while (entry->item != item)
        entry++;
    return entry;
}

/* Clears those of `marks` that no entry has any more. */
static void drop_unused_marks(struct sorted_array *array, uint64_t marks) {
    for (uint32_t i = 0; marks && i < array->count; i++)
        marks &= ~array->entries[i].marks;
    array->marks &= ~marks;
}

void sorted_array_remove(struct sorted_array *array, struct sorted_array_entry *entry) {
    const uint64_t marks = entry->marks;
    const size_t position = (size_t)(entry - array->entries);
    array->count--;
    if (position < array->count / 2) {
        move(array->entries + 1, array->entries, position);
        array->entries++;
        array->n_vacant++;
    } else {
        move(entry, entry + 1, array->count - position);
    }
    drop_unused_marks(array, marks);
}

static bool stays(const struct sorted_array *array, const struct sorted_array_entry *entry,
                  sorted_array_key_t key) {
    return (entry == array->entries || key >= entry[-1].key) &&
           (entry + 1 == array->entries + array->count || key <= entry[1].key);
}

void sorted_array_update(struct sorted_array *array, struct sorted_array_entry *entry,
                         sorted_array_key_t key, uint64_t marks) {
    const struct sorted_array_entry old = *entry;
    /* In a long array, removing and inserting moves fewer entries than shifting all in between. */
    if (array->count > SHORT_RUN && !stays(array, entry, key)) {
        sorted_array_remove(array, entry);
        sorted_array_insert(array, key, old.item, marks);
        return;
    }
    const struct sorted_array_entry *last = &array->entries[array->count - 1];
    for (; entry > array->entries && key < entry[-1].key; entry--)
        *entry = entry[-1];
    for (; entry < last && key > entry[1].key; entry++)
        *entry = entry[1];
    *entry = (struct sorted_array_entry){key, old.item, marks};
    array->marks |= marks;
    drop_unused_marks(array, old.marks & ~marks);
}
