#include "tests/processes/hitch.h"

#include "runtime/context.h"

static struct {
    weft_context *context;
    const weft_collectives *real;
    weft_collectives hitched;
    void (*hitch)(weft_context *context);
    int rank, gathers;
} plant;

static weft_status all_gather(const weft_meeting *meeting, weft_address to, weft_address from,
                              int64_t bytes) {
    if (meeting->rank == plant.rank && ++plant.gathers == 2)
        plant.hitch(plant.context);
    return plant.real->all_gather(meeting, to, from, bytes);
}

void plant_hitch(weft_context *context, int rank, void (*hitch)(weft_context *context)) {
    if (context->collectives != &plant.hitched)
        plant.real = context->collectives;
    plant.hitched = *plant.real;
    plant.hitched.all_gather = all_gather;
    plant.context = context;
    plant.hitch = hitch;
    plant.rank = rank;
    plant.gathers = 0;
    context->collectives = &plant.hitched;
}
