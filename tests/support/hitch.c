#include "tests/support/hitch.h"

#include "runtime/context.h"

static struct {
    weft_context *context;
    const weft_collectives *real;
    weft_collectives hitched;
    void (*hitch)(weft_context *context);
    int rank, calls;
} plant;

static void count_call(const weft_meeting *meeting) {
    if (meeting->rank == plant.rank && ++plant.calls == 2)
        plant.hitch(plant.context);
}

static weft_status exchange(const weft_meeting *meeting, const weft_transfer *transfer,
                            const weft_address *slots) {
    count_call(meeting);
    return plant.real->exchange(meeting, transfer, slots);
}

static weft_status all_gather(const weft_meeting *meeting, weft_address to, weft_address from,
                              int64_t bytes) {
    count_call(meeting);
    return plant.real->all_gather(meeting, to, from, bytes);
}

void plant_hitch(weft_context *context, int rank, void (*hitch)(weft_context *context)) {
    if (context->collectives != &plant.hitched)
        plant.real = context->collectives;
    plant.hitched = *plant.real;
    plant.hitched.all_gather = all_gather;
    plant.hitched.exchange = exchange;
    plant.context = context;
    plant.hitch = hitch;
    plant.rank = rank;
    plant.calls = 0;
    context->collectives = &plant.hitched;
}
