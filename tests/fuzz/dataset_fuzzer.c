/* An input is up to four parts with "----" between them: an .idx, a .bin, the marks that follow the
 * header of a .marks, and bits to flip in a shuffle index. The side files get the right checksums.
 * An accepted data set gives examples as data.h promises them. */
#include "base/file.h"
#include "models/data/dataset.h"
#include "tests/fuzz/fuzzing.h"

#include <glob.h>
#include <unistd.h>
#include <xxhash.h>

enum { INDEX, TOKENS, MARKS, FLIPS, PARTS };
enum { SHUFFLE_HEADER = 40, EXAMPLES = 5, LONGEST_FILE = 1 << 24 };

static void split(const uint8_t *data, size_t size, weft_mapping parts[PARTS]) {
    static const char rule[] = "----";
    const char *next = (const char *)data, *end = next + size;
    for (int i = 0; i < PARTS; i++) {
        const char *found = memmem(next, (size_t)(end - next), rule, strlen(rule));
        parts[i] = (weft_mapping){next, (size_t)((found ? found : end) - next)};
        next = found ? found + strlen(rule) : end;
    }
}

static void write_marks(const weft_mapping parts[PARTS]) {
    weft_marks_header header;
    size_t size = sizeof header + parts[MARKS].size;
    char *file = calloc(size, 1);
    demand(file);
    memcpy(file + sizeof header, parts[MARKS].data, parts[MARKS].size);
    header = weft_marks_header_for(&(weft_mapping){file, size},
                                   weft_megatron_fingerprint(&parts[INDEX], &parts[TOKENS]));
    memcpy(file, &header, sizeof header);
    write_input("data.marks", file, size);
    free(file);
}

/* The header ends with the checksum of what follows it. */
static void flip_bits(const char *path, const weft_mapping *flips) {
    weft_bytes file = {0};
    demand_ok(weft_file_read(path, LONGEST_FILE, &file));
    char *words = file.data + SHUFFLE_HEADER;
    size_t size = file.size - SHUFFLE_HEADER;
    for (size_t i = 0; i < size && i < flips->size; i++)
        words[i] = (char)(words[i] ^ flips->data[i]);
    uint64_t checksum = XXH3_64bits(words, size);
    memcpy(words - sizeof checksum, &checksum, sizeof checksum);
    demand_ok(weft_file_write(path, file.data, file.size));
    free(file.data);
}

/* Without `flips` it removes them. */
static void alter_shuffle_indexes(const weft_mapping *flips) {
    glob_t found = {0};
    glob(scratch_file("*.shuffle"), 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (flips)
            flip_bits(found.gl_pathv[i], flips);
        else
            unlink(found.gl_pathv[i]);
    globfree(&found);
}

static void check_example(const weft_example *example, int64_t length) {
    demand(example->count <= (size_t)length);
    for (size_t i = 0; i < example->count; i++)
        demand(example->ids[i] >= 0 &&
               (example->targets[i] >= 0 || example->targets[i] == WEFT_UNSCORED));
    for (size_t i = 0; i < example->document_start_count; i++)
        demand(example->document_starts[i] > (i ? example->document_starts[i - 1] : 0) &&
               (size_t)example->document_starts[i] < example->count);
}

/* Each `way` is another choice of options. */
static void draw(const weft_dataset *dataset, size_t way) {
    weft_loader_options options = {.size = sizeof options,
                                   .sequence_length = (int64_t)(way % 5),
                                   .in_order = way % 3 == 0,
                                   .mask_documents = way % 2,
                                   .end_ids = (const int32_t[]){0, 3},
                                   .end_id_count = 2};
    int64_t length = way % 5 ? options.sequence_length : weft_dataset_packed_length(dataset);
    weft_loader *loader = NULL;
    if (!accepted(weft_loader_create(NULL, dataset, &options, &loader)))
        return;
    const weft_example *examples = NULL;
    int64_t first = weft_max(weft_loader_epoch_size(loader) - EXAMPLES + 1, 0);
    if (accepted(weft_loader_read(loader, first, EXAMPLES, &examples)))
        for (size_t i = 0; i < EXAMPLES; i++)
            check_example(&examples[i], length);
    weft_loader_destroy(loader);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    weft_mapping parts[PARTS];
    split(data, size, parts);
    const char *index = write_input("data.idx", parts[INDEX].data, parts[INDEX].size);
    write_input("data.bin", parts[TOKENS].data, parts[TOKENS].size);
    unlink(scratch_file("data.marks"));
    if (parts[MARKS].size)
        write_marks(parts);
    weft_dataset *dataset = NULL;
    if (!accepted(weft_dataset_open(index, &dataset)))
        return 0;
    draw(dataset, size);
    alter_shuffle_indexes(&parts[FLIPS]);
    draw(dataset, size);
    alter_shuffle_indexes(NULL);
    weft_dataset_destroy(dataset);
    return 0;
}
