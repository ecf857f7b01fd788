#include "tests/models/edit.h"

#include "base/file.h"

#include <unistd.h>

typedef struct bad_file {
    const char *name, *header; /* Without `data_bytes`, the whole file. */
    int data_bytes;
    weft_code code;
    const char *message;
} bad_file;

enum { RAW = -1 };
#define ENTRY(name, dtype, shape, offsets) \
    "'" name "':{'dtype':'" dtype "','shape':[" shape "],'data_offsets':[" offsets "]}"
#define ONLY(dtype, shape, offsets) "{" ENTRY("a", dtype, shape, offsets) "}"
#define PAIR(first, second) "{" ENTRY("a", "F32", "2", first) "," ENTRY("b", "F32", "2", second) "}"

static const bad_file bad_files[] = {
    {"empty", "", RAW, WEFT_E_INVALID, "truncated"},
    {"LFS pointer", "version https://git-lfs.github.com/spec/v1\n", RAW, WEFT_E_INVALID,
     "git lfs pull"},
    {"error page", "<!DOCTYPE html>", RAW, WEFT_E_INVALID, "a web page"},
    {"not JSON", "{'a'", 0, WEFT_E_INVALID, "header: not valid JSON"},
    {"not an object", "[]", 0, WEFT_E_INVALID, "header: expected a JSON object"},
    {"truncated data", ONLY("F32", "2", "0,8"), 7, WEFT_E_INVALID, "the file is truncated"},
    {"trailing data", ONLY("F32", "2", "0,8"), 9, WEFT_E_INVALID, "follow the last tensor"},
    {"overlap", PAIR("0,8", "4,12"), 12, WEFT_E_INVALID, "\"a\" and \"b\" overlap"},
    {"gap", PAIR("0,8", "12,20"), 20, WEFT_E_INVALID, "4 bytes before tensor \"b\""},
    {"wrong size", ONLY("F32", "3", "0,8"), 8, WEFT_E_INVALID, "\"a\": \"data_offsets\" span 8"},
    {"reversed offsets", ONLY("F32", "2", "8,0"), 8, WEFT_E_INVALID, "\"data_offsets\" must"},
    {"negative size", ONLY("F32", "-2", "0,8"), 8, WEFT_E_INVALID, "\"shape\" must"},
    {"size overflows", ONLY("F32", "4294967296,4294967296", "0,0"), 0, WEFT_E_RANGE, "too large"},
    {"too many axes", ONLY("U8", "1,1,1,1,1,1,1,1,1", "0,1"), 1, WEFT_E_UNSUPPORTED, "8 axes"},
    {"unknown dtype", ONLY("Q4", "2", "0,1"), 1, WEFT_E_UNSUPPORTED, "\"Q4\""},
    {"no dtype", "{'a':{}}", 0, WEFT_E_INVALID, "tensor \"a\": \"dtype\" is missing"},
};

static const char *write_file(const char *header, int data_bytes) {
    const char *path = scratch_path("tensors.safetensors");
    FILE *file = fopen(path, "wb");
    require(file);
    uint64_t length = strlen(header);
    if (data_bytes != RAW)
        require(fwrite(&length, sizeof length, 1, file) == 1);
    require(fprintf(file, "%s%*s", with_double_quotes(header), data_bytes < 0 ? 0 : data_bytes,
                    "") >= 0);
    require(fclose(file) == 0);
    return path;
}

static void is_refused(void **state) {
    const bad_file *row = *state;
    const char *path = write_file(row->header, row->data_bytes);
    weft_safetensors *file = NULL;
    weft_status status = weft_safetensors_open(path, &file);
    assert_contains(weft_status_message(status), path);
    assert_error(status, row->code, row->message);
    assert_null(file);
}

static void a_cut_header_is_refused(void **state) {
    (void)state;
    const char *path = write_file(ONLY("F32", "2", "0,8"), 8);
    weft_safetensors *file = NULL;
    require(truncate(path, 20) == 0);
    assert_error(weft_safetensors_open(path, &file), WEFT_E_INVALID, "truncated at 20");
    assert_error(weft_safetensors_open(scratch_path(""), &file), WEFT_E_INVALID, "not a regular");
}

static void metadata_and_foreign_types_are_accepted(void **state) {
    (void)state;
    weft_safetensors *file = open_tensors(
        write_file("{'__metadata__':{'format':'pt'}," ENTRY("a", "U8", "3", "0,3") "}", 3));
    size_t count = 0;
    weft_safetensors_tensors(file, &count);
    assert_int_equal(count, 1);
    assert_int_equal(tensor_in(file, "a")->dtype.code, kDLUInt);
    assert_null(weft_safetensors_find(file, "b"));
    weft_safetensors_destroy(file);
}

static void tensors_come_back_aligned(void **state) {
    (void)state;
    weft_tensor tensors[] = {
        weft_host_tensor_of("flags", WEFT_BOOL, (bool[]){1, 0, 1}, (int64_t[]){3}, 1),
        weft_host_tensor_of("scalar", WEFT_F32, (float[]){2.5F}, (int64_t[]){0}, 0),
        weft_host_tensor_of("empty", WEFT_BF16, NULL, (int64_t[]){4, 0}, 2),
        weft_host_tensor_of("ids \"é\"", WEFT_I64, (int64_t[]){-1, 7}, (int64_t[]){1, 2}, 2),
    };
    const char *path = scratch_path("written.safetensors");
    assert_ok(weft_safetensors_save(path, tensors, WEFT_COUNT(tensors)));
    weft_safetensors *file = open_tensors(path);
    for (size_t i = 0; i < WEFT_COUNT(tensors); i++) {
        const DLTensor *wanted = &tensors[i].tensor, *got = tensor_in(file, tensors[i].name);
        assert_memory_equal(&got->dtype, &wanted->dtype, sizeof got->dtype);
        assert_int_equal(got->ndim, wanted->ndim);
        assert_memory_equal(got->shape, wanted->shape, (size_t)got->ndim * sizeof(int64_t));
        assert_memory_equal(got->data, wanted->data, weft_tensor_bytes(wanted));
        assert_int_equal((uintptr_t)got->data % (got->dtype.bits / 8), 0);
    }
    weft_safetensors_destroy(file);
}

static void a_refused_write_keeps_the_old_file(void **state) {
    (void)state;
    const char *path = write_scratch("kept.safetensors", "old");
    weft_tensor one = weft_host_tensor_of("a", WEFT_F32, (float[4]){0}, (int64_t[]){2, 2}, 2);
    assert_error(weft_safetensors_save(path, (weft_tensor[]){one, one}, 2), WEFT_E_INVALID,
                 "tensor \"a\": the name is taken");
    assert_error(weft_safetensors_save("/dev/full", &one, 1), WEFT_E_IO, "/dev/full");
    one.tensor.strides = (int64_t[]){1, 2};
    assert_error(weft_safetensors_save(path, &one, 1), WEFT_E_INVALID, "contiguous");
    assert_string_equal(read_whole(path), "old");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_cut_header_is_refused),
        cmocka_unit_test(metadata_and_foreign_types_are_accepted),
        cmocka_unit_test(tensors_come_back_aligned),
        cmocka_unit_test(a_refused_write_keeps_the_old_file),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    return failures + RUN_TABLE(bad_files, is_refused);
}
