/* The tensor maps of a product on sm_90a. */
#ifndef WEFT_CODEGEN_NVRTC_PRODUCT_MAPS_H
#define WEFT_CODEGEN_NVRTC_PRODUCT_MAPS_H

#include "codegen/nvrtc/product.h"

/* Adds `x_mapped` and `w_mapped`, and the maps of the operands whose tiles are boxes. */
void weft_nvrtc_map_product(weft_instance *instance, const weft_nvrtc_product *product,
                            weft_dtype weights, int tile_rows, int tile_features);

#endif
