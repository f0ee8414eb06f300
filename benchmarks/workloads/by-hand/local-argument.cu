// The hand-tuned twin of ../local-argument.cu: same input, same checksum.
#define BY_HAND
#include "../local-argument.cu"
