/* Finding one part of a parameter in a checkpoint. */
#ifndef WEFT_MODELS_CATALOG_PART_H
#define WEFT_MODELS_CATALOG_PART_H

#include "models/catalog.h"

/* Points a part at its stored tensor, or at its codes and scales, once they have the shapes and
 * dtypes that the entry implies. Gives the storage that would hold the part exactly. */
weft_status weft_catalog_map_part(weft_catalog *catalog, weft_catalog_entry *entry, size_t index,
                                  weft_dtype *storage);

#endif
