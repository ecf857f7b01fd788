/* Which of a model's files to fetch, and when to ask the hub for them. */
#include "base/json.h"
#include "models/checkpoint.h"
#include "models/hub/cache.h"

#include <stdio.h>
#include <string.h>

/* Whether `path` is 1 to `most` names, joined by slashes, that are safe in paths and URLs. */
static bool is_plain_path(const char *path, int most) {
    size_t size = strspn(path, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-.");
    if (size == 0 || size > 200 || path[0] == '.' || path[0] == '-')
        return false;
    return path[size] == '\0' ||
           (path[size] == '/' && most > 1 && is_plain_path(path + size + 1, most - 1));
}

bool weft_hub_is_id(const char *text) {
    /* Two dashes stand for the slash in the cache. */
    return is_plain_path(text, 2) && !strstr(text, "--") && !strstr(text, "..");
}

typedef struct fetch {
    weft_hub_session *session;
    const char *commit;
    bool hub_failed; /* A request failed, and the cache has to do. */
} fetch;

/* Carries on with what is cached. */
static weft_status go_offline(fetch *f, weft_status reason) {
    weft_hub_session *session = f->session;
    session->offline = weft_arena_format(&session->strings, "%s", weft_status_message(reason));
    weft_status_free(reason);
    f->hub_failed = true;
    return session->offline ? WEFT_OK : weft_out_of_memory();
}

/* A failure of the hub's is not yet an error: the file may be one that the model can do without. */
static weft_status ask(fetch *f, const char *name, weft_hub_entry *entry) {
    weft_hub_file file = {.name = name};
    weft_status failure = weft_hub_look_up(f->session, f->commit, &file);
    if (failure)
        return go_offline(f, failure);
    *entry = file.exists ? WEFT_HUB_PRESENT : WEFT_HUB_ABSENT;
    return weft_hub_store(f->session, f->commit, &file);
}

/* Leaves the entry unknown only when offline. */
static weft_status obtain(fetch *f, const char *name, weft_hub_entry *entry) {
    WEFT_RETURN_IF(weft_hub_find(f->session, f->commit, name, entry));
    bool in_doubt =
        *entry == WEFT_HUB_UNKNOWN || (*entry == WEFT_HUB_ABSENT && f->session->options.refresh);
    return in_doubt && !f->session->offline ? ask(f, name, entry) : WEFT_OK;
}

static weft_status not_cached(const weft_hub_session *session, const char *what) {
    return WEFT_FAIL(WEFT_E_UNAVAILABLE, "%s is not in the cache %s and cannot be fetched: %s",
                     what, session->cache, session->offline);
}

static weft_status require_file(fetch *f, const char *name) {
    weft_hub_entry entry = WEFT_HUB_UNKNOWN;
    WEFT_RETURN_IF(obtain(f, name, &entry));
    WEFT_EXPECT(entry != WEFT_HUB_ABSENT, WEFT_E_NOT_FOUND, "the model has no %s", name);
    return entry == WEFT_HUB_PRESENT ? WEFT_OK : not_cached(f->session, name);
}

static weft_status require_shards(fetch *f) {
    const char *folder = NULL;
    const char *path = NULL;
    WEFT_RETURN_IF(weft_hub_snapshot(f->session, f->commit, &folder));
    WEFT_HUB_FORMAT(f->session, path, "%s/%s", folder, WEFT_SHARD_INDEX_FILE);

    weft_status status = WEFT_OK;
    json_t *index = NULL;
    json_t *map = NULL;
    json_t *shards = json_object(); /* As a set. */
    const char *key;
    const json_t *value;
    WEFT_TRY(weft_json_read(path, &index));
    WEFT_TRY_IN(weft_json_object(index, "weight_map", WEFT_REQUIRED, &map), "%s", path);
    json_object_foreach(map, key, value) {
        const char *name = json_string_value(value);
        WEFT_REQUIRE(name && is_plain_path(name, 1), WEFT_E_INVALID,
                     "%s: weight_map: \"%s\" must name a file in the model's folder", path, key);
        WEFT_REQUIRE(json_object_set_new(shards, name, json_null()) == 0, WEFT_E_MEMORY,
                     "out of memory");
    }
    json_object_foreach(shards, key, value) {
        WEFT_TRY(require_file(f, key));
    }
done:
    json_decref(shards);
    json_decref(index);
    return status;
}

static weft_status require_weights(fetch *f) {
    weft_hub_entry whole = WEFT_HUB_UNKNOWN;
    weft_hub_entry index = WEFT_HUB_UNKNOWN;
    WEFT_RETURN_IF(weft_hub_find(f->session, f->commit, WEFT_WEIGHTS_FILE, &whole));
    WEFT_RETURN_IF(weft_hub_find(f->session, f->commit, WEFT_SHARD_INDEX_FILE, &index));
    if (index != WEFT_HUB_PRESENT)
        WEFT_RETURN_IF(obtain(f, WEFT_WEIGHTS_FILE, &whole));
    if (whole == WEFT_HUB_PRESENT)
        return WEFT_OK;
    WEFT_RETURN_IF(obtain(f, WEFT_SHARD_INDEX_FILE, &index));
    if (index == WEFT_HUB_PRESENT)
        return require_shards(f);
    WEFT_EXPECT(whole != WEFT_HUB_ABSENT || index != WEFT_HUB_ABSENT, WEFT_E_NOT_FOUND,
                "the model has neither %s nor %s, and weft reads no other kind of checkpoint: "
                "convert a pickle to safetensors, or name the model that a GGUF was made from",
                WEFT_WEIGHTS_FILE, WEFT_SHARD_INDEX_FILE);
    return not_cached(f->session, "the checkpoint");
}

/* Sets the commit from the hub's reply about config.json, which every model has. */
static weft_status resolve(fetch *f) {
    weft_hub_session *session = f->session;
    if (session->offline)
        return f->commit ? WEFT_OK : not_cached(session, "the model");
    weft_hub_file config = {.name = "config.json"};
    weft_status failure = weft_hub_look_up(session, session->options.revision, &config);
    if (failure)
        return f->commit ? go_offline(f, failure) : failure;
    WEFT_EXPECT(config.exists, WEFT_E_NOT_FOUND, "%s has no such model, or it has no config.json",
                session->endpoint);
    f->commit = config.commit;
    return weft_hub_store(session, f->commit, &config);
}

static weft_status name_repository(weft_hub_session *session) {
    const char *id = session->id;
    WEFT_EXPECT(weft_hub_is_id(id), WEFT_E_INVALID, "a model's id looks like organisation/name");
    WEFT_EXPECT(is_plain_path(session->options.revision, 8), WEFT_E_INVALID,
                "\"%s\" is not the name of a revision", session->options.revision);
    const char *slash = strchr(id, '/');
    if (slash)
        WEFT_HUB_FORMAT(session, session->repository, "models--%.*s--%s", (int)(slash - id), id,
                        slash + 1);
    else
        WEFT_HUB_FORMAT(session, session->repository, "models--%s", id);
    return WEFT_OK;
}

static weft_status fetch_model(weft_hub_session *session, const char **folder) {
    const weft_hub_options *options = &session->options;
    const char *cached = options->revision;
    if (!weft_hub_is_hex(cached, 40, 40))
        WEFT_RETURN_IF(weft_hub_read_ref(session, &cached));
    fetch f = {.session = session, .commit = cached};
    if (!cached || options->refresh)
        WEFT_RETURN_IF(resolve(&f));

    weft_hub_entry optional = WEFT_HUB_UNKNOWN;
    WEFT_RETURN_IF(require_file(&f, "config.json"));
    WEFT_RETURN_IF(obtain(&f, "generation_config.json", &optional));
    WEFT_RETURN_IF(obtain(&f, "tokenizer.json", &optional));
    static const char *const chat_files[] = {"tokenizer_config.json", "special_tokens_map.json",
                                             "chat_template.jinja"};
    for (size_t i = 0; options->with_chat_files && i < WEFT_COUNT(chat_files); i++)
        WEFT_RETURN_IF(obtain(&f, chat_files[i], &optional));
    if (!options->skip_weights)
        WEFT_RETURN_IF(require_weights(&f));
    /* Last, so that a refresh that is cut short leaves the older commit in use. */
    if (!cached || strcmp(cached, f.commit) != 0)
        WEFT_RETURN_IF(weft_hub_write_ref(session, f.commit));

    if (f.hub_failed && options->log) {
        const char *warning = NULL;
        WEFT_HUB_FORMAT(session, warning, "%s: using what is cached: %s", session->id,
                        session->offline);
        options->log(options->user, WEFT_LOG_WARNING, warning);
    }
    return weft_hub_snapshot(session, f.commit, folder);
}

weft_status weft_hub_fetch(const char *id, const weft_hub_options *options, char **folder) {
    WEFT_NEED_OUT(folder);
    WEFT_NEED(id);
    weft_status status = WEFT_OK;
    weft_hub_session session = {.id = id};
    const char *snapshot = "";
    WEFT_TRY(weft_options_read(&session.options, sizeof session.options, options));
    if (!session.options.revision)
        session.options.revision = "main";
    WEFT_TRY(name_repository(&session));
    WEFT_TRY(weft_hub_configure(&session));
    WEFT_TRY(fetch_model(&session, &snapshot));
    WEFT_REQUIRE((*folder = strdup(snapshot)) != NULL, WEFT_E_MEMORY, "out of memory");
done:
    weft_hub_disconnect(&session);
    weft_arena_release(&session.strings);
    return weft_status_wrap(status, "%s", id);
}

weft_status weft_hub_describe(char **out) {
    WEFT_NEED_OUT(out);
    weft_hub_session session = {0};
    weft_status status = weft_hub_configure(&session);
    if (!status && asprintf(out, "%s, %s a token; cache in %s%s%s", session.endpoint,
                            session.token ? "with" : "without", session.cache,
                            session.offline ? "; offline, as " : "",
                            session.offline ? session.offline : "") < 0)
        status = weft_out_of_memory();
    weft_arena_release(&session.strings);
    return status;
}
