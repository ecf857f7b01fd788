/* Examples, their order, and the files that hold it. */
#include "models/data/megatron.h"
#include "tests/data/letters.h"

#include <glob.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#define FIRST_EPOCH ".de.a>de.ab bc>c. fghij>ghij."
#define SECOND_EPOCH "hij.a>ij.ab bc>c. de.fg>e.fgh"

static const weft_loader_options pinned = {.sequence_length = 5, .seed = 7};

typedef struct opened {
    weft_dataset *dataset;
    weft_loader *loader;
} opened;

static opened open_loader(const char *prefix, weft_loader_options options) {
    opened o = {0};
    options.size = sizeof options;
    assert_ok(weft_dataset_open(scratch_path(prefix), &o.dataset));
    assert_ok(weft_loader_create(NULL, o.dataset, &options, &o.loader));
    return o;
}

static void close_loader(opened o) {
    weft_loader_destroy(o.loader);
    weft_dataset_destroy(o.dataset);
}

static uint64_t fingerprint_of(const char *prefix, weft_loader_options options) {
    opened o = open_loader(prefix, options);
    uint64_t fingerprint = weft_loader_fingerprint(o.loader);
    close_loader(o);
    return fingerprint;
}

/* Checkpoints rely on these values. */
static void the_order_never_changes(void **state) {
    (void)state;
    copy_fixture("letters", "pinned");
    opened o = open_loader("pinned", pinned);
    assert_int_equal(weft_loader_epoch_size(o.loader), 3);
    assert_string_equal(spell(o.loader, 3, 3), SECOND_EPOCH);
    assert_string_equal(spell(o.loader, 0, 6), FIRST_EPOCH " " SECOND_EPOCH);
    assert_string_equal(text_of("%016" PRIx64, weft_loader_fingerprint(o.loader)),
                        "f47f17cc6421002f");
    close_loader(o);

    weft_pack_options lines = {.format = WEFT_INPUT_LINES, .sequence_length = 1};
    assert_ok(pack_letters("in", "a\nb\nc\nd\ne\nf\ng\nh", "eight", lines, NULL));
    o = open_loader("eight", (weft_loader_options){.seed = 7});
    assert_string_equal(spell(o.loader, 0, 8), "h>. e>. d>. c>. f>. b>. g>. a>.");
    assert_string_equal(spell(o.loader, 8, 8), "h>. e>. g>. c>. a>. d>. b>. f>.");
    close_loader(o);

    /* So many tokens that only samples of them count. */
    assert_ok(
        pack_letters("in", text_of("a%*sb", 600000, ""), "long", (weft_pack_options){0}, NULL));
    assert_string_equal(text_of("%016" PRIx64, fingerprint_of("long", pinned)), "a374bba8dd4bad82");
}

static void an_epoch_scores_every_token_once(void **state) {
    (void)state;
    weft_pack_options lines = {.format = WEFT_INPUT_LINES};
    assert_ok(pack_letters("in", "abcdefghijk\nl\nmn\nopqrstu\nv\nwxyz", "all", lines, NULL));
    for (int64_t length = 1; length < 35; length++) {
        weft_loader_options options = {
            .sequence_length = length, .seed = (uint64_t)length, .mask_documents = true};
        opened o = open_loader("all", options);
        int64_t size = weft_loader_epoch_size(o.loader), seen[27] = {0}, total = 0;
        const weft_example *examples = NULL;
        assert_ok(weft_loader_read(o.loader, 2 * size, (size_t)size, &examples));
        for (const weft_example *e = examples; e < examples + size; e++) {
            total += (int64_t)e->count;
            require(e->count == (size_t)length || e->count == (size_t)(31 % length));
            for (size_t i = 0; i < e->count; i++) {
                require(e->ids[i] ? e->targets[i] == e->ids[i] + 1 || !e->targets[i]
                                  : e->targets[i] == WEFT_UNSCORED);
                seen[e->ids[i]]++;
            }
        }
        assert_int_equal(total, 31);
        for (int letter = 1; letter <= 26; letter++)
            assert_int_equal(seen[letter], 1);
        close_loader(o);
    }
}

