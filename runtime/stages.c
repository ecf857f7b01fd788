/* The passes that a context runs: the user's, then weft's own. */
#include "runtime/context.h"

#include <string.h>

static weft_status run_user_pass(const weft_pass *pass, weft_graph *draft,
                                 const weft_pass_target *target) {
    (void)target;
    const weft_user_pass *user_pass = pass->data;
    return user_pass->run(user_pass->user, draft);
}

static weft_stage *stage_named(const weft_context *context, const char *name) {
    for (size_t i = 0; name && i < context->stages.count; i++)
        if (strcmp(context->stages.items[i].pass.name, name) == 0)
            return &context->stages.items[i];
    return NULL;
}

static weft_status unknown_pass(const weft_context *context, const char *name) {
    weft_text names = {0};
    for (size_t i = 0; i < context->stages.count; i++)
        weft_text_printf(&names, "%s%s", i ? ", " : "", context->stages.items[i].pass.name);
    weft_status status = WEFT_FAIL(WEFT_E_INVALID, "unknown pass \"%s\": the passes are %s",
                                   name ? name : "", names.items ? names.items : "");
    weft_text_release(&names);
    return status;
}

static weft_status add_stage(weft_context *context, weft_pass pass) {
    WEFT_EXPECT(!stage_named(context, pass.name), WEFT_E_INVALID, "two passes are called \"%s\"",
                pass.name);
    return WEFT_PUSH(&context->stages, (weft_stage){.pass = pass});
}

static weft_status add_user_pass(weft_context *context, const weft_user_pass *given) {
    /* The name goes into the names of dump files. */
    WEFT_EXPECT(given->name && given->name[0] && !strchr(given->name, '/') && given->run,
                WEFT_E_INVALID, "a pass needs a function, and a name without a slash");
    weft_pass pass = {.name = weft_arena_format(&context->arena, "%s", given->name),
                      .run = run_user_pass,
                      .data = weft_arena_copy(&context->arena, given, sizeof *given)};
    return pass.name && pass.data ? add_stage(context, pass) : weft_out_of_memory();
}

static weft_status read_fault(weft_context *context, const char *fault) {
    static const char *const prefixes[] = {[WEFT_SABOTAGE_REWRITE] = "rewrite:",
                                           [WEFT_SABOTAGE_KERNEL] = "kernel:",
                                           [WEFT_SABOTAGE_VALUES] = "values:"};
    for (weft_sabotage kind = WEFT_SABOTAGE_REWRITE; kind <= WEFT_SABOTAGE_VALUES; kind++) {
        size_t length = strlen(prefixes[kind]);
        if (strncmp(fault, prefixes[kind], length) != 0)
            continue;
        weft_stage *stage = stage_named(context, fault + length);
        if (!stage)
            return unknown_pass(context, fault + length);
        stage->sabotage = kind;
        return WEFT_OK;
    }
    return WEFT_FAIL(WEFT_E_INVALID, "\"%s\" is not rewrite:PASS, kernel:PASS or values:PASS",
                     fault);
}

weft_status weft_context_set_stages(weft_context *context) {
    const weft_context_options *options = &context->options;
    WEFT_EXPECT((options->passes || !options->pass_count) &&
                    (options->disabled_passes || !options->disabled_pass_count),
                WEFT_E_INVALID, "options: passes or disabled_passes are counted, but null");
    for (size_t i = 0; i < options->pass_count; i++)
        WEFT_RETURN_IF(add_user_pass(context, &options->passes[i]));
    for (const weft_pass *const *pass = weft_pipeline; *pass; pass++)
        WEFT_RETURN_IF(add_stage(context, **pass));
    for (size_t i = 0; i < options->disabled_pass_count; i++) {
        weft_stage *stage = stage_named(context, options->disabled_passes[i]);
        if (!stage)
            return unknown_pass(context, options->disabled_passes[i]);
        WEFT_EXPECT(stage->pass.run != weft_pass_autodiff.run, WEFT_E_INVALID,
                    "the pass %s cannot be disabled: it runs only if gradients are asked for",
                    stage->pass.name);
        WEFT_EXPECT(stage->pass.run != weft_pass_quantise_attention.run, WEFT_E_INVALID,
                    "the pass %s cannot be disabled: it acts only on the attribute \"fp8\"",
                    stage->pass.name);
        WEFT_EXPECT(!stage->pass.required || context->ranks == 1, WEFT_E_INVALID,
                    "the pass %s cannot be disabled on %d ranks", stage->pass.name, context->ranks);
        stage->disabled = true;
    }
    const char *fault = getenv("WEFT_FAULT");
    return fault && fault[0] ? weft_status_wrap(read_fault(context, fault), "WEFT_FAULT") : WEFT_OK;
}
