/* Number formats, JSON and files. */
#include "base/dtype.h"
#include "base/file.h"
#include "base/json.h"
#include "tests/support/testing.h"

#include <float.h>
#include <glob.h>
#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Between any two neighbours, the midpoint goes to the even one and the rest to the nearer. */
static void sixteen_bit_floats_round_to_nearest_even(void **state) {
    (void)state;
    for (weft_dtype dtype = WEFT_F16; dtype <= WEFT_BF16; dtype++) {
        uint16_t infinity = dtype == WEFT_F16 ? 0x7C00 : 0x7F80;
        for (uint16_t code = 0; code + 1 < infinity; code++) {
            uint16_t pair[] = {code, (uint16_t)(code + 1)};
            double low = weft_load(dtype, pair, 0), high = weft_load(dtype, pair, 1),
                   middle = (low + high) / 2;
            require(low < high && weft_round_to(dtype, -low) == -low);
            require(weft_round_to(dtype, middle) == (code % 2 ? high : low));
            require(weft_round_to(dtype, nextafter(middle, 0)) == low);
            require(weft_round_to(dtype, nextafter(middle, INFINITY)) == high);
        }
        require(weft_load(dtype, &infinity, 0) == INFINITY &&
                weft_round_to(dtype, 1e39) == INFINITY);
        require(isnan(weft_round_to(dtype, NAN)));
    }
    require(weft_load(WEFT_F16, (uint16_t[]){1}, 0) == 0x1p-24 &&
            weft_load(WEFT_F16, (uint16_t[]){0x7BFF}, 0) == 65504);
}

static void e4m3_has_its_landmarks(void **state) {
    (void)state;
    static const uint8_t codes[] = {0x01, 0x38, 0xFE, 0x7F};
    require(weft_load(WEFT_F8E4M3, codes, 0) == 0x1p-9 && weft_load(WEFT_F8E4M3, codes, 1) == 1);
    require(weft_load(WEFT_F8E4M3, codes, 2) == -448 && isnan(weft_load(WEFT_F8E4M3, codes, 3)));
}

static void json_is_read_as_python_writes_it(void **state) {
    (void)state;
    json_t *json = NULL;
    int64_t width = 0;
    double limit = 0;
    const char *text = NULL;
    assert_ok(weft_json_read(
        write_scratch("a.json",
                      "\xEF\xBB\xBF{\"width\": 4096.0,\r\n\"limit\": -Infinity, \"gap\": NaN,"
                      "\"long\": 1000000000000000019884624838656, \"text\": \"\\\"NaN\"}"),
        &json));
    assert_ok(weft_json_int(json, "width", WEFT_REQUIRED, &width));
    assert_ok(weft_json_real(json, "limit", WEFT_REQUIRED, &limit));
    assert_ok(weft_json_string(json, "text", WEFT_REQUIRED, &text));
    require(width == 4096 && limit == -DBL_MAX);
    assert_string_equal(text, "\"NaN");
    assert_error(weft_json_int(json, "long", WEFT_OPTIONAL, &width), WEFT_E_INVALID,
                 "\"long\" must be an integer");
    json_decref(json);
}

static void a_file_appears_whole_or_not_at_all(void **state) {
    (void)state;
    const char *path = write_scratch("atomic/data", "old");
    weft_file_writer writer;
    assert_ok(weft_file_begin(path, &writer));
    fputs("half", writer.stream);
    assert_error(weft_file_finish(&writer, WEFT_FAIL(WEFT_E_IO, "gave up")), WEFT_E_IO, "gave up");
    assert_string_equal(read_whole(path), "old");
    glob_t files;
    require(glob(scratch_path("atomic/*"), 0, NULL, &files) == 0 && files.gl_pathc == 1);
    globfree(&files);

    require(chmod(path, 0600) == 0);
    require(symlink(path, scratch_path("link")) == 0);
    assert_ok(weft_file_write(scratch_path("link"), "new", 3));
    assert_string_equal(read_whole(path), "new");
    struct stat info;
    require(stat(path, &info) == 0 && (info.st_mode & 0777) == 0600);
    assert_error(weft_file_write(scratch_path("nowhere/data"), "", 0), WEFT_E_NOT_FOUND,
                 "nowhere/data: cannot write");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sixteen_bit_floats_round_to_nearest_even),
        cmocka_unit_test(e4m3_has_its_landmarks),
        cmocka_unit_test(json_is_read_as_python_writes_it),
        cmocka_unit_test(a_file_appears_whole_or_not_at_all),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