static void documents_are_found_in_packed_data(void **state) {
    (void)state;
    weft_loader_options options = {
        .in_order = true, .end_ids = (int32_t[]){9, 0}, .end_id_count = 2};
    const char *foreign = fixture_path("letters_packed");
    assert_string_equal(spell_epoch(foreign, options), "abc.>bc.d e.fg>.fgh");
    options.mask_documents = true;
    assert_string_equal(spell_epoch(foreign, options), "abc.>bc.- e.|fg>.-gh");

    /* The marks know that the first full stop is only text. */
    weft_pack_options lines = {.format = WEFT_INPUT_LINES, .sequence_length = 4};
    assert_ok(pack_letters("in", "a.c\nde\nfghij", "own", lines, NULL));
    assert_string_equal(spell_epoch(scratch_path("own"), options), "a.c.>.c.- e.|fg>.-gh");
    options.sequence_length = 7;
    assert_string_equal(spell_epoch(scratch_path("own"), options), "a.c.|de.>.c.-e.- fg>gh");
}

static void bad_requests_are_refused(void **state) {
    (void)state;
    copy_fixture("letters", "bad");
    opened o = open_loader("bad", pinned);
    weft_loader *other = NULL;
    assert_error(weft_loader_create(NULL, o.dataset, NULL, &other), WEFT_E_INVALID,
                 "not packed, so give a sequence length");
    const weft_example *examples = NULL;
    assert_error(weft_loader_read(o.loader, -1, 1, &examples), WEFT_E_RANGE, "number -1");
    assert_error(weft_loader_read(o.loader, INT64_MAX, 2, &examples), WEFT_E_RANGE, "2 examples");
    close_loader(o);
}

static void the_fingerprint_follows_the_examples(void **state) {
    (void)state;
    copy_fixture("letters", "here");
    copy_fixture("letters", "there/too");
    uint64_t usual = fingerprint_of("here", pinned);
    require(usual == fingerprint_of("there/too", pinned));
    const weft_loader_options others[] = {{.sequence_length = 4, .seed = 7},
                                          {.sequence_length = 5, .seed = 8},
                                          {.sequence_length = 5, .seed = 7, .mask_documents = true},
                                          {.sequence_length = 5, .seed = 7, .in_order = true}};
    for (size_t i = 0; i < WEFT_COUNT(others); i++)
        require(usual != fingerprint_of("here", others[i]));
    patch(scratch_path("there/too.bin"), 10, "\1", 1);
    require(usual != fingerprint_of("there/too", pinned));

    weft_pack_options pairs = {.prompt_field = "q", .answer_field = "a"};
    assert_ok(pack_letters("in", "{\"q\": \"ab\", \"a\": \"c\"}", "x", pairs, NULL));
    assert_ok(pack_letters("in", "{\"q\": \"a\", \"a\": \"bc\"}", "y", pairs, NULL));
    require(fingerprint_of("x", pinned) != fingerprint_of("y", pinned));
}

/* The pairs ab/cd, e/fgh and ij/a. The files stand for what users have stored, so they are never
 * made again. */
static void marks_of_the_first_format_load(void **state) {
    (void)state;
    weft_loader_options options = {.in_order = true, .mask_documents = true};
    assert_string_equal(spell_epoch(fixture_path("marked.v1"), options),
                        "abcd.|e>-cd.-f gh.|ija>h.--a.");
}

static ino_t inode_of(const char *path) {
    struct stat info;
    require(stat(path, &info) == 0);
    return info.st_ino;
}

static const char *shuffle_index_of(const char *prefix) {
    glob_t found;
    require(glob(text_of("%s.*.shuffle", prefix), 0, NULL, &found) == 0 && found.gl_pathc == 1);
    const char *file = text_of("%s", found.gl_pathv[0]);
    globfree(&found);
    return file;
}

