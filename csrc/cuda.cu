// The CUDA kernels. NVRTC compiles them at first use, after nvrtc_prelude.h, and
// obj2seq/layers/op/cuda.py launches them.
//
// An item is one head of one query, and a team of 1 to 32 neighbouring threads of a warp serves it.
// In each round every thread locates one point and posts it in shared memory; the team then reads
// the posted points together, each thread a few channels. All the threads of a warp run the same
// loops, whatever the data, so every shuffle may name the whole warp.

#include "arguments.h"

namespace obj2seq {
template <class T>
__device__ __forceinline__ T truncated(T x) {
  return trunc(x);
}
}  // namespace obj2seq

#include "sampling.h"

namespace obj2seq {

// cuda.py mirrors these two numbers and `Launch`.
constexpr int kBlockSize = 128;
constexpr int kMaxLevels = 32;

constexpr unsigned kWholeWarp = 0xffffffff;

// Passed by value, so that a launch copies nothing and a CUDA graph can capture it.
struct Launch {
  Arguments arguments;
  int64_t items;
  int team_bits;  // log2 of a team's size
  struct Level {
    int height, width, start;
  } levels[kMaxLevels];
};

// The upper half of a float. Narrowing rounds to nearest even.
struct BFloat {
  unsigned short bits;
  BFloat() = default;
  OBJ2SEQ_INLINE explicit BFloat(float x) {
    const unsigned wide = __float_as_uint(x);
    bits = x == x ? (wide + 0x7fff + (wide >> 16 & 1)) >> 16 : 0x7fc0;
  }
  OBJ2SEQ_INLINE explicit operator float() const { return __uint_as_float(unsigned(bits) << 16); }
};

// The type of positions and sums.
template <class Stored>
struct Widened {
  using Type = float;
};
template <>
struct Widened<double> {
  using Type = double;
};
template <class Stored>
using RealOf = typename Widened<Stored>::Type;

// Elements that move in one load or store.
template <class T, int Size>
struct alignas(Size * sizeof(T)) Pack {
  T at[Size];
};
template <int Size, class T>
OBJ2SEQ_INLINE Pack<T, Size> load(const T* from) {
  return *reinterpret_cast<const Pack<T, Size>*>(from);
}

// What one point reads.
template <class Real>
struct Taps {
  Pack<Real, 4> weight;
  Pack<int, 4> token;
};

// One thread's view of its team's item.
template <class Stored>
struct Item {
  using Real = RealOf<Stored>;

  const Launch& launch;
  const Arguments& p;
  int team, lane, count, channels, stride;
  bool live;  // spare teams of the last block repeat the last item, and write nothing
  int64_t index, query, image;
  int64_t slice;  // where the item's head and image start in the values
  Real top, scale;

  OBJ2SEQ_INLINE explicit Item(const Launch& given) : launch(given), p(given.arguments) {
    team = 1 << launch.team_bits;
    lane = threadIdx.x & (team - 1);
    count = p.levels * p.points;
    channels = p.channels;
    stride = p.heads * p.channels;
    index = (int64_t(blockIdx.x) * kBlockSize + threadIdx.x) >> launch.team_bits;
    live = index < launch.items;
    if (!live) index = launch.items - 1;
    query = index / p.heads;
    const int64_t row = query / p.queries;
    image = p.image ? p.image[row] : row / (p.rows / p.batch);
    assert(image >= 0 && image < p.batch);
    slice = image * p.tokens * stride + (index - query * p.heads) * channels;

    top = -INFINITY;
    for (int point = lane; point < count; point += team) top = fmax(top, logit(point));
    for (int step = team / 2; step; step /= 2) top = fmax(top, __shfl_xor_sync(kWholeWarp, top, step));
    Real total = 0;
    for (int point = lane; point < count; point += team) total += exp(logit(point) - top);
    scale = 1 / team_sum(total);
  }

  OBJ2SEQ_INLINE Real team_sum(Real x) const {
    for (int step = team / 2; step; step /= 2) x += __shfl_xor_sync(kWholeWarp, x, step);
    return x;
  }

  OBJ2SEQ_INLINE int64_t place(const Taps<Real>& taps, int corner) const {
    return int64_t(taps.token.at[corner]) * stride;
  }

