#include "tests/text/mock_hub.h"

#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* The storage also answers on the hub's port, to stand for another host. */
#define STORAGE_BY_NAME "/storage/"

enum { HUB, STORAGE };

static pid_t server;
static int ports[2];
static bool has_fresh_link;

typedef struct request {
    int socket;
    char method[8], path[256], token[64];
    size_t from;
} request;

static int listen_on_loopback(int *port) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    require(listener >= 0);
    require(bind(listener, (struct sockaddr *)&address, size) == 0 && listen(listener, 16) == 0);
    require(getsockname(listener, (struct sockaddr *)&address, &size) == 0);
    *port = ntohs(address.sin_port);
    return listener;
}

static request read_request(int socket) {
    char text[4096] = "";
    size_t size = 0;
    while (!strstr(text, "\r\n\r\n") && size + 1 < sizeof text && read(socket, text + size, 1) == 1)
        size++;
    request r = {.socket = socket, .token = "none"};
    sscanf(text, "%7s %255s", r.method, r.path);
    const char *range = strstr(text, "Range: bytes=");
    const char *token = strstr(text, "Authorization: Bearer ");
    if (range)
        r.from = strtoul(strchr(range, '=') + 1, NULL, 10);
    if (token)
        sscanf(token, "Authorization: Bearer %63s", r.token);
    return r;
}

/* `head` is the status and any headers. */
static void reply(const request *r, const char *head, const char *body, size_t most) {
    dprintf(r->socket, "HTTP/1.1 %s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n", head,
            strlen(body));
    if (strcmp(r->method, "GET") == 0)
        dprintf(r->socket, "%.*s", most ? (int)most : (int)strlen(body), body);
}

static const mock_file *find_file(const mock_hub *hub, const request *r) {
    const char *slash = strrchr(r->path, '/');
    for (size_t i = 0; slash && i < WEFT_COUNT(hub->files) && hub->files[i].name; i++)
        if (strcmp(slash + 1, hub->files[i].name) == 0)
            return &hub->files[i];
    return NULL;
}

/* Retry-After spares tests the waits between attempts. */
static void serve_storage(const mock_hub *hub, const request *r) {
    const char *contents = find_file(hub, r)->contents;
    size_t size = strlen(contents), from = r->from + (size_t)hub->range_shift;
    if (hub->links_expire && !has_fresh_link)
        reply(r, "403 Expired", "", 0);
    else if (r->from && !hub->ignores_range)
        reply(r,
              text_of("206 Partial\r\nRetry-After: 0\r\nContent-Range: bytes %zu-%zu/%zu", from,
                      size - 1, size),
              contents + from, hub->cut_after);
    else
        reply(r, "200 OK\r\nRetry-After: 0", contents, hub->cut_after);
    has_fresh_link = false;
    if (hub->resets)
        setsockopt(r->socket, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
}

static const char *new_link(const mock_hub *hub, const mock_file *file) {
    has_fresh_link = true;
    if (hub->link == OTHER_HOST)
        return text_of("http://localhost:%d" STORAGE_BY_NAME "%s", ports[HUB], file->name);
    const char *user = hub->link == HUB_AS_USER ? text_of("127.0.0.1:%d@", ports[HUB]) : "";
    return text_of("http://%s127.0.0.1:%d/%s", user, ports[STORAGE], file->name);
}

static void serve_hub(mock_hub *hub, const request *r) {
    const mock_file *file = find_file(hub, r);
    const char *commit = hub->commit ? hub->commit : MOCK_COMMIT;
    if (hub->refusals-- > 0)
        reply(r, hub->refusal, "refused", 0);
    else if (!strstr(r->path, "/org/model/"))
        reply(r, "401 Unauthorized\r\nX-Error-Code: RepoNotFound", "", 0);
    else if (!file)
        reply(r,
              hub->is_mirror
                  ? "404 Not Found"
                  : text_of("404 Not Found\r\nX-Error-Code: EntryNotFound\r\nX-Repo-Commit: %s",
                            commit),
              "", 0);
    else if (!strstr(file->name, ".json"))
        reply(r,
              text_of("302 Found\r\nLocation: %s\r\nX-Repo-Commit: %s\r\n"
                      "ETag: \"of-the-redirect\"\r\nX-Linked-Etag: \"%s\"\r\nX-Linked-Size: %zu",
                      new_link(hub, file), commit, file->blob, strlen(file->contents)),
              "moved", 0);
    else if (!strstr(r->path, "/cached/"))
        reply(r, text_of("307 Moved\r\nLocation: /cached/org/model/%s", file->name), "moved", 0);
    else
        reply(r, text_of("200 OK\r\nX-Repo-Commit: %s\r\nETag: W/\"%s\"", commit, file->blob),
              file->contents, 0);
}

static void serve(mock_hub hub, struct pollfd listeners[2]) {
    FILE *log = fopen(scratch_path("requests"), "a");
    while (log && poll(listeners, 2, -1) > 0) {
        bool is_storage = listeners[1].revents != 0;
        request r = read_request(accept(listeners[is_storage].fd, NULL, NULL));
        is_storage |= strstr(r.path, STORAGE_BY_NAME) != NULL;
        fprintf(log, "%s %s %s from=%zu token=%s\n", is_storage ? "storage" : "hub", r.method,
                r.path, r.from, r.token);
        fflush(log);
        if (is_storage)
            serve_storage(&hub, &r);
        else
            serve_hub(&hub, &r);
        close(r.socket);
    }
    _exit(1);
}

void start_hub(const mock_hub *hub) {
    stop_hub();
    write_scratch("requests", "");
    struct pollfd listeners[2];
    for (size_t i = 0; i < 2; i++)
        listeners[i] = (struct pollfd){.fd = listen_on_loopback(&ports[i]), .events = POLLIN};
    setenv("HF_ENDPOINT", text_of("http://127.0.0.1:%d/", ports[HUB]), 1);
    server = fork();
    require(server >= 0);
    if (server == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        signal(SIGPIPE, SIG_IGN);
        serve(*hub, listeners);
    }
    close(listeners[0].fd);
    close(listeners[1].fd);
}

void stop_hub(void) {
    if (server > 0) {
        kill(server, SIGKILL);
        waitpid(server, NULL, 0);
    }
    server = 0;
}

const char *hub_requests(void) {
    return read_whole(scratch_path("requests"));
}
