#ifndef WEFT_TESTS_CPU_THREADS_H
#define WEFT_TESTS_CPU_THREADS_H

/* Fails unless the sketch matches the reference on 1, 2, 3 and 6 threads, and a second run on each
 * gives the same bits. */
void assert_agrees_on_threads(const char *graph);

#endif
