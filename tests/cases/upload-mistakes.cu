// Kind: uploads that go wrong with no race. The first argument names a scene, and a second one, `fixed`, corrects it.
// Right behaviour:
//  - watch: each scene gets the findings that crates/cbank/tests/watch/cases.rs lists, and none once it is fixed.
//    A scene whose name starts with `correct` gets no warning either way.
// Expected on a GPU: "WRONG", or "ok" for a fixed or correct scene. No kernel follows a bad pointer, so none faults.
#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <map>
#include <string>
#include <vector>

struct Scene {
  int count;
  const float *albedo, *host_copy;
};
__constant__ float gain, bias = 1, taps[16], mask[4], gains[4] = {1, 1, 1, 1};
__constant__ double weights[8];
__constant__ Scene scene;
const __constant__ float limits[2] = {10, 20};
__constant__ float open_limits[2] = {10, 20};
__device__ float curve[16];
__device__ unsigned calls;

__global__ void pause() { for (int i = 0; i < 50; i++) __nanosleep(1000000); }
__global__ void scale(float *out) { *out = gain; }
__global__ void shift(float *out) { *out = bias; }
__global__ void first_tap(float *out) { *out = 2 * taps[0]; }
__global__ void last_tap(float *out) { *out = 2 * taps[15]; }
__global__ void own_tap(float *out) { out[threadIdx.x] = 2 * taps[threadIdx.x]; }
__global__ void some_taps(float *out, int count) {
  float sum = 0;
#pragma unroll
  for (int i = 0; i < 16; i++) sum += i < count ? taps[i] : 0;
  *out = sum;
}
__global__ void last_weight(float *out) { *out = weights[7]; }
__global__ void weigh(float *out) { *out = mask[0] * gains[0]; }
__global__ void shade(float *out, bool follows) { *out = follows ? scene.albedo[scene.count - 1] : 0; }
__global__ void blur(const float *given, float *out, bool follows) { *out = follows ? given[0] : 0; }
__global__ void clamp(float *out) { *out = limits[1]; }
__global__ void clamp_open(float *out) { *out = open_limits[1]; }
__global__ void set_and_scale(float *target, float *out) { *out = gain, *target = 5, __threadfence(), *out += gain; }
__global__ void set(float *target, float value) { *target = value; }
__global__ void bend(float *out) { *out = curve[threadIdx.x]; }
__global__ void count_call(float *out) { *out = atomicAdd(&calls, 1); }

bool fixed;
float *out, *pinned, five = 5;
cudaStream_t a, b;
std::vector<float> ones(32, 1);

void start() {
  cudaMalloc(&out, 256), cudaMallocHost(&pinned, 256);
  cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking), cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking);
  // Loading a kernel at its first launch may wait for the device.
  cudaFuncAttributes attributes;
  cudaFuncGetAttributes(&attributes, pause), cudaFuncGetAttributes(&attributes, scale), cudaFuncGetAttributes(&attributes, bend);
}
float result(int index = 0) {
  float value = -1;
  return cudaDeviceSynchronize(), cudaMemcpy(&value, out + index, 4, cudaMemcpyDeviceToHost), value;
}
float run(void (*kernel)(float *)) { return kernel<<<1, 1>>>(out), result(); }
template <class Symbol> float *address(Symbol &symbol) {
  void *address;
  return cudaGetSymbolAddress(&address, symbol), (float *)address;
}
void set_gain(const float *source, cudaStream_t s) { cudaMemcpyToSymbolAsync(gain, source, 4, 0, cudaMemcpyHostToDevice, s); }
template <class Body> cudaGraphExec_t capture(Body body) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  cudaStreamBeginCapture(a, cudaStreamCaptureModeRelaxed), body(), cudaStreamEndCapture(a, &graph);
  return cudaGraphInstantiate(&executable, graph), executable;
}
// A second context stands in for a second GPU.
void switch_context() {
  CUresult (*create)(CUcontext *, unsigned, int);
  CUcontext context;
  cudaGetDriverEntryPointByVersion("cuCtxCreate", (void **)&create, 3020, cudaEnableDefault);
  create(&context, 0, 0), start();
}

