// Each kernel's name ends with the most addresses that a warp reads from `table` at once, in a block
// whose width is a multiple of 32. The other symbols are there to be mistaken for it.
__constant__ int before[16];
__constant__ int table[256];
__constant__ int after[16];

#define KERNEL(name) extern "C" __global__ void name(int *x, unsigned n)
#define GLOBAL_INDEX (blockIdx.x * blockDim.x + threadIdx.x)

KERNEL(block_1) { x[threadIdx.x] = table[blockIdx.x] + before[1] + after[2]; }
KERNEL(row_1) { x[threadIdx.x] = table[threadIdx.y]; }
KERNEL(warp_1) { x[threadIdx.x] = table[threadIdx.x / 32]; }
KERNEL(global_warp_1) { x[threadIdx.x] = table[static_cast<int>(GLOBAL_INDEX) / 32]; }
KERNEL(shared_load_1) { x[threadIdx.x] = table[x[blockIdx.x]]; }
KERNEL(broadcast_1) { x[threadIdx.x] = table[__shfl_sync(~0u, x[threadIdx.x], 0)]; }
KERNEL(quotient_1) { x[threadIdx.x] = table[reinterpret_cast<size_t>(x) / n]; }

KERNEL(loop_that_lanes_leave_1) {
  int sum = 0;
#pragma unroll 1
  for (int i = 0; i < x[threadIdx.x]; i++) sum += table[i] * x[i];
  x[threadIdx.x] = sum;
}

KERNEL(jump_table_1) {
  switch (x[threadIdx.x]) {
    case 0: x[0] = n / 3; break;
    case 1: atomicAdd(x, n); break;
    case 2: x[n] = x[7]; break;
    case 3: atomicMax(x + n, 1); break;
    case 4: x[x[n]] = table[2]; break;
    case 5: atomicOr(x + 9, n); break;
  }
}

KERNEL(parity_2) { x[threadIdx.x] = table[threadIdx.x & 1]; }
KERNEL(choice_2) { x[threadIdx.x] = table[x[threadIdx.x] > 0 ? n : blockIdx.x]; }
KERNEL(quarter_4) { x[threadIdx.x] = table[threadIdx.x / 8]; }
KERNEL(nibble_16) { x[threadIdx.x] = table[x[threadIdx.x] >> 8 & 15]; }
KERNEL(thread_32) { x[threadIdx.x] = table[threadIdx.x]; }
KERNEL(loaded_32) { x[threadIdx.x] = table[x[threadIdx.x]]; }
KERNEL(one_before_32) { x[threadIdx.x] = table[x[threadIdx.x] - 1]; }
KERNEL(scaled_before_32) { x[threadIdx.x] = table[(x[threadIdx.x] - 5) * x[threadIdx.x + 32]]; }
KERNEL(backwards_32) { x[threadIdx.x] = table[255 - x[threadIdx.x]]; }
KERNEL(later_32) { x[threadIdx.x] = table[x[threadIdx.x] + 200]; }
KERNEL(exchanged_32) { x[threadIdx.x] = table[__shfl_xor_sync(~0u, x[threadIdx.x], 1)]; }
KERNEL(ticket_32) { x[threadIdx.x] = table[atomicExch(x, n)]; }
KERNEL(rounded_32) { x[threadIdx.x] = table[static_cast<int>(sqrt(threadIdx.x * 1.5))]; }

KERNEL(after_a_search_32) {
  int i = 0, key = x[threadIdx.x];
  while (x[i] < key) i++;
  __syncwarp();
  x[threadIdx.x] = table[i];
}

KERNEL(chase_32) {
  int i = threadIdx.x;
  for (unsigned hop = 0; hop < n; hop++) i = table[i];
  x[threadIdx.x] = i;
}
