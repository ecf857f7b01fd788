#include "tests/manual/pages.h"

#include <glob.h>
#include <string.h>

enum { MOST_PAGES = 64 };

/* `fence` is the line feed before a block. */
static bool is_excused(const char *text, const char *fence) {
    static const char excuse[] = "<!-- not run: ";
    const char *line = fence;
    while (line > text && line[-1] != '\n')
        line--;
    return strncmp(line, excuse, strlen(excuse)) == 0;
}

void read_page(const char *name, page *out) {
    *out = (page){name, read_whole(source_path(name))};
    for (const char *at = out->text; (at = strstr(at, "\n```"));) {
        const char *language = at + strlen("\n```"), *body = strchr(language, '\n');
        const char *end = body ? strstr(body, "\n```") : NULL;
        require(end && out->count < MOST_BLOCKS);
        out->blocks[out->count++] =
            (block){text_of("%.*s", (int)(body - language), language),
                    text_of("%.*s", (int)(end - body), body + 1), is_excused(out->text, at)};
        at = end + strlen("\n```");
    }
}

int test_each_page(const char *group, CMUnitTestFunction test) {
    static page pages[MOST_PAGES];
    glob_t found;
    require(glob(source_path("docs/*.md"), 0, NULL, &found) == 0 && found.gl_pathc < MOST_PAGES);
    read_page("README.md", &pages[0]);
    for (size_t i = 0; i < found.gl_pathc; i++)
        read_page(text_of("docs%s", strrchr(found.gl_pathv[i], '/')), &pages[i + 1]);
    size_t count = found.gl_pathc + 1;
    globfree(&found);
    return run_table(group, pages, sizeof *pages, count, test);
}
