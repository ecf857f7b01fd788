/* The version of these headers; weft_version gives that of the library that is loaded. A program
 * runs with any library of the same major version that is no older. See docs/install.md. */
#ifndef WEFT_VERSION_H
#define WEFT_VERSION_H

#define WEFT_VERSION_MAJOR 1
#define WEFT_VERSION_MINOR 0
#define WEFT_VERSION_PATCH 0

#endif
