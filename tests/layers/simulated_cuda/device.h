// Just enough of CUDA to run csrc/cuda.cu on a CPU. It tests the kernels' indexing and arithmetic,
// and nothing of a real GPU. A warp's threads are coroutines; each runs alone until its
// next shuffle or __syncwarp, so a missing synchronisation gives a wrong result.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>

#define __global__
#define __device__
#define __forceinline__ inline
#define __shared__ static
#define __grid_constant__
#define __launch_bounds__(threads)

using std::exp, std::fmax, std::min, std::trunc;

using Half = _Float16;  // in place of csrc/nvrtc_prelude.h's

template <class To, class From>
To same_bits(From x) {
  To result;
  std::memcpy(&result, &x, sizeof result);
  return result;
}
#define __float_as_uint same_bits<unsigned, float>
#define __uint_as_float same_bits<float, unsigned>

struct alignas(16) float4 {
  float x, y, z, w;
};
template <class T>
void atomicAdd(T* to, T x) {
  *to += x;
}
inline void atomicAdd(float4* to, float4 x) { *to = {to->x + x.x, to->y + x.y, to->z + x.z, to->w + x.w}; }

struct dim3 {
  unsigned x;
  explicit dim3(unsigned size = 0) : x(size) {}
};
static dim3 threadIdx, blockIdx;

namespace warp {
static ucontext_t scheduler, threads[32];
static char stacks[32][1 << 16];
static double offered[32];
static int running;
static std::function<void()> body;

static void enter() {
  body();
  --running;
}

static void run(unsigned first) {
  for (int lane = 0; lane < 32; ++lane) {
    getcontext(&threads[lane]);
    threads[lane].uc_stack.ss_sp = stacks[lane];
    threads[lane].uc_stack.ss_size = sizeof stacks[lane];
    threads[lane].uc_link = &scheduler;
    makecontext(&threads[lane], enter, 0);
  }
  for (running = 32; running;) {
    assert(running == 32 && "a thread left while others wait for the whole warp");
    for (threadIdx.x = first; threadIdx.x < first + 32; ++threadIdx.x) {
      swapcontext(&scheduler, &threads[threadIdx.x % 32]);
    }
  }
}
}  // namespace warp

static void __syncwarp() { swapcontext(&warp::threads[threadIdx.x % 32], &warp::scheduler); }

template <class T>
static T __shfl_xor_sync(unsigned, T x, int distance) {
  warp::offered[threadIdx.x % 32] = x;
  __syncwarp();
  x = warp::offered[threadIdx.x % 32 ^ distance];
  __syncwarp();
  return x;
}

static void run_grid(unsigned blocks, unsigned threads, std::function<void()> kernel) {
  warp::body = kernel;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (unsigned first = 0; first < threads; first += 32) warp::run(first);
  }
}
