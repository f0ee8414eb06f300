// The hand-tuned twin of ../device-table.cu: same input, same checksum.
#include "rounds.cu"