  static OBJ2SEQ_INLINE Real read(const void* array, bool narrow, int64_t at) {
    return narrow ? Real(static_cast<const Stored*>(array)[at]) : static_cast<const Real*>(array)[at];
  }
  OBJ2SEQ_INLINE Real logit(int point) const {
    return read(p.logits, p.narrow_logits, index * count + point);
  }
  OBJ2SEQ_INLINE Real attention(int point) const { return exp(logit(point) - top) * scale; }

  // Locates a point, and posts its taps once the team has done with the previous ones.
  OBJ2SEQ_INLINE Footprint<Real> post(int point, Taps<Real>& taps) const {
    const int number = point / int(p.points);
    const Launch::Level level = launch.levels[number];
    const Real* ratio = static_cast<const Real*>(p.ratios) + (image * p.levels + number) * 2;
    const Real* centre = static_cast<const Real*>(p.reference) + query * p.reference_width;
    const Real* size = centre + p.reference_width - 2;  // unused for a point reference
    const Real share = box_share<Real>(p.reference_width, p.points);
    const Real x = read(p.offsets, p.narrow_offsets, 2 * (index * count + point));
    const Real y = read(p.offsets, p.narrow_offsets, 2 * (index * count + point) + 1);
    const Footprint<Real> at{locate(centre[0], size[0], share, x, ratio[0], Real(level.width)),
                             locate(centre[1], size[1], share, y, ratio[1], Real(level.height))};
    const Real weight = attention(point);
    Taps<Real> mine;
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      mine.weight.at[corner] = weight * at.weight(corner);
      mine.token.at[corner] =
          level.start + int(at.y.cell[corner >> 1]) * level.width + int(at.x.cell[corner & 1]);
    }
    __syncwarp();
    taps = mine;
    __syncwarp();
    return at;
  }
};

// Each thread sums Span neighbouring channels. Span divides the channel count.
template <class Stored, int Span>
OBJ2SEQ_INLINE void forward(const Launch& launch) {
  using Real = RealOf<Stored>;
  __shared__ Taps<Real> posted[kBlockSize];
  const Item<Stored> item(launch);
  const Stored* values = static_cast<const Stored*>(item.p.value) + item.slice;
  Stored* output = static_cast<Stored*>(item.p.output) + item.index * item.channels;

  for (int base = 0; base < item.channels; base += item.team * Span) {
    const int channel = base + item.lane * Span;
    const bool works = item.live && channel < item.channels;
    Real sums[Span] = {};
    for (int first = 0; first < item.count; first += item.team) {
      item.post(min(first + item.lane, item.count - 1), posted[threadIdx.x]);
      const int size = works ? min(item.team, item.count - first) : 0;
#pragma unroll 2
      for (int i = 0; i < size; ++i) {
        const Taps<Real> taps = posted[threadIdx.x - item.lane + i];
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          const auto read = load<Span>(values + item.place(taps, corner) + channel);
#pragma unroll
          for (int c = 0; c < Span; ++c) sums[c] += taps.weight.at[corner] * Real(read.at[c]);
        }
      }
    }
    if (!works) continue;
    Pack<Stored, Span> result;
#pragma unroll
    for (int c = 0; c < Span; ++c) result.at[c] = Stored(sums[c]);
    *reinterpret_cast<Pack<Stored, Span>*>(output + channel) = result;
  }
}

template <class Real, class Stored>
OBJ2SEQ_INLINE void add_weighted(Real* to, Real w, Pack<Stored, 1> x) {
  atomicAdd(to, w * Real(x.at[0]));
}
#if __CUDA_ARCH__ >= 900
constexpr bool kHasVectorAtomics = true;
template <class Stored>
OBJ2SEQ_INLINE void add_weighted(float* to, float w, Pack<Stored, 4> x) {
  const float4 terms{w * float(x.at[0]), w * float(x.at[1]), w * float(x.at[2]), w * float(x.at[3])};
  atomicAdd(reinterpret_cast<float4*>(to), terms);
}
#else
constexpr bool kHasVectorAtomics = false;
#endif

// Adds the output's gradient, weighted, to the four corners.
template <int Span, class Stored, class Real>
OBJ2SEQ_INLINE void scatter(const Item<Stored>& item, const Taps<Real>& taps, const Stored* grad) {
  // Either way neighbouring threads add to neighbouring addresses, so the atomics coalesce.
  constexpr int kStep = kHasVectorAtomics && Span == 4 ? 4 : 1;
  Real* sums = static_cast<Real*>(item.p.grad_value) + item.slice;
  for (int channel = item.lane * kStep; channel < item.channels; channel += item.team * kStep) {
    const auto g = load<kStep>(grad + channel);
#pragma unroll
    for (int corner = 0; corner < 4; ++corner) {
      const Real weight = taps.weight.at[corner];
      if (weight != 0) add_weighted(sums + item.place(taps, corner) + channel, weight, g);
    }
  }
}

