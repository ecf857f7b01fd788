/* Prints text from a file so that a terminal shows it and does not obey it. */
#ifndef WEFT_CLI_REPORT_TERMINAL_H
#define WEFT_CLI_REPORT_TERMINAL_H

enum { SCREEN_WIDTH = 100 };

/* Returns the columns that it took. */
int print_whole(const char *text);

/* Fills exactly `width` columns. A longer text loses its middle, since labels differ at the ends.
 */
void print_cell(const char *text, int width);

/* The same, but ends the line instead of filling it. */
void print_name(const char *text, int width);

/* Fills lines that start with `indent` spaces. After `most_lines`, "..." stands for the rest. */
void print_wrapped(const char *text, int indent, int most_lines);

#endif
