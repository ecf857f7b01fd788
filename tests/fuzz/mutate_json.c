#include "tests/fuzz/mutate.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* A value, and what holds it: under `key`, or else at `index`. */
typedef struct slot {
    json_t *parent, *value;
    const char *key;
    size_t index;
} slot;

/* Large containers, such as a vocabulary, are as likely to be entered as their small neighbours. */
static slot pick(json_t *parent, uint64_t *random) {
    slot s = {parent};
    size_t count = json_array_size(parent) + json_object_size(parent);
    if (!count)
        return s;
    s.index = random_below(random, count);
    s.value = json_array_get(parent, s.index);
    if (json_is_object(parent)) {
        void *member = json_object_iter(parent);
        for (size_t i = 0; i < s.index; i++)
            member = json_object_iter_next(parent, member);
        s.key = json_object_iter_key(member);
        s.value = json_object_iter_value(member);
    }
    bool enters = (json_is_object(s.value) || json_is_array(s.value)) && random_below(random, 6);
    return enters ? pick(s.value, random) : s;
}

static json_t *number_near(double old, uint64_t *random) {
    double power = ldexp(1, (int)random_below(random, 65));
    double small = (double)random_below(random, 10);
    const double choices[] = {0,       -1,   small,     small,  old + 1, old - 1, old * 2,
                              old / 2, -old, power - 1, -power, power,   1e-30,   DBL_MAX};
    double chosen = choices[random_below(random, WEFT_COUNT(choices))];
    if (fabs(chosen) < 1e18 && chosen == floor(chosen))
        return json_integer((json_int_t)chosen);
    return json_real(chosen);
}

/* Null if the result is not UTF-8. */
static json_t *text_near(const char *old, json_t *root, uint64_t *random) {
    static const char *const odd[] = {"",        " ",    "\"\\\n", "%s%n", "\u00e9\u2581",
                                      "{layer}", "grad."};
    slot other = pick(root, random);
    char text[128];
    switch (random_below(random, 5)) {
    case 0:
        return json_string(dictionary_word(random));
    case 1:
        return json_string(odd[random_below(random, WEFT_COUNT(odd))]);
    case 2:
        (void)snprintf(text, sizeof text, "%s", old);
        return json_stringn(text, LLVMFuzzerMutate((uint8_t *)text, strlen(text), sizeof text));
    default:
        return json_is_string(other.value) ? json_copy(other.value) : json_string(other.key);
    }
}

static json_t *any_value(json_t *root, uint64_t *random) {
    switch (random_below(random, 8)) {
    case 0:
        return json_null();
    case 1:
        return json_boolean(random_below(random, 2));
    case 2:
        return random_below(random, 2) ? json_array() : json_object();
    case 3:
    case 4:
        return number_near(16, random);
    case 5:
        return text_near("", root, random);
    default:
        return json_deep_copy(pick(root, random).value);
    }
}

static json_t *value_like(json_t *old, json_t *root, uint64_t *random) {
    if (json_is_number(old))
        return number_near(json_number_value(old), random);
    if (json_is_string(old))
        return text_near(json_string_value(old), root, random);
    return json_is_boolean(old) ? json_boolean(json_is_false(old)) : any_value(root, random);
}

static void replace(const slot *s, json_t *value) {
    if (s->key)
        json_object_set_new(s->parent, s->key, value);
    else
        json_array_set_new(s->parent, s->index, value);
}

static void add_beside(const slot *s, json_t *root, uint64_t *random) {
    slot other = pick(root, random);
    bool borrows = other.key && random_below(random, 3) == 0;
    if (json_is_array(s->parent))
        json_array_insert_new(s->parent, s->index,
                              s->value ? json_deep_copy(s->value) : any_value(root, random));
    else if (borrows)
        json_object_set_new(s->parent, other.key, json_deep_copy(other.value));
    else
        json_object_set_new(s->parent, dictionary_word(random), any_value(root, random));
}

/* Jansson refuses a null value or a place that is not there, and the tree then stays as it is. */
void mutate_tree(json_t *root, uint64_t *random) {
    slot s = pick(root, random);
    size_t kind = random_below(random, 10);
    if (kind < 2 || !s.value)
        add_beside(&s, root, random);
    else if (kind == 2 && s.key)
        json_object_del(s.parent, s.key);
    else if (kind == 2)
        json_array_remove(s.parent, s.index);
    else
        replace(&s, kind == 3 ? any_value(root, random) : value_like(s.value, root, random));
}

size_t mutate_json(uint8_t *data, size_t size, size_t capacity, unsigned seed) {
    uint64_t random = seed;
    json_t *root = random_below(&random, 10) ? json_loadb((char *)data, size, 0, NULL) : NULL;
    if (!root)
        return LLVMFuzzerMutate(data, size, capacity);
    mutate_tree(root, &random);
    size_t needed = json_dumpb(root, (char *)data, capacity, JSON_COMPACT);
    json_decref(root);
    return needed < capacity ? needed : capacity;
}