const std::map<std::string, bool (*)()> scenes = {
    {"failed-too-large", [] {
       cudaMemcpyToSymbol(taps, ones.data(), 64), run(first_tap);
       ones[0] = 3, cudaMemcpyToSymbol(taps, ones.data(), fixed ? 64 : 80);
       return run(first_tap) == 6;
     }},
    {"failed-offset", [] { return cudaMemcpyToSymbol(gain, &five, 4, fixed ? 0 : 4), run(scale) == 5; }},
    {"failed-string", [] { return fixed ? cudaMemcpyToSymbol(gain, &five, 4) : cudaMemcpyToSymbol("gain", &five, 4), run(scale) == 5; }},
    {"failed-address", [] { return fixed ? cudaMemcpyToSymbol(gain, &five, 4) : cudaMemcpyToSymbol(&gain, &five, 4), run(scale) == 5; }},
    {"failed-local", [] {
       float gain = 0;
       return cudaMemcpyToSymbol(fixed ? ::gain : gain, &five, 4), run(scale) == 5;
     }},
    {"failed-memcpy", [] { return cudaMemcpy(fixed ? address(taps) : taps, ones.data(), 64, cudaMemcpyHostToDevice), run(first_tap) == 2; }},
    {"failed-direction", [] {
       return cudaMemcpyToSymbol(gain, &five, 4, 0, fixed ? cudaMemcpyHostToDevice : cudaMemcpyDeviceToHost), run(scale) == 5;
     }},
    {"short-count", [] { return cudaMemcpyToSymbol(taps, ones.data(), fixed ? 64 : 16), run(last_tap) == 2; }},
    {"short-pointer", [] { return cudaMemcpyToSymbol(taps, ones.data(), fixed ? 64 : sizeof ones.data()), run(last_tap) == 2; }},
    {"short-offset", [] {
       cudaMemcpyToSymbol(taps, ones.data(), 32), cudaMemcpyToSymbol(taps, ones.data(), 32, fixed ? 32 : 8);
       return run(last_tap) == 2;
     }},
    {"short-indexed", [] { return cudaMemcpyToSymbol(taps, ones.data(), fixed ? 64 : 16), own_tap<<<1, 16>>>(out), result(15) == 2; }},
    {"short-type", [] {
       const std::vector<double> doubles(8, 1);
       fixed ? cudaMemcpyToSymbol(weights, doubles.data(), 64) : cudaMemcpyToSymbol(weights, ones.data(), 8 * sizeof(float));
       return run(last_weight) == 1;
     }},
    {"integers-for-floats", [] {
       const std::vector<int> integers(16, 1);
       return cudaMemcpyToSymbol(taps, fixed ? (void *)ones.data() : integers.data(), 64), run(first_tap) == 2;
     }},
    {"overrun", [] {
       const std::vector<float> sevens(8, 7);
       return cudaMemcpy(address(mask), sevens.data(), fixed ? 16 : 32, cudaMemcpyHostToDevice), run(weigh) == 7;
     }},
    {"host-pointer", [] {
       cudaMemcpy(out + 8, ones.data(), 8, cudaMemcpyHostToDevice);
       const Scene value = {2, fixed ? out + 8 : ones.data(), ones.data()};
       return cudaMemcpyToSymbol(scene, &value, sizeof value), shade<<<1, 1>>>(out, fixed), result() == 1;
     }},
    {"pointer-for-data", [] {
       float *data[8] = {ones.data()};
       return cudaMemcpyToSymbol(taps, fixed ? (void *)data[0] : data, 64), run(first_tap) == 2;
     }},
    {"placeholder-argument", [] {
       cudaMemcpyToSymbol(taps, ones.data(), 64);
       return blur<<<1, 1>>>(fixed ? address(taps) : taps, out, fixed), result() == 1;
     }},
    {"placeholder-filled", [] {
       for (volatile float *tap = taps; tap != taps + 16; tap++) *tap = 1;
       if (fixed) cudaMemcpyToSymbol(taps, taps, 64);
       return run(first_tap) == 2;
     }},
    {"folded", [] {
       cudaMemcpyToSymbol(fixed ? open_limits : limits, ones.data(), 8);
       return run(fixed ? clamp_open : clamp) == 1;
     }},
    {"replaced", [] {
       for (int part : {0, 1}) ones[0] = 1 + part, cudaMemcpyToSymbol(taps, ones.data(), fixed ? 32 : 64, fixed ? 32 * part : 0);
       return run(first_tap) == 2;
     }},
    {"reset", [] {
       cudaMemcpyToSymbol(gain, &five, 4), cudaMemcpyToSymbol(bias, &five, 4), run(scale), run(shift);
       cudaDeviceReset(), start();
       if (fixed) cudaMemcpyToSymbol(gain, &five, 4), cudaMemcpyToSymbol(bias, &five, 4);
       return run(scale) + run(shift) == 10;
     }},
    {"pinned-refilled", [] {
       pause<<<1, 1, 0, a>>>();
       for (int call : {0, 1}) pinned[fixed * call] = 1 + call, set_gain(pinned + fixed * call, a), scale<<<1, 1, 0, a>>>(out + call);
       return result() == 1;
     }},
    {"pinned-cleared", [] {
       pause<<<1, 1, 0, a>>>(), *pinned = 5, set_gain(pinned, a), scale<<<1, 1, 0, a>>>(out);
       if (fixed) cudaStreamSynchronize(a);
       return *pinned = 0, result() == 5;
     }},
    {"graph-source", [] {
       static float staging[2] = {3};
       cudaGraphExec_t graph = capture([] { set_gain(staging, a), scale<<<1, 1, 0, a>>>(out); });
       return staging[fixed] = 8, cudaGraphLaunch(graph, a), result() == 3;
     }},
    {"graph-shared-source", [] {
       cudaGraphLaunch(capture([] {
         for (int call : {0, 1}) pinned[fixed * call] = 1 + call, set_gain(pinned + fixed * call, a), scale<<<1, 1, 0, a>>>(out + call);
       }), a);
       return result() == 1;
     }},
    {"graph-skipped", [] {
       const auto enqueue = [](int value) {
         static int cached;
         pinned[value] = value;
         if (fixed || cached != value) set_gain(pinned + value, a), cached = value;
         scale<<<1, 1, 0, a>>>(out);
       };
       enqueue(3), result();
       cudaGraphExec_t graph = capture([&] { enqueue(3); });
       return enqueue(8), cudaGraphLaunch(graph, a), result() == 3;
     }},
    {"kernel-write", [] {
       cudaMemcpyToSymbol(gain, ones.data(), 4);
       if (fixed) return run(scale), cudaMemcpyToSymbol(gain, &five, 4), run(scale) == 5;
       return set_and_scale<<<1, 1>>>(address(gain), out), result() == 6;
     }},
    {"kernel-write-race", [] {
       float *target = address(gain);
       pause<<<1, 1, 0, a>>>();
       if (fixed) set_gain(&five, a), cudaStreamSynchronize(a);
       else set<<<1, 1, 0, a>>>(target, 5);
       return scale<<<1, 1, 0, b>>>(out), result() == 5;
     }},
    {"device-table-context", [] {
       cudaMemcpyToSymbol(curve, ones.data(), 64), run(bend), switch_context();
       if (fixed) cudaMemcpyToSymbol(curve, ones.data(), 64);
       return run(bend) == 1;
     }},
    {"device-table-race", [] {
       address(curve), *pinned = 5, pause<<<1, 1, 0, a>>>(), cudaMemcpyToSymbolAsync(curve, pinned, 64, 0, cudaMemcpyHostToDevice, a);
       return bend<<<1, 1, 0, fixed ? a : b>>>(out), result() == 5;
     }},
    {"correct-prefix", [] { return cudaMemcpyToSymbol(taps, ones.data(), 16), some_taps<<<1, 1>>>(out, 4), result() == 4; }},
    {"correct-short-block", [] { return cudaMemcpyToSymbol(taps, ones.data(), 16), own_tap<<<1, 4>>>(out), result(3) == 2; }},
    {"correct-counter", [] {
       const unsigned zero = 0;
       cudaMemcpyToSymbol(calls, &zero, 4), count_call<<<1, 1, 0, a>>>(out), result(), switch_context();
       return run(count_call) == 0;
     }},
    {"correct-update-between-replays", [] {
       cudaGraphExec_t graph = capture([] { scale<<<1, 1, 0, a>>>(out); });
       for (float value : {1, 2}) set_gain(&value, a), cudaGraphLaunch(graph, a);
       return result() == 2;
     }},
    {"correct-source-from-device", [] {
       *pinned = 0, pause<<<1, 1, 0, a>>>(), set<<<1, 1, 0, a>>>(out, 5);
       cudaMemcpyAsync(pinned, out, 4, cudaMemcpyDeviceToHost, a), set_gain(pinned, a), scale<<<1, 1, 0, a>>>(out + 1);
       return result(1) == 5;
     }},
    {"correct-source-from-host-function", [] {
       *pinned = 0, pause<<<1, 1, 0, a>>>(), cudaLaunchHostFunc(a, [](void *) { *pinned = 5; }, nullptr);
       return set_gain(pinned, a), scale<<<1, 1, 0, a>>>(out), result() == 5;
     }},
};

int main(int argc, char **argv) {
  if (argc < 2 || !scenes.count(argv[1])) {
    for (auto &scene : scenes) puts(scene.first.c_str());
    return argc != 1;
  }
  fixed = argc > 2;
  start();
  puts(scenes.at(argv[1])() ? "ok" : "WRONG");
}
