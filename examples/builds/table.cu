// One unit defines the table and another reads it, which takes separable compilation.
__constant__ unsigned table[256];

cudaError_t upload_table(const unsigned *entries) { return cudaMemcpyToSymbol(table, entries, sizeof table); }
