// Kind: the mistakes of upload-mistakes.cu, in other shapes that people write. Each has its own symbol and kernel, so that
// one run makes them all. The argument `fixed` corrects them.
// Right behaviour:
//  - watch: the findings that crates/cbank/tests/watch/variants.rs lists, and none once they are fixed.
// Expected on a GPU: "ok". The results are not checked, and no kernel follows a bad pointer.
#include <cstdio>
#include <cstring>
#include <string>
#include <vector>

bool fixed;
float *out;
cudaStream_t a, b;
std::vector<float> ramp(4096);
constexpr auto up = cudaMemcpyHostToDevice;

__global__ void pause() { for (int i = 0; i < 10; i++) __nanosleep(1000000); }
template <class Symbol> char *address(Symbol &symbol) {
  void *address;
  return cudaGetSymbolAddress(&address, symbol), (char *)address;
}
float *pinned() {
  float *buffer;
  return cudaMallocHost(&buffer, 256), (float *)memcpy(buffer, ramp.data(), 256);
}

// A symbol of 16 elements, and a kernel that sums them in the way that most filters do.
#define FILTER(space, type, name)                                       \
  space type name[16];                                                  \
  __global__ void use_##name(float *data, int n) {                      \
    int i = blockIdx.x * blockDim.x + threadIdx.x;                      \
    if (i >= n) return;                                                 \
    type sum = 0;                                                       \
    for (int j = 0; j < 16; j++) sum += name[j] * (type)data[i + j];    \
    data[64 + i] = sum;                                                 \
  }
#define RUN(name, stream) use_##name<<<1, 32, 0, stream>>>(out, 32)

FILTER(__constant__, float, via_helper)
FILTER(__constant__, float, via_element)
FILTER(__constant__, float, swapped)
FILTER(__constant__, float, via_std_string)
FILTER(__constant__, float, from_doubles)
FILTER(__constant__, float, via_device_address)
FILTER(__constant__, float, cleared_on_host)
FILTER(__device__, float, table_by_memcpy)
__attribute__((noinline)) void upload(float *symbol) { cudaMemcpyToSymbol(symbol, ramp.data(), 64); }
void failed() {
  const std::vector<double> doubles(16, 1);
  const std::string name = "via_std_string";
  if (fixed) {
    for (const void *it : {via_helper, via_element, swapped, via_std_string, from_doubles, via_device_address, cleared_on_host, table_by_memcpy})
      cudaMemcpyToSymbol(it, ramp.data(), 64);
  } else {
    upload(via_helper);
    cudaMemcpyToSymbol(via_element[4], ramp.data(), 4);
    cudaMemcpyToSymbol(ramp.data(), swapped, 64);
    cudaMemcpyToSymbol(name.c_str(), ramp.data(), 64);
    cudaMemcpyToSymbol(from_doubles, doubles.data(), 16 * sizeof(double));
    cudaMemcpyToSymbol(address(via_device_address), ramp.data(), 64);
    cudaMemset(cleared_on_host, 1, 64);
    cudaMemcpy(table_by_memcpy, ramp.data(), 64, up);
  }
  RUN(via_helper, 0), RUN(via_element, 0), RUN(swapped, 0), RUN(via_std_string, 0), RUN(from_doubles, 0);
  RUN(via_device_address, 0), RUN(cleared_on_host, 0), RUN(table_by_memcpy, 0);
}

FILTER(__constant__, int, counted)
FILTER(__constant__, float, one_element)
FILTER(__constant__, float, size_of_vector)
FILTER(__device__, float, table_counted)
FILTER(__constant__, float, narrowed)
FILTER(__constant__, double, widened)
FILTER(__constant__, int, floats_for_integers)
FILTER(__constant__, double, integers_for_doubles)
struct Camera { float position[3], zoom; int width, height; };
__constant__ Camera camera;
__global__ void use_camera(float *data) { data[threadIdx.x] = camera.zoom * camera.width + camera.position[0]; }
__constant__ float stencil[3][3];
__global__ void use_stencil(float *data, int width) {
  float sum = 0;
  for (int y = -1; y <= 1; y++)
    for (int x = -1; x <= 1; x++)
      if (unsigned(threadIdx.x + x) < width) sum += stencil[y + 1][x + 1] * data[(y + 1) * width + threadIdx.x + x];
  data[128 + threadIdx.x] = sum;
}
__constant__ float halves[4], after_halves[16] = {1};
__global__ void use_halves(float *data) { *data = halves[0] + after_halves[4]; }
void sizes() {
  std::vector<int> integers(32, 3);
  std::vector<double> doubles(ramp.begin(), ramp.begin() + 16);
  cudaMemcpyToSymbol(counted, integers.data(), fixed ? 64 : 16);
  cudaMemcpyToSymbol(one_element, ramp.data(), fixed ? 64 : sizeof(float));
  cudaMemcpyToSymbol(size_of_vector, ramp.data(), fixed ? 64 : sizeof ramp);
  cudaMemcpyToSymbol(table_counted, ramp.data(), fixed ? 64 : 16);
  cudaMemcpyToSymbol(narrowed, fixed ? (void *)ramp.data() : doubles.data(), 64);
  cudaMemcpyToSymbol(widened, fixed ? (void *)doubles.data() : ramp.data(), 128);
  cudaMemcpyToSymbol(floats_for_integers, fixed ? (void *)integers.data() : ramp.data(), 64);
  cudaMemcpyToSymbol(integers_for_doubles, fixed ? (void *)doubles.data() : integers.data(), 128);
  RUN(counted, 0), RUN(one_element, 0), RUN(size_of_vector, 0), RUN(table_counted, 0), RUN(narrowed, 0), RUN(widened, 0);
  RUN(floats_for_integers, 0), RUN(integers_for_doubles, 0);
  const Camera value = {{1, 2, 3}, 2, 640, 480}, *pointer = &value;
  cudaMemcpyToSymbol(camera, pointer, fixed ? sizeof value : sizeof pointer), use_camera<<<1, 32>>>(out);
  cudaMemcpyToSymbol(stencil, ramp.data(), fixed ? 36 : 9), use_stencil<<<1, 32>>>(out, 32);
  float *start = (float *)address(halves);
  cudaMemcpy(start, ramp.data(), 8, up), cudaMemcpy(start + (fixed ? 2 : 8), ramp.data(), 8, up), use_halves<<<1, 1>>>(out);
}

