/* All of weft's API. These rules hold for every call, unless its own comment says otherwise.
 *
 * Errors.
 * - A call that can fail returns WEFT_OK or a status, which you own. The library never prints or
 *   exits.
 * - A failure makes null each pointer that the call would have given you through an argument.
 * - Options may be null, and so may an array whose count is 0. Any other null argument is
 *   WEFT_E_INVALID, or must not be passed if the call returns no status.
 *
 * Ownership.
 * - Arguments stay yours, and are needed only during the call. A handle that makes another, as a
 *   context makes a plan, must outlive it.
 * - A handle that comes through `out` is yours. Its type's _destroy releases it, and accepts null.
 *   _create makes one from its arguments, _open from files that it goes on reading, and _load from
 *   a file that it reads whole. _save writes a file, which appears whole or not at all.
 * - Text or an array that comes through a pointer without const is yours, for weft_free.
 * - A const pointer that a call gives belongs to the handle that was asked, and lasts until that
 *   changes or is destroyed. If there is no handle, it lasts for ever.
 *
 * Threads.
 * - Calls that take no handle, or only const ones, may run on any number of threads at once.
 * - A handle that is passed without const is for one thread at a time, and no other may use it
 *   meanwhile. Each header says where its handles allow more, or share something.
 * - Callbacks get their struct's `user`, and come on the thread that made the call. Those of one
 *   call or one context never overlap. They must not call into the handle or context that called
 *   them, or wait for a thread that does, except to cancel.
 * - Calls read environment variables, so do not change those meanwhile.
 *
 * Structs that start with `size` may gain members at their end. Set `size` to the struct's size and
 * the rest to zero, also in those that weft fills in. Zero is every option's default, and null
 * gives all defaults. Enums may gain values. */
#ifndef WEFT_WEFT_H
#define WEFT_WEFT_H

#include <weft/autograd.h>
#include <weft/cache.h>
#include <weft/check.h>
#include <weft/data.h>
#include <weft/forecast.h>
#include <weft/generate.h>
#include <weft/graph.h>
#include <weft/hub.h>
#include <weft/model.h>
#include <weft/runtime.h>
#include <weft/safetensors.h>
#include <weft/status.h>
#include <weft/tensor.h>
#include <weft/tokenizer.h>
#include <weft/train.h>
#include <weft/version.h>
#include <weft/world.h>

#endif
