/* Items of a page that are encoded as soon as they are made. Kept as trees, a page of jobs is
 * 100,000 small allocations, which scatter over the gaps of a large heap, and the loop would have
 * to encode and free them all. An encoded item is a JSON string that holds an object's text. */
#pragma once

#include "base/json.h"

/* A large object stays as it is. NULL without memory. */
json_t *encoded_new(json_t *object);
/* Turns the array's encoded items into objects again. */
int encoded_decode_all(json_t *items);
/* The answer for varlink_queue(), whose first parameter `key` is such an array. It takes that out
 * of `parameters`, which must have others. NULL without memory. */
json_t *encoded_answer(json_t *parameters, const char *key);
