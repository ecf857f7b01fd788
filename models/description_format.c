/* Writes a description as text. */
#include "models/description.h"

#include "base/text.h"

/* The fewest of 15 to 17 digits that give the number back. */
static int exact_digits(double number) {
    int digits = 15;
    locale_t previous = weft_use_c_locale();
    for (char text[32]; digits < 17; digits++) {
        (void)snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtod(text, NULL) == number)
            break;
    }
    uselocale(previous);
    return digits;
}

static void print_flat(weft_text *text, const json_t *json) {
    double number = json_number_value(json);
    if (json_is_number(json)) {
        weft_text_printf(text, "%.*g", exact_digits(number), number);
        return;
    }
    char *plain = NULL;
    weft_status_free(weft_json_format(json, 0, &plain));
    weft_text_printf(text, "%s", plain ? plain : "");
    text->failed |= !plain;
    free(plain);
}

static bool has_parts(json_t *json) {
    const char *key;
    json_t *member;
    json_object_foreach(json, key, member) {
        if (json_is_object(member))
            return true;
    }
    return json_is_object(json_array_get(json, 0));
}

/* Jansson would print 1e-5 with 17 digits, 64 as 64.0, and a list of layers one to a line. Here a
 * part that holds no other takes one line. Keys need no escapes, since all are known. */
static void print_value(weft_text *text, json_t *json, int indent) {
    bool is_object = json_is_object(json), spread = has_parts(json);
    if (!is_object && !json_is_array(json)) {
        print_flat(text, json);
        return;
    }
    size_t count = is_object ? json_object_size(json) : json_array_size(json);
    void *member = json_object_iter(json);
    weft_text_printf(text, is_object ? "{" : "[");
    for (size_t i = 0; i < count; i++, member = json_object_iter_next(json, member)) {
        if (spread)
            weft_text_printf(text, "%s\n%*s", i ? "," : "", indent + 2, "");
        else if (i)
            weft_text_printf(text, ", ");
        if (is_object)
            weft_text_printf(text, "\"%s\": ", json_object_iter_key(member));
        print_value(text, is_object ? json_object_iter_value(member) : json_array_get(json, i),
                    indent + 2);
    }
    if (spread)
        weft_text_printf(text, "\n%*s", indent, "");
    weft_text_printf(text, is_object ? "}" : "]");
}

weft_status weft_description_format(const weft_description *description, const char *checkpoint,
                                    char **out) {
    WEFT_EXPECT(!checkpoint || weft_json_can_hold(checkpoint), WEFT_E_INVALID,
                "the checkpoint's path is not UTF-8, so JSON cannot name it");
    json_t *json = json_pack("{s:s, s:n}", "format", WEFT_MODEL_FORMAT, "checkpoint");
    weft_text text = {.failed = json_object_update(json, description->json) != 0};
    if (checkpoint)
        text.failed |= json_object_set_new(json, "checkpoint", json_string(checkpoint)) != 0;
    else
        json_object_del(json, "checkpoint");
    print_value(&text, json, 0);
    weft_text_printf(&text, "\n");
    json_decref(json);
    return weft_text_take(&text, out);
}
