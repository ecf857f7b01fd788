/* Modifiers that loads, stores, atomics and copies have in common. */
#ifndef GPUSIM_MEMORY_H
#define GPUSIM_MEMORY_H

#include "isa/lanes.h"
#include "machine/footprint.h"
#include "machine/races.h"

/* Takes a memory order and scope. Returns whether the access is stronger than a plain one. */
bool sim_take_ordering(sim_decoder *decoder);

/* Takes the hints to caches, which change nothing here. Call it after the other operands, since
 * a cache policy comes last. */
void sim_take_cache_hints(sim_decoder *decoder);

#endif
