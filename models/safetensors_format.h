/* A file is the header's length in 8 little-endian bytes, a JSON header, then the tensors' data. */
#ifndef WEFT_MODELS_SAFETENSORS_FORMAT_H
#define WEFT_MODELS_SAFETENSORS_FORMAT_H

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tensors are used as they are stored");

enum { WEFT_LENGTH_BYTES = 8, WEFT_LONGEST_HEADER = 100000000 };

#define WEFT_METADATA_KEY "__metadata__"

#endif
