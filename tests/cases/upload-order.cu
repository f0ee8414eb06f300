// Kind: each way to order an upload against a launch, and to fail to. The argument names a scene.
// Right behaviour:
//  - watch: racing-upload for a scene whose name starts with `racing`, clobbered-upload for one that
//    starts with `clobbered`, and no warning for the others. One that starts with `unseen` also says
//    what could not be followed.
// Expected on a GPU: "ok", which says only that no call failed. `racing-then-crash` aborts.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <cuda.h>
#include <map>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>

__constant__ int table[8];
__constant__ int other[8] = {1};
__global__ void lookup(int *out) { *out = table[threadIdx.x]; }
__global__ void lookup_other(int *out) { *out = other[threadIdx.x]; }

int *out, *pinned;
cudaStream_t a, b, blocking;
cudaEvent_t event;

void check(cudaError_t status) {
  if (status) printf("%s\n", cudaGetErrorString(status)), exit(2);
}
// The driver is reached through the runtime, so that this builds on a machine with none.
void *entry_point(const char *name) {
  void *function;
  return check(cudaGetDriverEntryPointByVersion(name, &function, CUDA_VERSION, cudaEnableDefault)), function;
}
#define DRIVER(name, ...) check((cudaError_t)((decltype(&name))entry_point(#name))(__VA_ARGS__))
// Each call gives other bytes.
int *fresh() {
  static int calls;
  int *values = pinned + 8 * calls++;
  return *values = calls, values;
}
void upload(cudaStream_t s) {
  check(cudaMemcpyToSymbolAsync(table, fresh(), sizeof table, 0, cudaMemcpyHostToDevice, s));
}
void launch(cudaStream_t s) { lookup<<<1, 1, 0, s>>>(out); }
void order(cudaStream_t first, cudaStream_t second) {
  check(cudaEventRecord(event, first));
  check(cudaStreamWaitEvent(second, event));
}
// Launches in `a` with an event as an attribute, and has `b` wait for that event.
void launch_with_event(cudaLaunchAttributeID kind) {
  cudaLaunchAttribute attribute = {kind};
  check(cudaEventCreateWithFlags(&attribute.val.programmaticEvent.event, cudaEventDisableTiming));
  cudaLaunchConfig_t config = {1, 1, 0, a, &attribute, 1};
  check(cudaLaunchKernelEx(&config, lookup, out));
  check(cudaStreamWaitEvent(b, attribute.val.programmaticEvent.event));
}
void *address() {
  void *address;
  return check(cudaGetSymbolAddress(&address, table)), address;
}
template <class Body> cudaGraph_t capture(Body body) {
  cudaGraph_t graph;
  check(cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal));
  body();
  return check(cudaStreamEndCapture(a, &graph)), graph;
}
cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t executable;
  return check(cudaGraphInstantiate(&executable, graph)), executable;
}
cudaGraphNode_t only_node(cudaGraph_t graph) {
  cudaGraphNode_t node;
  size_t count = 1;
  return check(cudaGraphGetNodes(graph, &node, &count)), node;
}
template <class Body> void replay(cudaStream_t s, Body body) {
  check(cudaGraphLaunch(instantiate(capture(body)), s));
}
void start() {
  check(cudaMalloc(&out, 4));
  check(cudaMallocHost(&pinned, 4096));
  memset(pinned, 0, 4096);
  check(cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking));
  check(cudaStreamCreateWithFlags(&b, cudaStreamNonBlocking));
  check(cudaStreamCreate(&blocking));
  check(cudaEventCreate(&event));
}

