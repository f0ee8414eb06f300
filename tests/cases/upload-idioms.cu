// Kind: correct uses of constants that look like the mistakes of upload-mistakes.cu. Each has its own symbol and kernel.
// Right behaviour:
//  - watch: no warning, also in a build with `-Xcompiler -no-pie`, whose addresses are small numbers.
// Expected on a GPU: "ok".
#include <cstdio>
#include <cstring>
#include <thread>
#include <vector>

float *out, *pinned;
cudaStream_t a, b;
std::vector<float> ramp(4096, 1.5f);
constexpr auto up = cudaMemcpyHostToDevice;
template <class Symbol> float *address(Symbol &symbol) {
  void *address;
  return cudaGetSymbolAddress(&address, symbol), (float *)address;
}

// Tables with room to spare.
__constant__ float roomy[64], pair_only[8];
__constant__ char text[64];
__constant__ int dimensions[8];
struct Options { int mode; float scale, extra[6]; };
__constant__ Options options;
__global__ void use_roomy(float *data, int radius) {
  float sum = 0;
  for (int i = 0; i < radius; i++) sum += roomy[i] * data[i];
  data[64] = sum;
}
__global__ void use_pair_only(float *data, int order) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 8; i++)
    if (i < order) sum = sum * data[0] + pair_only[i];
  data[64] = sum;
}
__global__ void use_text(float *data) { for (int i = 0; text[i]; i++) data[i] = text[i]; }
__global__ void use_dimensions(float *data, int rank) { if (threadIdx.x < rank) data[threadIdx.x] = dimensions[threadIdx.x]; }
__global__ void use_options(float *data) { *data = options.mode ? options.extra[5] * data[1] : options.scale; }
void prefixes() {
  const int shape[2] = {4, 8};
  const Options plain = {0, 2};
  cudaMemcpyToSymbol(roomy, ramp.data(), 64), use_roomy<<<1, 1>>>(out, 16);
  cudaMemcpyToSymbol(pair_only, ramp.data(), 8), use_pair_only<<<1, 1>>>(out, 2);
  cudaMemcpyToSymbol(text, "seven b", 8), use_text<<<1, 1>>>(out);
  cudaMemcpyToSymbol(dimensions, shape, sizeof shape), use_dimensions<<<1, 32>>>(out, 2);
  cudaMemcpyToSymbol(options, &plain, 8), use_options<<<1, 1>>>(out);
}

// Numbers that are also addresses, and addresses that are never followed.
struct Mirror { float *host, *device; };
__constant__ Mirror mirror;
__constant__ int extent[2];
__constant__ size_t byte_offset;
__constant__ float *mapped, *to_table;
__device__ float table[16];
__constant__ float shadowed[16];
struct Arguments { float *data; const float *left_over; };
__device__ float twice(float x) { return 2 * x; }
__device__ float (*twice_on_device)(float) = twice;
__constant__ float (*operation)(float);
__global__ void use_mirror(float *data) { *data = mirror.device[1]; }
__global__ void use_extent(float *data) { *data = extent[0] + extent[1]; }
__global__ void use_byte_offset(char *data) { data[byte_offset] = 1; }
__global__ void use_mapped(float *data) { *data = *mapped + *to_table; }
__global__ void use_arguments(Arguments arguments) { *arguments.data = shadowed[0]; }
__global__ void use_operation(float *data) { *data = operation(*data); }
void pointers() {
  const Mirror both = {ramp.data(), out};
  const int large[2] = {1 << 22, 0};
  const size_t offset = 1 << 22;
  char *bytes;
  float *host, *device = address(table), (*function)(float);
  cudaMalloc(&bytes, 2 * offset), cudaMallocHost(&host, 4);
  cudaMemcpyToSymbol(mirror, &both, sizeof both), use_mirror<<<1, 1>>>(out);
  cudaMemcpyToSymbol(extent, large, sizeof large), use_extent<<<1, 1>>>(out);
  cudaMemcpyToSymbol(byte_offset, &offset, 8), use_byte_offset<<<1, 1>>>(bytes);
  cudaMemcpyToSymbol(mapped, &host, 8), cudaMemcpyToSymbol(to_table, &device, 8), use_mapped<<<1, 1>>>(out);
  cudaMemcpyToSymbol(shadowed, ramp.data(), 64), use_arguments<<<1, 1>>>({out, shadowed});
  cudaMemcpyFromSymbol(&function, twice_on_device, 8), cudaMemcpyToSymbol(operation, &function, 8), use_operation<<<1, 1>>>(out);
}

// Buffers that are refilled in time, and other ways to fill a symbol.
__constant__ float value, both_sides[16], from_device[16], handed[16], tried[16];
__device__ float built[16];
__global__ void use_value(float *data) { *data = value; }
__global__ void use_others(float *data) { *data = both_sides[1] + from_device[15] + built[3] + tried[2]; }
__global__ void build() { built[threadIdx.x] = threadIdx.x; }
__global__ void copy(float *target, const float *source) { target[threadIdx.x] = source[threadIdx.x] + handed[0]; }
void refills() {
  cudaEvent_t copied[2];
  cudaEventCreate(copied), cudaEventCreate(copied + 1);
  for (int step = 0; step < 8; step++) {
    const int slot = step % 2;
    cudaEventSynchronize(copied[slot]), pinned[slot] = step;
    cudaMemcpyToSymbolAsync(value, pinned + slot, 4, 0, up, a), cudaEventRecord(copied[slot], a), use_value<<<1, 1, 0, a>>>(out);
  }
  while (cudaStreamQuery(a)) {}
  for (float step : {1, 2, 3}) cudaMemcpyToSymbolAsync(value, &step, 4, 0, up, a), use_value<<<1, 1, 0, a>>>(out);
  for (int step : {4, 5}) *pinned = step, cudaMemcpyToSymbol(value, pinned, 4), use_value<<<1, 1>>>(out);
  for (int step : {6, 7}) {
    *pinned = step, cudaMemcpyToSymbolAsync(value, pinned, 4, 0, up, a), use_value<<<1, 1, 0, a>>>(out);
    std::thread([] { cudaMemcpy(ramp.data(), out, 4, cudaMemcpyDeviceToHost); }).join();
  }
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
  cudaMemcpyToSymbolAsync(value, pinned, 4, 0, up, a), use_value<<<1, 1, 0, a>>>(out);
  cudaStreamEndCapture(a, &graph), cudaGraphInstantiate(&executable, graph);
  for (int step : {8, 9}) *pinned = step, cudaGraphLaunch(executable, a), cudaStreamSynchronize(a);

  memcpy(both_sides, ramp.data(), 64), cudaMemcpyToSymbol(both_sides, both_sides, 64);
  cudaMemcpyToSymbol(from_device, out, 64, 0, cudaMemcpyDeviceToDevice);
  if (cudaMemcpyToSymbol(tried, ramp.data(), 128)) cudaGetLastError(), cudaMemcpyToSymbol(tried, ramp.data(), 64);
  build<<<1, 16>>>(), use_others<<<1, 1>>>(out);
  cudaMemset(address(handed), 0, 64), copy<<<1, 16>>>(out, address(handed));
}

int main() {
  cudaMalloc(&out, 4096), cudaMemset(out, 0, 4096), cudaMallocHost(&pinned, 256), cudaStreamCreate(&a), cudaStreamCreate(&b);
  prefixes(), pointers(), refills();
  puts(cudaDeviceSynchronize() || cudaGetLastError() ? "WRONG" : "ok");
}
