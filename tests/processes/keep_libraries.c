/* Preloaded under LeakSanitizer, which can tell whose a leak is only while that library is loaded.
 */

__attribute__((visibility("default"))) int dlclose(void *library) {
    (void)library;
    return 0;
}
