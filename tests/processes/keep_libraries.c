/* Preloaded under LeakSanitizer, which can name only libraries that are still loaded. */

__attribute__((visibility("default"))) int dlclose(void *library) {
    (void)library;
    return 0;
}