template <class Stored, int Span>
OBJ2SEQ_INLINE void backward(const Launch& launch) {
  using Real = RealOf<Stored>;
  __shared__ Taps<Real> posted[kBlockSize];
  const Item<Stored> item(launch);
  const Arguments& p = item.p;
  const Stored* values = static_cast<const Stored*>(p.value) + item.slice;
  const Stored* grad = static_cast<const Stored*>(p.output) + item.index * item.channels;
  Real* grad_logits = static_cast<Real*>(p.grad_logits) + item.index * item.count;
  Real mean = 0, reference[4] = {};

  for (int first = 0; first < item.count; first += item.team) {
    const int point = first + item.lane;
    const Footprint<Real> at = item.post(min(point, item.count - 1), posted[threadIdx.x]);
    Real own_dots[4] = {};
    for (int i = 0; i < min(item.team, item.count - first); ++i) {
      const Taps<Real> taps = posted[threadIdx.x - item.lane + i];
      Real dots[4] = {};
      for (int channel = item.lane * Span; channel < item.channels; channel += item.team * Span) {
        const auto g = load<Span>(grad + channel);
#pragma unroll
        for (int corner = 0; corner < 4; ++corner) {
          const auto read = load<Span>(values + item.place(taps, corner) + channel);
#pragma unroll
          for (int c = 0; c < Span; ++c) dots[corner] += Real(g.at[c]) * Real(read.at[c]);
        }
      }
      if (item.live) scatter<Span>(item, taps, grad);
#pragma unroll
      for (int corner = 0; corner < 4; ++corner) {
        const Real total = item.team_sum(dots[corner]);
        if (i == item.lane) own_dots[corner] = total;
      }
    }
    if (!item.live || point >= item.count) continue;

    const Real attention = item.attention(point);
    const PointGradient<Real> own = differentiate(at, attention, own_dots);
    mean += attention * own.attention;
    grad_logits[point] = own.attention;  // finished below, by this thread, once the mean is known
#pragma unroll
    for (int k = 0; k < 4; ++k) reference[k] += own.reference[k];
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      const int64_t to = 2 * (item.index * item.count + point) + k;
      if (p.narrow_offsets) {
        static_cast<Stored*>(p.grad_offsets)[to] = Stored(own.offset[k]);
      } else {
        static_cast<Real*>(p.grad_offsets)[to] = own.offset[k];
      }
    }
  }

  mean = item.team_sum(mean);
  for (int point = item.lane; item.live && point < item.count; point += item.team) {
    grad_logits[point] = item.attention(point) * (grad_logits[point] - mean);
  }
  if (!p.grad_reference) return;
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    const Real total = item.team_sum(reference[k]);
    if (item.live && item.lane == 0 && k < p.reference_width) {
      static_cast<Real*>(p.grad_reference)[item.index * p.reference_width + k] = total;
    }
  }
}

// A kernel's name holds its direction, the values' type and its span, as in forward_float32_4.
#define OBJ2SEQ_KERNEL(direction, name, Stored, span)                      \
  extern "C" __global__ void __launch_bounds__(kBlockSize)                 \
      direction##_##name##_##span(const __grid_constant__ Launch launch) { \
    direction<Stored, span>(launch);                                       \
  }

// Forward loads 16 bytes at a time. Backward takes at most 4 channels, the size of a vector atomic.
// A span of 1 serves any channel count and any alignment.
#define OBJ2SEQ_KERNELS(name, Stored, forward_span, backward_span) \
  OBJ2SEQ_KERNEL(forward, name, Stored, 1)                         \
  OBJ2SEQ_KERNEL(forward, name, Stored, forward_span)              \
  OBJ2SEQ_KERNEL(backward, name, Stored, 1)                        \
  OBJ2SEQ_KERNEL(backward, name, Stored, backward_span)

OBJ2SEQ_KERNELS(float32, float, 4, 4)
OBJ2SEQ_KERNELS(float64, double, 2, 2)
OBJ2SEQ_KERNELS(float16, Half, 8, 4)
OBJ2SEQ_KERNELS(bfloat16, BFloat, 8, 4)

}  // namespace obj2seq