FILTER(__constant__, float, address_of_vector)
FILTER(__constant__, float, address_of_pinned)
FILTER(__constant__, double, address_of_doubles)
FILTER(__constant__, float, by_host_memcpy)
FILTER(__constant__, float, by_default_kind)
__constant__ float *rows[4];
__global__ void use_rows(float *data, int n) { if (threadIdx.x < n) data[threadIdx.x] = rows[threadIdx.x][0]; }
__constant__ float *samples;
__global__ void use_samples(float *data, int n) { if (threadIdx.x < n) data[threadIdx.x] = samples[threadIdx.x]; }
__constant__ int assigned;
__global__ void use_assigned(float *data) { *data = assigned; }
__constant__ float in_view[16];
__device__ float table_argument[16];
struct View { int count; const float *values; };
__global__ void use_view(float *data, View view) { if (view.count) *data = view.values[0]; }
__global__ void use_argument(float *data, const float *values, int n) { if (n) *data = values[0]; }
void addresses() {
  float *staged[8] = {pinned()};
  std::vector<float> vectors[3] = {ramp};
  std::vector<double> doubles(16, 1.5);
  double *pointers[16] = {doubles.data()};
  cudaMemcpyToSymbol(address_of_vector, fixed ? (void *)vectors->data() : vectors, 64);
  cudaMemcpyToSymbol(address_of_pinned, fixed ? (void *)*staged : staged, 64);
  cudaMemcpyToSymbol(address_of_doubles, fixed ? (void *)*pointers : pointers, 128);
  if (fixed) cudaMemcpyToSymbol(by_host_memcpy, ramp.data(), 64);
  else memcpy(by_host_memcpy, ramp.data(), 64);
  cudaMemcpy(fixed ? (void *)address(by_default_kind) : by_default_kind, ramp.data(), 64, cudaMemcpyDefault);
  RUN(address_of_vector, 0), RUN(address_of_pinned, 0), RUN(address_of_doubles, 0), RUN(by_host_memcpy, 0), RUN(by_default_kind, 0);
  float *row = fixed ? out : ramp.data(), *all[4] = {row, row + 8, row + 16, row + 24};
  cudaMemcpyToSymbol(rows, all, sizeof all), use_rows<<<1, 4>>>(out, 0);
  cudaMemcpyToSymbol(samples, fixed ? (void *)&out : ramp.data(), sizeof(float *)), use_samples<<<1, 32>>>(out, 0);
  const int seven = 7;
  if (fixed) cudaMemcpyToSymbol(assigned, &seven, 4);
  else *(volatile int *)&assigned = seven;
  use_assigned<<<1, 1>>>(out);
  cudaMemcpyToSymbol(in_view, ramp.data(), 64);
  use_view<<<1, 1>>>(out, {0, fixed ? (float *)address(in_view) : in_view + 4});
  use_argument<<<1, 1>>>(out, fixed ? (float *)address(table_argument) : table_argument, 0);
}

namespace physics {
static const __constant__ float gravity = 9.81f;
static __constant__ float open_gravity = 9.81f;
} // namespace physics
const __device__ int table_limit = 5;
__device__ int open_limit = 5;
__global__ void use_folded(float *data) { *data = physics::gravity * table_limit; }
__global__ void use_open(float *data) { *data = physics::open_gravity * open_limit; }
FILTER(__constant__, float, per_layer)
void no_effect() {
  const int six = 6;
  cudaMemcpyToSymbol(fixed ? physics::open_gravity : physics::gravity, ramp.data(), 4);
  cudaMemcpyToSymbol(fixed ? open_limit : table_limit, &six, 4);
  (fixed ? use_open : use_folded)<<<1, 1>>>(out);
  for (int layer = 0; layer < 3; layer++) {
    cudaMemcpyToSymbol(per_layer, &ramp[16 * layer], 64);
    if (fixed || layer == 2) RUN(per_layer, 0);
  }
}

