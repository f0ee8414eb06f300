/* The C ABI of cbank's dynamic constant memory. CUDA C++ has <cbank/arena.cuh> on top of it.
 *
 * Any thread may make any call, except that a binding ends in the thread that began it. A function that fails
 * leaves a null handle in `out`. The functions that destroy a handle accept null. */
#ifndef CBANK_ARENA_H
#define CBANK_ARENA_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum cbank_status {
  CBANK_OK = 0,
  CBANK_INVALID_ARGUMENT = 1,
  /* The tables do not fit in the arena together. */
  CBANK_DOES_NOT_FIT = 2,
  /* This thread has a binding that is in the way, or the stream is being captured. */
  CBANK_INVALID_STATE = 3,
  CBANK_CUDA_ERROR = 4,
  /* A fault in cbank. */
  CBANK_INTERNAL_ERROR = 5
} cbank_status;

typedef struct cbank_table cbank_table;
typedef struct cbank_arena cbank_arena;
typedef struct cbank_binding cbank_binding;
typedef struct cbank_snapshot cbank_snapshot;

/* What cudaStream_t and CUstream point to. Null is the legacy default stream. */
struct CUstream_st;

/* The bytes of a kernel's cbank::view parameter. */
typedef struct cbank_view {
  unsigned opaque[4];
} cbank_view;

/* Describes this thread's latest failure. The text lasts until its next one. */
const char *cbank_last_error(void);

/* Copies `count` elements to a new table. Tables live on the host, and belong to no arena or device. */
cbank_status cbank_table_create(const void *values, size_t count, size_t element_size, cbank_table **out);
/* Overwrites `count` elements from `start` on, for the bindings that begin from now on. */
cbank_status cbank_table_update(cbank_table *table, size_t start, const void *values, size_t count);
cbank_status cbank_table_destroy(cbank_table *table);

/* Finds the variable that `symbol` stands for in the current context, and first sets a context if there is none.
 * It returns null, or a description of its failure. It must not call cbank. */
typedef const char *(*cbank_locate)(const void *symbol, void **address, size_t *size);

/* An arena for a variable that CBANK_ARENA declared. The variable's module, and every context that it is used
 * in, must outlive the arena and its snapshots. cudaDeviceReset does no harm between bindings. */
cbank_status cbank_arena_create(cbank_locate locate, const void *symbol, cbank_arena **out);
/* The last of a variable's arenas and snapshots to be destroyed waits for its launches. */
cbank_status cbank_arena_destroy(cbank_arena *arena);

/* Brings the tables into the current device's bank, for launches on `stream` until cbank_unbind.
 * Until then the stream must exist and must not begin a capture, and other threads wait to bind. */
cbank_status cbank_bind(const cbank_arena *arena, struct CUstream_st *stream, const cbank_table *const *tables,
                        size_t count, cbank_binding **out);
cbank_status cbank_binding_view(const cbank_binding *binding, const cbank_table *table, cbank_view *out);
/* The binding is gone even if this fails. */
cbank_status cbank_unbind(cbank_binding *binding);

/* Keeps the tables' present values in the current device's bank, for a graph that is about to be captured. */
cbank_status cbank_pin(const cbank_arena *arena, struct CUstream_st *stream, const cbank_table *const *tables,
                       size_t count, cbank_snapshot **out);
cbank_status cbank_snapshot_view(const cbank_snapshot *snapshot, const cbank_table *table, cbank_view *out);
/* Begins a binding within which to launch the graph. The snapshot's device must be current. */
cbank_status cbank_snapshot_bind(const cbank_snapshot *snapshot, struct CUstream_st *stream, cbank_binding **out);
cbank_status cbank_snapshot_destroy(cbank_snapshot *snapshot);

#ifdef __cplusplus
}
#endif

#endif
