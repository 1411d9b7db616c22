/* A draft policy guesses how a sequence goes on. Its guesses join the draft tree, which the model
 * checks, so a bad one costs time and never changes the output. Calls never overlap. */
#ifndef SPILLWAY_DRAFT_H
#define SPILLWAY_DRAFT_H

#include "spillway/plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

#define SPW_DRAFT_INTERFACE "spw.draft/1"

/* An invalid guess is dropped, with all that follow from it. This struct never grows. */
typedef struct spw_guess {
  int32_t token;
  int32_t parent;    /* an earlier guess, or -1 for the end of the history */
  float probability; /* that it is right, given that its parent is */
} spw_guess;

typedef struct spw_draft {
  uint32_t size;
  /* `history` is one sequence's prompt and output so far; calls for many sequences interleave.
   * Writes at most `capacity` guesses, and their number. */
  spw_status (*propose)(void* self, const int32_t* history, size_t length, spw_guess* guesses,
                        size_t capacity, size_t* count, spw_error* error);
} spw_draft;

#ifdef __cplusplus
}
#endif
#endif
