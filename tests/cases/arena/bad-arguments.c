/* Kind: a C program that gives the ABI bad arguments.
 * Right behaviour: a status and a message for each, and no crash.
 * Expected, with or without a GPU: "ok". */
#include <cbank/arena.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define EXPECT(call, status, words) \
  if ((call) != (status) || !strstr(cbank_last_error(), words)) return printf("WRONG: %s: %s\n", #call, cbank_last_error()), 1

static const char *nowhere(const void *symbol, void **address, size_t *size) {
  (void)symbol, (void)address, (void)size;
  return "no driver knows it";
}

int main(void) {
  const int values[3] = {1, 2, 3};
  cbank_table *table;
  cbank_arena *arena;
  cbank_binding *binding;
  cbank_view view;
  EXPECT(cbank_table_create(NULL, 3, 4, &table), CBANK_INVALID_ARGUMENT, "`values` is null");
  EXPECT(cbank_table_create(values, 3, 0, &table), CBANK_INVALID_ARGUMENT, "3 elements of 0 bytes");
  EXPECT(cbank_table_create(values, SIZE_MAX, 4, &table), CBANK_INVALID_ARGUMENT, "no table has");
  EXPECT(cbank_table_create(values, SIZE_MAX, 1, &table), CBANK_INVALID_ARGUMENT, "cannot be");
  EXPECT(cbank_table_create(values, 3, 4, NULL), CBANK_INVALID_ARGUMENT, "`out` is null");
  EXPECT(cbank_table_update(table, 0, values, 1), CBANK_INVALID_ARGUMENT, "`table` is null");

  EXPECT(cbank_table_create(values, 3, 4, &table), CBANK_OK, "");
  EXPECT(cbank_table_update(table, 1, values, 2), CBANK_OK, "");
  EXPECT(cbank_table_update(table, 3, NULL, 0), CBANK_OK, "");
  EXPECT(cbank_table_update(table, 2, values, 2), CBANK_INVALID_ARGUMENT, "2 elements at 2");
  EXPECT(cbank_table_update(table, SIZE_MAX, values, 2), CBANK_INVALID_ARGUMENT, "a table of 3");
  EXPECT(cbank_table_update(table, 0, NULL, 2), CBANK_INVALID_ARGUMENT, "`values` is null");

  EXPECT(cbank_arena_create(NULL, NULL, &arena), CBANK_INVALID_ARGUMENT, "`locate` is null");
  EXPECT(cbank_bind(arena, NULL, NULL, 0, &binding), CBANK_INVALID_ARGUMENT, "`arena` is null");
  EXPECT(cbank_arena_create(nowhere, NULL, &arena), CBANK_OK, "");
  EXPECT(cbank_bind(arena, NULL, NULL, 1, &binding), CBANK_INVALID_ARGUMENT, "`tables` is null");
  EXPECT(cbank_bind(arena, NULL, NULL, 0, &binding), CBANK_CUDA_ERROR, "driver");
  EXPECT(cbank_binding_view(binding, table, &view), CBANK_INVALID_ARGUMENT, "`binding` is null");
  EXPECT(cbank_snapshot_bind(NULL, NULL, &binding), CBANK_INVALID_ARGUMENT, "`snapshot` is null");
  EXPECT(cbank_unbind(binding), CBANK_OK, "");
  EXPECT(cbank_arena_destroy(arena), CBANK_OK, "");
  EXPECT(cbank_table_destroy(table), CBANK_OK, "");
  return puts("ok"), 0;
}
