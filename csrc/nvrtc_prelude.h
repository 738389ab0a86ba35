// What the kernels need and NVRTC lacks. NVRTC comes without a standard library, and CUDA's own
// headers lie in different places, or nowhere, depending on how torch was installed.
#pragma once

using int32_t = int;
using int64_t = long long;

#define INFINITY __int_as_float(0x7f800000)

// float16. Narrowing rounds to nearest even.
struct Half {
  unsigned short bits;
  Half() = default;
  __device__ explicit Half(float x) { asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x)); }
  __device__ explicit operator float() const {
    float x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
    return x;
  }
};