const std::map<std::string, void (*)()> scenes = {
    {"racing-streams", [] { upload(a), launch(b); }},
    {"racing-next-upload", [] { upload(a), launch(a), upload(b); }},
    {"racing-legacy", [] { upload(0), launch(a); }},
    {"racing-per-thread", [] { std::thread(upload, cudaStreamPerThread).join(), launch(cudaStreamPerThread); }},
    {"racing-memset", [] { check(cudaMemsetAsync(address(), 1, sizeof table, a)), launch(b); }},
    {"racing-address", [] { check(cudaMemcpyAsync(address(), fresh(), sizeof table, cudaMemcpyDefault, a)), launch(b); }},
    {"racing-rows", [] { check(cudaMemcpy2DAsync(address(), 16, pinned, 64, 16, 2, cudaMemcpyDefault, a)), launch(b); }},
    {"racing-solid", [] {
       cudaMemcpy3DParms copy = {};
       copy.srcPtr = {pinned, 64, 8, 2}, copy.dstPtr = {address(), 8, 8, 2};
       copy.extent = {8, 2, 2}, copy.kind = cudaMemcpyDefault;
       check(cudaMemcpy3DAsync(&copy, a)), launch(b);
     }},
    {"racing-memset-rows", [] { check(cudaMemset2DAsync(address(), 16, 1, 8, 2, a)), launch(b); }},
    {"racing-peer", [] { check(cudaMemcpyPeerAsync(address(), 0, out, 0, 4, a)), launch(b); }},
    {"racing-device-copy", [] { check(cudaMemcpyToSymbol(table, out, 4, 0, cudaMemcpyDeviceToDevice)), launch(b); }},
    {"racing-batch", [] {
       void *target = address();
       const void *source = fresh();
       size_t size = sizeof table, first = 0;
       cudaMemcpyAttributes attributes = {cudaMemcpySrcAccessOrderStream};
       check(cudaMemcpyBatchAsync(&target, &source, &size, 1, &attributes, &first, 1, a)), launch(b);
     }},
    {"racing-graph", [] { upload(a), replay(b, [] { launch(a); }); }},
    {"racing-graph-memset", [] {
       void *target = address();
       replay(b, [=] { check(cudaMemsetAsync(target, 1, sizeof table, a)); }), launch(a);
     }},
    {"racing-branches", [] { replay(b, [] { order(a, b), upload(a), launch(b), order(b, a); }); }},
    {"racing-child-graph", [] {
       cudaGraph_t parent;
       cudaGraphNode_t node;
       check(cudaGraphCreate(&parent, 0));
       check(cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, capture([] { launch(a); })));
       upload(a), check(cudaGraphLaunch(instantiate(parent), b));
     }},
    {"racing-updated-graph", [] {
       cudaGraphExec_t graph = instantiate(capture([] { lookup_other<<<1, 1, 0, a>>>(out); }));
       cudaGraphExecUpdateResultInfo result;
       check(cudaGraphExecUpdate(graph, capture([] { launch(a); }), &result));
       upload(a), check(cudaGraphLaunch(graph, b));
     }},
    {"racing-updated-node", [] {
       cudaGraph_t graph = capture([] { lookup_other<<<1, 1, 0, a>>>(out); });
       cudaGraphExec_t executable = instantiate(graph);
       void *arguments[] = {&out};
       cudaKernelNodeParams parameters = {(void *)lookup, 1, 1, 0, arguments};
       check(cudaGraphExecKernelNodeSetParams(executable, only_node(graph), &parameters));
       upload(a), check(cudaGraphLaunch(executable, b));
     }},
    {"racing-updated-copy", [] {
       cudaGraph_t graph = capture([] { check(cudaMemcpyToSymbolAsync(other, pinned, 4, 0, cudaMemcpyHostToDevice, a)); });
       cudaGraphExec_t executable = instantiate(graph);
       check(cudaGraphExecMemcpyNodeSetParamsToSymbol(executable, only_node(graph), table, pinned, 4, 0, cudaMemcpyHostToDevice));
       check(cudaGraphLaunch(executable, a)), launch(b);
     }},
    {"racing-updated-memset", [] {
       cudaGraph_t graph = capture([] { check(cudaMemsetAsync(out, 1, 4, a)); });
       cudaGraphExec_t executable = instantiate(graph);
       cudaGraphNodeParams parameters = {cudaGraphNodeTypeMemset};
       parameters.memset = {address(), 0, 7, 1, 4, 1};
       check(cudaGraphExecNodeSetParams(executable, only_node(graph), &parameters));
       check(cudaGraphLaunch(executable, a)), launch(b);
     }},
    {"racing-new-stream", [] {
       upload(a), check(cudaStreamDestroy(a));
       check(cudaStreamCreateWithFlags(&a, cudaStreamNonBlocking)), launch(a);
     }},
    {"racing-other-launches", [] {
       cudaLaunchConfig_t config = {1, 1, 0, b};
       void *arguments[] = {&out};
       upload(a), check(cudaLaunchKernelEx(&config, lookup, out));
       check(cudaLaunchCooperativeKernel((void *)lookup, 1, 1, arguments, 0, b));
     }},
    {"racing-slots", [] {
       for (int slot : {0, 1}) {
         check(cudaMemcpyToSymbolAsync(table, fresh(), 16, 16 * slot, cudaMemcpyHostToDevice, slot ? b : a));
         launch(slot ? b : a);
       }
     }},
    {"racing-pool-free", [] {
       void *spare;
       check(cudaMallocAsync(&spare, 4, b)), check(cudaStreamSynchronize(b));
       upload(a), check(cudaFree(spare)), launch(b);
     }},
    {"racing-solid-batch", [] {
       cudaMemcpy3DBatchOp copy = {};
       copy.src.type = copy.dst.type = cudaMemcpyOperandTypePointer;
       copy.src.op.ptr.ptr = fresh(), copy.dst.op.ptr.ptr = address();
       copy.extent = {8, 2, 2}, copy.srcAccessOrder = cudaMemcpySrcAccessOrderStream;
       check(cudaMemcpy3DBatchAsync(1, &copy, 0, a)), launch(b);
     }},
    {"racing-started-kernel", [] { upload(a), launch_with_event(cudaLaunchAttributeLaunchCompletionEvent), upload(b); }},
    {"launch-event", [] { upload(a), launch_with_event(cudaLaunchAttributeLaunchCompletionEvent), launch(b); }},
    {"programmatic-event", [] { upload(a), launch_with_event(cudaLaunchAttributeProgrammaticEvent), launch(b); }},
    {"racing-then-crash", [] { upload(a), launch(b), abort(); }},
    {"clobbered-later", [] { upload(a), launch(a), order(a, b), upload(b), launch(b), order(b, a), launch(a); }},
    {"event", [] { upload(a), order(a, b), launch(b); }},
    {"event-query", [] {
       upload(a), check(cudaEventRecord(event, a));
       while (cudaEventQuery(event) == cudaErrorNotReady) {}
       launch(b);
     }},
    {"stream-sync", [] { upload(a), check(cudaStreamSynchronize(a)), launch(b); }},
    {"device-sync", [] { upload(a), check(cudaDeviceSynchronize()), launch(b); }},
    {"legacy", [] { upload(0), launch(blocking), upload(0), launch(cudaStreamPerThread); }},
    {"pinned-copy", [] { check(cudaMemcpyToSymbol(table, fresh(), sizeof table)), launch(a); }},
    {"pageable-copy", [] {
       int values[8] = {1};
       check(cudaMemcpyToSymbol(table, values, sizeof table)), launch(a);
     }},
    {"read-back", [] {
       int result;
       upload(blocking), launch(blocking), check(cudaMemcpy(&result, out, 4, cudaMemcpyDefault)), upload(a);
     }},
    {"symbol-to-symbol", [] { check(cudaMemcpyToSymbol(other, address(), sizeof table, 0, cudaMemcpyDeviceToDevice)); }},
    {"unrelated-kernel", [] { upload(a), lookup_other<<<1, 1, 0, b>>>(out); }},
    {"graph", [] { replay(b, [] { upload(a), order(a, b), launch(b), order(b, a); }); }},
    {"graph-events", [] {
       replay(a, [] { upload(a), check(cudaEventRecordWithFlags(event, a, cudaEventRecordExternal)); });
       replay(b, [] { check(cudaStreamWaitEvent(a, event, cudaEventWaitExternal)), launch(a); });
     }},
    {"disabled-node", [] {
       cudaGraph_t graph = capture([] { launch(a); });
       cudaGraphExec_t executable = instantiate(graph);
       check(cudaGraphNodeSetEnabled(executable, only_node(graph), false));
       upload(a), check(cudaGraphLaunch(executable, b));
     }},
    {"capture-only", [] { upload(b), capture([] { launch(a); }); }},
    {"host-function", [] {
       static volatile bool is_done;
       upload(a), check(cudaLaunchHostFunc(a, [](void *) { is_done = true; }, nullptr));
       while (!is_done) {}
       launch(b);
     }},
    {"free", [] {
       void *spare;
       check(cudaMalloc(&spare, 4)), upload(a), check(cudaFree(spare)), launch(b);
     }},
    {"context-event", [] {
       CUcontext context;
       DRIVER(cuCtxGetCurrent, &context), upload(a);
       DRIVER(cuCtxRecordEvent, context, event), DRIVER(cuCtxWaitEvent, context, event), launch(b);
     }},
    {"flag", [] {
       volatile int *flag = pinned + 1000;
       upload(a), DRIVER(cuStreamWriteValue32, a, (CUdeviceptr)flag, 1, 0);
       while (!*flag) {}
       launch(b);
     }},
    {"unseen-wait", [] { upload(a), DRIVER(cuStreamWaitValue32, b, (CUdeviceptr)pinned, 1, CU_STREAM_WAIT_VALUE_EQ), launch(b); }},
    {"unseen-condition", [] {
       cudaGraph_t graph;
       cudaGraphNode_t node;
       cudaGraphNodeParams parameters = {cudaGraphNodeTypeConditional};
       check(cudaGraphCreate(&graph, 0));
       check(cudaGraphConditionalHandleCreate(&parameters.conditional.handle, graph));
       parameters.conditional.size = 1;
       check(cudaGraphAddNode(&node, graph, nullptr, nullptr, 0, &parameters));
       upload(a), check(cudaGraphLaunch(instantiate(graph), b)), launch(b);
     }},
    {"unseen-green-context", [] {
       CUdevResource processors;
       CUdevResourceDesc description;
       CUgreenCtx context;
       DRIVER(cuDeviceGetDevResource, 0, &processors, CU_DEV_RESOURCE_TYPE_SM);
       DRIVER(cuDevResourceGenerateDesc, &description, &processors, 1);
       DRIVER(cuGreenCtxCreate, &context, description, 0, CU_GREEN_CTX_DEFAULT_STREAM);
       upload(a), launch(b);
     }},
    {"reset", [] { upload(a), launch(a), check(cudaDeviceReset()), start(), upload(b), launch(b); }},
    {"fork", [] {
       upload(a), check(cudaStreamSynchronize(a));
       if (fork() == 0) exit(0);
       wait(nullptr), launch(b);
     }},
};

int main(int argc, char **argv) {
  if (argc != 2 || !scenes.count(argv[1])) {
    for (auto &scene : scenes) puts(scene.first.c_str());
    return argc != 1;
  }
  start();
  scenes.at(argv[1])();
  check(cudaGetLastError());
  check(cudaDeviceSynchronize());
  puts("ok");
}