FILTER(__constant__, float, wrong_wait)
FILTER(__constant__, float, early_event)
FILTER(__constant__, float, registered)
FILTER(__constant__, float, first_of_two)
FILTER(__constant__, float, second_of_two)
FILTER(__constant__, float, by_hand)
FILTER(__constant__, float, from_stack)
FILTER(__constant__, float, between_replays)
__attribute__((noinline)) void enqueue_from_stack() {
  float local[16];
  memcpy(local, ramp.data(), 64);
  cudaMemcpyToSymbolAsync(from_stack, fixed ? ramp.data() : local, 64, 0, up, a), RUN(from_stack, a);
}
void stale() {
  float *buffer = pinned();
  pause<<<1, 1, 0, a>>>(), cudaMemcpyToSymbolAsync(wrong_wait, buffer, 64, 0, up, a), RUN(wrong_wait, a);
  cudaStreamSynchronize(fixed ? a : b), buffer[0]++, cudaDeviceSynchronize();

  cudaEvent_t event;
  cudaEventCreate(&event), buffer = pinned();
  for (int step = 0; step < 3; step++) {
    if (!fixed) cudaEventRecord(event, a);
    buffer[0] = step, cudaMemcpyToSymbolAsync(early_event, buffer, 64, 0, up, a);
    if (fixed) cudaEventRecord(event, a);
    RUN(early_event, a), cudaEventSynchronize(event);
  }

  std::vector<float> own = ramp;
  cudaHostRegister(own.data(), 4096, 0);
  for (int step : {0, 1}) own[16 * fixed * step] = step, cudaMemcpyToSymbolAsync(registered, &own[16 * fixed * step], 64, 0, up, a), RUN(registered, a);
  cudaDeviceSynchronize(), cudaHostUnregister(own.data()), buffer = pinned();

  cudaMemcpyToSymbolAsync(first_of_two, buffer, 64, 0, up, a), buffer += 16 * fixed, buffer[3] = -1;
  cudaMemcpyToSymbolAsync(second_of_two, buffer, 64, 0, up, a), RUN(first_of_two, a), RUN(second_of_two, a);

  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t executable;
  cudaGraphCreate(&graph, 0), cudaGraphAddMemcpyNodeToSymbol(&node, graph, nullptr, 0, by_hand, own.data(), 64, 0, up);
  own[16 * fixed] = 9, cudaGraphInstantiate(&executable, graph), cudaGraphLaunch(executable, a), RUN(by_hand, a);

  cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal), enqueue_from_stack(), cudaStreamEndCapture(a, &graph);
  cudaGraphInstantiate(&executable, graph), cudaGraphLaunch(executable, a), cudaDeviceSynchronize();

  buffer = pinned(), cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal);
  cudaMemcpyToSymbolAsync(between_replays, buffer, 64, 0, up, a), RUN(between_replays, a);
  cudaStreamEndCapture(a, &graph), cudaGraphInstantiate(&executable, graph);
  for (int step : {1, 2}) buffer[16 * fixed] = step, cudaGraphLaunch(executable, a);
  cudaDeviceSynchronize();
}

__constant__ float by_atomic[16], by_callee[16], by_member[16];
struct Target { int count; float *values; };
__device__ __noinline__ void fill(float *values, float value) { values[threadIdx.x] = value; }
__global__ void use_by_atomic(float *data, float *target) { atomicAdd(target + 1, 1), *data = by_atomic[1]; }
__global__ void use_by_callee(float *data, float *target) { fill(target, 2), *data = by_callee[1]; }
__global__ void use_by_member(float *data, Target target) {
  for (int i = 0; i < target.count; i++) target.values[i] = by_member[i] + data[i];
}
void writes() {
  for (const void *it : {by_atomic, by_callee, by_member}) cudaMemcpyToSymbol(it, ramp.data(), 64);
  use_by_atomic<<<1, 1>>>(out, fixed ? out : (float *)address(by_atomic));
  use_by_callee<<<1, 16>>>(out, fixed ? out : (float *)address(by_callee));
  use_by_member<<<1, 1>>>(out, {16, fixed ? out : (float *)address(by_member)});
}

int main(int argc, char **) {
  fixed = argc > 1;
  for (size_t i = 0; i < ramp.size(); i++) ramp[i] = 0.5f + 0.3f * i;
  cudaMalloc(&out, 4096), cudaMemset(out, 0, 4096), cudaStreamCreate(&a), cudaStreamCreate(&b);
  for (auto kind : {failed, sizes, addresses, no_effect, stale, writes}) kind();
  puts(cudaDeviceSynchronize() ? "WRONG" : "ok");
}