static void the_index_is_reused_repaired_or_done_without(void **state) {
    (void)state;
    const char *prefix = scratch_path("kept");
    copy_fixture("letters", "kept");
    assert_string_equal(spell_epoch(prefix, pinned), FIRST_EPOCH);
    const char *file = shuffle_index_of(prefix);
    ino_t first = inode_of(file);
    assert_string_equal(spell_epoch(prefix, pinned), FIRST_EPOCH);
    require(inode_of(file) == first);

    patch(file, 45, "\7", 1);
    assert_string_equal(spell_epoch(prefix, pinned), FIRST_EPOCH);
    require(inode_of(file) != first && truncate(file, 50) == 0);
    assert_string_equal(spell_epoch(prefix, pinned), FIRST_EPOCH);
    /* Unlike a folder's mode, this stops root from writing too. */
    require(unlink(file) == 0 && mkdir(file, 0777) == 0);
    assert_string_equal(spell_epoch(prefix, pinned), FIRST_EPOCH);
}

/* Puts `value` in each word of the shuffle index in turn, with a checksum that fits. */
static void forge_each_word(const char *fixture, weft_loader_options options, int64_t value) {
    enum { HEADER = 40 };
    copy_fixture(fixture, fixture);
    const char *right = spell_epoch(scratch_path(fixture), options);
    const char *file = shuffle_index_of(scratch_path(fixture));
    weft_bytes index = {0};
    assert_ok(weft_file_read(file, 1 << 20, &index));
    int refusals = 0;
    for (size_t at = HEADER; at < index.size; at += sizeof value) {
        int64_t old = WEFT_UNALIGNED(int64_t, index.data + at, 0);
        memcpy(index.data + at, &value, sizeof value);
        uint64_t checksum = XXH3_64bits(index.data + HEADER, index.size - HEADER);
        memcpy(index.data + HEADER - sizeof checksum, &checksum, sizeof checksum);
        assert_ok(weft_file_write(file, index.data, index.size));
        memcpy(index.data + at, &old, sizeof old);
        opened o = open_loader(fixture, options);
        size_t count = (size_t)weft_loader_epoch_size(o.loader);
        weft_status status = weft_loader_read(o.loader, 0, count, &(const weft_example *){0});
        refusals += status != WEFT_OK;
        if (status)
            assert_error(status, WEFT_E_INVALID, "its shuffle index points outside the data");
        else /* No example needs this word. */
            assert_string_equal(spell(o.loader, 0, count), right);
        close_loader(o);
    }
    require(refusals > 0 && unlink(file) == 0);
    free(index.data);
}

static void a_forged_index_cannot_point_outside_the_data(void **state) {
    (void)state;
    static const int64_t values[] = {-1, 1000, INT64_MAX};
    for (size_t i = 0; i < WEFT_COUNT(values); i++) {
        forge_each_word("letters", pinned, values[i]);
        forge_each_word("letters_packed", (weft_loader_options){.seed = 1}, values[i]);
    }
}

static void nothing_piles_up(void **state) {
    (void)state;
    copy_fixture("letters", "pile");
    write_scratch("pile.mine.shuffle", "");
    size_t handles = count_files("/proc/self/fd/*");
    opened o = open_loader("pile", pinned);
    spell(o.loader, 0, 60);
    close_loader(o);
    assert_int_equal(count_files(scratch_path("pile.*.shuffle")), 2 + 1);
    for (uint64_t seed = 10; seed < 40; seed++)
        spell_epoch(scratch_path("pile"),
                    (weft_loader_options){.sequence_length = 5, .seed = seed});
    assert_int_equal(count_files(scratch_path("pile.*")), 2 + 17 + 1);
    assert_int_equal(count_files("/proc/self/fd/*"), handles);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_order_never_changes),
        cmocka_unit_test(marks_of_the_first_format_load),
        cmocka_unit_test(an_epoch_scores_every_token_once),
        cmocka_unit_test(documents_are_found_in_packed_data),
        cmocka_unit_test(bad_requests_are_refused),
        cmocka_unit_test(the_fingerprint_follows_the_examples),
        cmocka_unit_test(the_index_is_reused_repaired_or_done_without),
        cmocka_unit_test(a_forged_index_cannot_point_outside_the_data),
        cmocka_unit_test(nothing_piles_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
