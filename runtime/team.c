#include "runtime/team.h"

#include <pthread.h>

typedef struct member {
    weft_team *team;
    int rank;
    pthread_t thread;
    weft_status result;
} member;

struct weft_team {
    pthread_mutex_t lock;
    pthread_cond_t started, finished;
    weft_team_job job; /* Null tells the threads to end. */
    void *user;
    unsigned round;
    int size, busy;
    member members[];
};

static void *serve(void *argument) {
    member *self = argument;
    weft_team *team = self->team;
    pthread_mutex_lock(&team->lock);
    for (unsigned served = 0;; served++) {
        while (team->round == served)
            pthread_cond_wait(&team->started, &team->lock);
        if (!team->job)
            break;
        pthread_mutex_unlock(&team->lock);
        self->result = team->job(team->user, self->rank);
        pthread_mutex_lock(&team->lock);
        if (--team->busy == 0)
            pthread_cond_signal(&team->finished);
    }
    pthread_mutex_unlock(&team->lock);
    return NULL;
}

static void announce(weft_team *team, weft_team_job job, void *user) {
    pthread_mutex_lock(&team->lock);
    team->job = job;
    team->user = user;
    team->busy = team->size - 1;
    team->round++;
    pthread_cond_broadcast(&team->started);
    pthread_mutex_unlock(&team->lock);
}

weft_status weft_team_create(int ranks, weft_team **out) {
    weft_team *team = calloc(1, sizeof *team + (size_t)ranks * sizeof(member));
    if (!team)
        return weft_out_of_memory();
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->started, NULL);
    pthread_cond_init(&team->finished, NULL);
    for (team->size = 1; team->size < ranks; team->size++) {
        int rank = team->size;
        team->members[rank] = (member){.team = team, .rank = rank};
        if (pthread_create(&team->members[rank].thread, NULL, serve, &team->members[rank]) != 0) {
            weft_team_destroy(team);
            return WEFT_FAIL(WEFT_E_MEMORY, "cannot start a thread for rank %d", rank);
        }
    }
    *out = team;
    return WEFT_OK;
}

void weft_team_destroy(weft_team *team) {
    if (!team)
        return;
    announce(team, NULL, NULL);
    for (int rank = 1; rank < team->size; rank++)
        pthread_join(team->members[rank].thread, NULL);
    pthread_mutex_destroy(&team->lock);
    pthread_cond_destroy(&team->started);
    pthread_cond_destroy(&team->finished);
    free(team);
}

weft_status weft_team_run(weft_team *team, weft_team_job job, void *user) {
    announce(team, job, user);
    weft_status status = job(user, 0);
    pthread_mutex_lock(&team->lock);
    while (team->busy > 0)
        pthread_cond_wait(&team->finished, &team->lock);
    pthread_mutex_unlock(&team->lock);
    for (int rank = 1; rank < team->size; rank++) {
        weft_status other = team->members[rank].result;
        bool is_cause = weft_status_code(status) == WEFT_E_CANCELLED &&
                        weft_status_code(other) != WEFT_E_CANCELLED;
        status = is_cause ? weft_status_first(other, status) : weft_status_first(status, other);
    }
    return status;
}
