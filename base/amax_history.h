/* The states of the FP8 recipe `delayed`, which a pass declares and a trainer saves. */
#ifndef WEFT_BASE_AMAX_HISTORY_H
#define WEFT_BASE_AMAX_HISTORY_H

#include <stdbool.h>
#include <stdio.h>

/* A node has two f32 states, each with a row of so many runs for each tensor: q, k and v for its
 * forward pass, and dout for its backward pass. */
enum { WEFT_AMAX_HISTORY = 1024, WEFT_FORWARD_HISTORIES = 3, WEFT_BACKWARD_HISTORIES = 1 };

typedef struct weft_history_name {
    char text[40];
} weft_history_name;

/* `number` counts a graph's nodes of that recipe, so its plans agree on it. */
static inline weft_history_name weft_name_history(int number, bool backward) {
    weft_history_name name;
    (void)snprintf(name.text, sizeof name.text, "amax_history.%d.%s", number,
                   backward ? "backward" : "forward");
    return name;
}

#endif
