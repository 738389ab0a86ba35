// What every kernel is given. obj2seq/layers/op/arguments.py mirrors it.
#pragma once

#ifndef __CUDACC_RTC__
#include <cstdint>
#endif

namespace obj2seq {

enum ValueType : int64_t { kFloat32, kFloat64, kFloat16, kBFloat16 };

// Arrays are contiguous, and the caller has checked their sizes. "Real" is double where the
// values are, and float otherwise.
struct Arguments {
  const void* value;      // [batch, tokens, heads, channels]
  const void* ratios;     // [batch, levels, 2], Real
  const void* reference;  // [rows, queries, reference_width], Real
  const void* offsets;    // [rows, queries, heads, levels, points, 2]
  const void* logits;     // [rows, queries, heads, levels * points]
  const int64_t* image;   // [rows], or null where the images share the rows evenly
  const int32_t* sides;   // [levels, 2], height and width, in host memory
  int64_t batch, tokens, heads, channels, rows, queries, levels, points;
  int64_t reference_width;                // 2 for points, 4 for boxes
  int64_t value_type;                     // a ValueType
  int64_t narrow_offsets, narrow_logits;  // 1 if of the values' type, 0 if Real
  void* output;  // [rows, queries, heads, channels]; going backward, its gradient is read here

  // Each gradient has the shape and type of its array, except as noted.
  void* grad_value;      // CUDA: Real, and zero on entry
  void* grad_reference;  // [rows, queries, heads, reference_width], or null if not wanted
  void* grad_offsets;
  void* grad_logits;  // CUDA: Real

  int64_t threads;  // CPU
};

}  // namespace obj2seq
