/* The recipes of FP8 attention, which both a node's attribute and a model's options name. */
#ifndef WEFT_BASE_FP8_RECIPES_H
#define WEFT_BASE_FP8_RECIPES_H

/* In the order of the graph's weft_fp8_recipe, after its "none". */
#define WEFT_FP8_RECIPE_NAMES "current", "delayed", "mxfp8"

#endif
