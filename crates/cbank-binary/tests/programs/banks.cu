// Tables that are read in each way that the readers have to tell apart.
__constant__ float gains[4] = {1, 2, 3, 4};
__constant__ unsigned char bytes[7];
namespace filter {
static __constant__ double weights[32];
}
__constant__ int unread[2];
__device__ int counter;

struct alignas(64) Wide { int first, second; };
struct Big { char text[5000]; };

__device__ __noinline__ double weigh(int i) { return filter::weights[i]; }

extern "C" __global__ void fixed(float *out, char bias, Wide wide) {
  *out = *out * gains[1] + bytes[5] + bias + wide.second;
}
extern "C" __global__ void indexed(float *out) { out[threadIdx.x] = gains[threadIdx.x + 1] + 1.5f; }
extern "C" __global__ void calling(double *out) { *out = weigh(threadIdx.x) * 1.2345678; }
extern "C" __global__ void big(char c, Big big, int *out) { *out = big.text[*out] + c; }
extern "C" __global__ void bare() { counter++; }
