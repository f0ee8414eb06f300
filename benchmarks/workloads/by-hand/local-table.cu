// The hand-tuned twin of ../local-table.cu: same input, same checksum.
#define BY_HAND
#include "../local-table.cu"
