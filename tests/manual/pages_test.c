/* The manual's code is cut from programs that are built and run, and its links lead somewhere. */
#include "base/json.h"
#include "tests/manual/pages.h"

#include <ctype.h>
#include <glob.h>
#include <string.h>
#include <unistd.h>

/* Indentation and line breaks may differ. */
static char *without_spaces(const char *text) {
    char *packed = strdup(text), *end = packed;
    require(packed);
    for (; *text; text++)
        if (!isspace((unsigned char)*text))
            *end++ = *text;
    *end = 0;
    return packed;
}

static bool is_excerpt(const char *code) {
    static const char sources[] =
        "{examples,graph/ops,passes,models/architectures,tests/*,tests/install/*}/*.{c,py,txt}";
    glob_t found;
    require(glob(source_path(sources), GLOB_BRACE, NULL, &found) == 0);
    char *wanted = without_spaces(code);
    bool occurs = false;
    for (size_t i = 0; i < found.gl_pathc && !occurs; i++) {
        char *whole = without_spaces(read_whole(found.gl_pathv[i]));
        occurs = strstr(whole, wanted) != NULL;
        free(whole);
    }
    free(wanted);
    globfree(&found);
    return occurs;
}

static bool is_among(const char *language, const char *languages) {
    return strstr(languages, text_of(" %s ", language)) != NULL;
}

static void its_code_is_tested(void **state) {
    const page *shown = *state;
    for (const block *b = shown->blocks; b < shown->blocks + shown->count; b++) {
        if (!is_among(b->language, " sh console text json c python cmake "))
            fail_at(__FILE__, __LINE__, "no test knows blocks of \"%s\":\n%s", b->language,
                    b->text);
        if (is_among(b->language, " c python cmake ") && !is_excerpt(b->text))
            fail_at(__FILE__, __LINE__, "no program has this code:\n%s", b->text);
        if (strcmp(b->language, "json") == 0) {
            json_t *root = json_loads(b->text, 0, NULL);
            assert_non_null(root);
            json_decref(root);
        }
    }
}

/* Headings become anchors as on GitHub. */
static bool has_anchor(const char *text, const char *anchor) {
    for (const char *at = text; (at = strstr(at, "# ")); at++) {
        const char *due = anchor, *title = at + 2;
        for (; *title != '\n'; title++) {
            int letter = *title == ' ' ? '-' : tolower((unsigned char)*title);
            if (letter == *due)
                due++;
            else if (isalnum(letter) || letter == '-')
                break;
        }
        if (*title == '\n' && !*due)
            return true;
    }
    return false;
}

static void its_links_lead_somewhere(void **state) {
    const page *shown = *state;
    for (const char *at = shown->text; (at = strstr(at, "](")); at++) {
        const char *link = text_of("%.*s", (int)strcspn(at + 2, ")"), at + 2);
        const char *anchor = strchr(link, '#');
        int length = (int)strcspn(link, "#");
        if (strncmp(link, "http", strlen("http")) == 0)
            continue;
        const char *path = source_path(
            length ? text_of("%s%.*s", strchr(shown->name, '/') ? "docs/" : "", length, link)
                   : shown->name);
        if (access(path, R_OK) != 0 || (anchor && !has_anchor(read_whole(path), anchor + 1)))
            fail_at(__FILE__, __LINE__, "the link %s leads nowhere", link);
    }
    if (strchr(shown->name, '/'))
        assert_contains(read_whole(source_path("README.md")), text_of("(%s)", shown->name));
}

int main(void) {
    return test_each_page("code", its_code_is_tested) +
           test_each_page("links", its_links_lead_somewhere);
}
