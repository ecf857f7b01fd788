#include "tests/cli/invoke.h"

#include "base/text.h"

#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

child start(const char *arguments) {
    const char *line = text_of("exec \"$WEFT_TEST_COMMAND\" %s 2>stderr", arguments);
    const char *folder = scratch_path("");
    require(getenv("WEFT_TEST_COMMAND"));
    setenv("HF_HUB_OFFLINE", "1", 1);
    setenv("HF_HUB_CACHE", scratch_path("hub"), 1);
    int ends[2];
    require(pipe2(ends, O_CLOEXEC) == 0);
    pid_t id = fork();
    require(id >= 0);
    if (id == 0) {
        signal(SIGINT, SIG_DFL);
        if (dup2(ends[1], STDOUT_FILENO) >= 0 && chdir(folder) == 0)
            execl("/bin/sh", "sh", "-c", line, (char *)NULL);
        _exit(127);
    }
    close(ends[1]);
    return (child){id, ends[0]};
}

outcome finish(child running) {
    weft_text out = {0};
    if (running.out >= 0) {
        char chunk[4096];
        for (ssize_t size; (size = read(running.out, chunk, sizeof chunk)) > 0;)
            weft_text_append(&out, chunk, (size_t)size);
        close(running.out);
    }
    int status = 0;
    require(waitpid(running.id, &status, 0) == running.id);
    outcome result = {
        .status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
        .out = text_of("%s", out.items ? out.items : ""),
        .err = read_whole(scratch_path("stderr")),
    };
    weft_text_release(&out);
    return result;
}

outcome invoke(const char *arguments, ...) {
    va_list values;
    va_start(values, arguments);
    char line[2048];
    vsnprintf(line, sizeof line, arguments, values);
    va_end(values);
    return finish(start(line));
}

const char *check_success(outcome result, const char *file, int line) {
    if (result.status != 0 || *result.err)
        fail_at(file, line, "exit status %d: %s", result.status, result.err);
    return result.out;
}

const char *json_at(const char *text, const char *path) {
    json_t *root = json_loads(text, JSON_ALLOW_NUL, NULL);
    const json_t *value = root;
    char *rest = (char *)text_of("%s", path);
    for (const char *key; (key = strsep(&rest, "/"));)
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_get(value, key);
    if (!value)
        fail_at(__FILE__, __LINE__, "no %s in: %s", path, text);
    char *written = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    const char *result = text_of("%s", json_is_string(value) ? json_string_value(value) : written);
    free(written);
    json_decref(root);
    return result;
}

bool scratch_exists(const char *relative) {
    return access(scratch_path(relative), F_OK) == 0;
}
