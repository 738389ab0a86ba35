// One thread's work: some queries of one head of one image, forward or backward.
//
// An item is one head of one query. Its softmax and positions are vectorised over its points,
// which come in groups of one vector; its sampling is vectorised over the channels.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "arguments.h"
#include "simd.h"
// After simd.h, which declares `truncated`.
#include "sampling.h"

namespace obj2seq {

struct Task {
  int64_t image, head;
  const int64_t* rows;  // the image's rows
  int64_t begin, end;   // a range of the queries of those rows, laid end to end
};

template <class Stored>
class Worker {
  using Real = RealOf<Stored>;
  using V = Vector<Stored>;
  static constexpr int kWidth = kLanes<Stored>;
  // Items are prepared this many at a time, so that the latencies of their softmaxes overlap.
  static constexpr int kBlock = 8;

  // The level of each point of a group.
  struct Levels {
    V width, height, ratio_x, ratio_y;
    V padding;  // added to the logits: -inf in lanes past the last point
    Indices<Stored> start;
  };
  // What each point of a group reads.
  struct Taps {
    V attention, weight[4];
    Indices<Stored> token[4];
  };
  // One head's values, in whole vectors.
  template <class T>
  struct Plane {
    const T* data;
    int64_t stride;
  };

 public:
  explicit Worker(const Arguments& arguments)
      : p_(arguments),
        count_(p_.levels * p_.points),
        groups_((count_ + kWidth - 1) / kWidth),
        vectors_((p_.channels + kWidth - 1) / kWidth),
        box_share_(box_share<Real>(p_.reference_width, p_.points)),
        levels_(groups_),
        taps_(kBlock * groups_),
        dots_(4 * groups_) {}

  void forward(const Task& task) {
    for_each_item(task, [&](auto plane, int64_t query, const Taps* taps) {
      Stored* output = static_cast<Stored*>(p_.output) + item(query) * p_.channels;
      for_each_span([&](auto span, int64_t first) { sample<span()>(plane, taps, first, output); });
    });
  }

  // The task must hold all the queries of its image: it alone then writes its slice of the values'
  // gradient, in a fixed order.
  void backward(const Task& task) {
    sums_.assign(p_.tokens * vectors_, V{});
    for_each_item(task, [&](auto plane, int64_t query, const Taps* taps) {
      const Stored* grad = static_cast<const Stored*>(p_.output) + item(query) * p_.channels;
      for_each_span([&](auto span, int64_t first) { scatter<span()>(plane, taps, first, grad); });
      store_point_gradients(query, taps);
    });
    Stored* slice = static_cast<Stored*>(p_.grad_value) + slice_start(task);
    for_each_vector([&](int64_t packed, int64_t spread, int64_t left) {
      store(slice + spread, sums_[packed], left);
    });
  }

 private:
  int64_t item(int64_t query) const { return query * p_.heads + head_; }
  int64_t slice_start(const Task& task) const {
    return (task.image * p_.tokens * p_.heads + task.head) * p_.channels;
  }

  // Visits a head's vectors: their index when packed, their place among all heads, channels left.
  template <class Visit>
  void for_each_vector(Visit visit) const {
    const int64_t tokens = p_.tokens, channels = p_.channels, stride = p_.heads * channels;
    for (int64_t token = 0, packed = 0; token < tokens; ++token) {
      for (int64_t first = 0; first < channels; first += kWidth) {
        visit(packed++, token * stride + first, channels - first);
      }
    }
  }

  // Cuts the channels into spans of 4, 2 or 1 vectors, which stay in registers.
  template <class Visit>
  OBJ2SEQ_INLINE void for_each_span(Visit visit) const {
    int64_t done = 0;
    for (; done + 4 <= vectors_; done += 4) visit(std::integral_constant<int, 4>{}, done * kWidth);
    if (vectors_ & 2) visit(std::integral_constant<int, 2>{}, done * kWidth);
    if (vectors_ & 1) visit(std::integral_constant<int, 1>{}, (vectors_ - 1) * kWidth);
  }

  template <class Visit>
  void for_each_item(const Task& task, Visit visit) {
    if (task.begin == task.end) return;
    head_ = task.head;
    describe_levels(task.image);
    const Stored* slice = static_cast<const Stored*>(p_.value) + slice_start(task);
    // In place, a head's values fall into few cache sets. A packed copy pays once each is read
    // often, and it also fills the last vector of an odd channel count.
    const bool read_often = (task.end - task.begin) * count_ >= p_.tokens;
    if (!read_often && p_.channels % kWidth == 0) {
      return run_blocks(task, Plane<Stored>{slice, p_.heads * p_.channels}, visit);
    }
    packed_.resize(p_.tokens * vectors_);
    for_each_vector([&](int64_t packed, int64_t spread, int64_t left) {
      packed_[packed] = load(slice + spread, left);
    });
    run_blocks(task, Plane<Real>{reinterpret_cast<Real*>(packed_.data()), vectors_ * kWidth}, visit);
  }

  template <class T, class Visit>
  void run_blocks(const Task& task, Plane<T> plane, Visit visit) {
    for (int64_t at = task.begin; at < task.end;) {
      const int64_t in_row = at % p_.queries;
      const int64_t first = task.rows[at / p_.queries] * p_.queries + in_row;
      const int64_t size = std::min({int64_t{kBlock}, p_.queries - in_row, task.end - at});
      for (int i = 0; i < size; ++i) prepare(first + i, &taps_[i * groups_]);
      for (int i = 0; i < size; ++i) {
        prefetch(first + i + kBlock);
        visit(plane, first + i, &taps_[i * groups_]);
      }
      at += size;
    }
  }

  // One head's items lie too far apart for the hardware's prefetcher.
  OBJ2SEQ_INLINE void prefetch(int64_t query) const {
    if (query >= p_.rows * p_.queries) return;
    const auto fetch = [&](const void* array, int64_t length, bool narrow) {
      const int64_t bytes = length * (narrow ? sizeof(Stored) : sizeof(Real));
      const char* start = static_cast<const char*>(array) + item(query) * bytes;
      __builtin_prefetch(start);
      __builtin_prefetch(start + bytes - 1);
    };
    fetch(p_.offsets, 2 * count_, p_.narrow_offsets);
    fetch(p_.logits, count_, p_.narrow_logits);
    fetch(p_.output, p_.channels, true);
    if (!p_.grad_offsets) return;
    fetch(p_.grad_offsets, 2 * count_, p_.narrow_offsets);
    fetch(p_.grad_logits, count_, p_.narrow_logits);
  }

  void describe_levels(int64_t image) {
    const Real* ratios = static_cast<const Real*>(p_.ratios) + image * p_.levels * 2;
    const V one = V{} + 1;
    levels_.back() = {one, one, V{}, V{}, V{} - std::numeric_limits<Real>::infinity(), Indices<Stored>{}};
    for (int64_t level = 0, start = 0, point = 0; level < p_.levels; ++level) {
      const int32_t height = p_.sides[2 * level], width = p_.sides[2 * level + 1];
      for (; point < (level + 1) * p_.points; ++point) {
        Levels& group = levels_[point / kWidth];
        const int lane = point % kWidth;
        group.width[lane] = width;
        group.height[lane] = height;
        group.ratio_x[lane] = ratios[2 * level];
        group.ratio_y[lane] = ratios[2 * level + 1];
        group.padding[lane] = 0;
        group.start[lane] = start;
      }
      start += height * width;
    }
  }

  static OBJ2SEQ_INLINE V read(const void* array, bool narrow, int64_t at, int64_t count) {
    return narrow ? load(static_cast<const Stored*>(array) + at, count)
                  : load(static_cast<const Real*>(array) + at, count);
  }
  static OBJ2SEQ_INLINE void write(void* array, bool narrow, int64_t at, V x, int64_t count) {
    narrow ? store(static_cast<Stored*>(array) + at, x, count)
           : store(static_cast<Real*>(array) + at, x, count);
  }

  OBJ2SEQ_INLINE Footprint<V> footprint(int64_t query, int64_t group) const {
    const int64_t at = 2 * (item(query) * count_ + group * kWidth);
    const int64_t left = 2 * (count_ - group * kWidth);
    const V front = read(p_.offsets, p_.narrow_offsets, at, left);
    const V back = read(p_.offsets, p_.narrow_offsets, at + kWidth, left - kWidth);
    const V x = shuffle<EverySecond<0>>(front, back), y = shuffle<EverySecond<1>>(front, back);
    const Real* centre = static_cast<const Real*>(p_.reference) + query * p_.reference_width;
    const Real* size = centre + p_.reference_width - 2;  // unused for a point reference
    const Levels& level = levels_[group];
    return {locate(centre[0], size[0], box_share_, x, level.ratio_x, level.width),
            locate(centre[1], size[1], box_share_, y, level.ratio_y, level.height)};
  }

  void prepare(int64_t query, Taps* __restrict taps) const {
    V top = V{} - std::numeric_limits<Real>::infinity(), total{};
    for (int64_t g = 0; g < groups_; ++g) {
      const int64_t at = item(query) * count_ + g * kWidth;
      const V logits = read(p_.logits, p_.narrow_logits, at, count_ - g * kWidth);
      taps[g].attention = logits + levels_[g].padding;
      top = larger(top, taps[g].attention);
    }
    top = lane_max(top);
    for (int64_t g = 0; g < groups_; ++g) {
      taps[g].attention = exponential(taps[g].attention - top);
      total += taps[g].attention;
    }
    const V scale = 1 / lane_sum(total);
    for (int64_t g = 0; g < groups_; ++g) {
      const Footprint<V> at = footprint(query, g);
      const Indices<Stored> width = to_indices(levels_[g].width);
      taps[g].attention *= scale;
      for (int corner = 0; corner < 4; ++corner) {
        taps[g].weight[corner] = taps[g].attention * at.weight(corner);
        taps[g].token[corner] = levels_[g].start + to_indices(at.y.cell[corner >> 1]) * width +
                                to_indices(at.x.cell[corner & 1]);
      }
    }
  }

  // Sums the samples of Span vectors of channels, from channel `first`.
  template <int Span, class T>
  OBJ2SEQ_INLINE void sample(Plane<T> plane, const Taps* taps, int64_t first, Stored* out) const {
    constexpr int kChains = Span == 4 ? 2 : 4;  // independent sums hide the adder's latency
    V sums[kChains][Span] = {};
    for (int64_t left = count_; left > 0; left -= kWidth, ++taps) {
      for (int64_t lane = 0; lane < std::min<int64_t>(left, kWidth); ++lane) {
        for (int corner = 0; corner < 4; ++corner) {
          const T* values = plane.data + first + taps->token[corner][lane] * plane.stride;
          for (int v = 0; v < Span; ++v) {
            sums[corner % kChains][v] += taps->weight[corner][lane] * load(values + v * kWidth);
          }
        }
      }
    }
    for (int v = 0; v < Span; ++v, first += kWidth) {
      for (int other = 1; other < kChains; ++other) sums[0][v] += sums[other][v];
      store(out + first, sums[0][v], p_.channels - first);
    }
  }

  // Lane i of the result is the sum of the lanes of term(i), or zero from `count` on. Summing all
  // the terms together takes about three instructions each.
  template <int Size = kWidth, class Term>
  static OBJ2SEQ_INLINE V lane_sums(const Term& term, int64_t count, int first = 0) {
    if (first >= count) return V{};
    if constexpr (Size == 1) {
      return term(first);
    } else {
      const V a = lane_sums<Size / 2>(term, count, first);
      const V b = lane_sums<Size / 2>(term, count, first + Size / 2);
      return shuffle<EverySecond<0>>(a, b) + shuffle<EverySecond<1>>(a, b);
    }
  }

  // Adds Span vectors of the output's gradient to the corners, and their products to `dots_`.
  template <int Span, class T>
  void scatter(Plane<T> plane, const Taps* taps, int64_t first, const Stored* grad_output) {
    V grad[Span];
    for (int v = 0; v < Span; ++v) {
      grad[v] = load(grad_output + first + v * kWidth, p_.channels - first - v * kWidth);
    }
    V* const sums = sums_.data() + first / kWidth;
    V* dots = dots_.data();
    const int64_t vectors = vectors_;
    for (int64_t left = count_; left > 0; left -= kWidth, ++taps) {
#pragma GCC unroll 1
      for (int corner = 0; corner < 4; ++corner, ++dots) {
        const auto term = [&](int lane) __attribute__((always_inline)) {
          const int64_t token = taps->token[corner][lane];
          const Real weight = taps->weight[corner][lane];
          const T* values = plane.data + first + token * plane.stride;
          V products{};
          for (int v = 0; v < Span; ++v) {
            products += grad[v] * load(values + v * kWidth);
            sums[token * vectors + v] += weight * grad[v];
          }
          return products;
        };
        *dots = lane_sums(term, left) + (first ? *dots : V{});
      }
    }
  }

  void store_point_gradients(int64_t query, const Taps* taps) {
    const int64_t start = item(query) * count_;
    V mean{}, reference[4] = {};
    for (int64_t g = 0; g < groups_; ++g) {
      const auto grad = differentiate(footprint(query, g), taps[g].attention, &dots_[4 * g]);
      const int64_t at = 2 * (start + g * kWidth), left = 2 * (count_ - g * kWidth);
      const V front = shuffle<Interleaved<0>>(grad.offset[0], grad.offset[1]);
      const V back = shuffle<Interleaved<1>>(grad.offset[0], grad.offset[1]);
      write(p_.grad_offsets, p_.narrow_offsets, at, front, left);
      write(p_.grad_offsets, p_.narrow_offsets, at + kWidth, back, left - kWidth);
      // Spare lanes are masked: an infinite reference would put NaN in them.
      const auto used = levels_[g].padding == 0;
      for (int k = 0; k < 4; ++k) reference[k] += used ? grad.reference[k] : V{};
      mean += used ? taps[g].attention * grad.attention : V{};
      dots_[4 * g] = grad.attention;
    }
    mean = lane_sum(mean);
    for (int64_t g = 0; g < groups_; ++g) {
      const V grad = taps[g].attention * (dots_[4 * g] - mean);
      write(p_.grad_logits, p_.narrow_logits, start + g * kWidth, grad, count_ - g * kWidth);
    }
    if (!p_.grad_reference) return;
    Real* to = static_cast<Real*>(p_.grad_reference) + item(query) * p_.reference_width;
    for (int k = 0; k < p_.reference_width; ++k) to[k] = lane_sum(reference[k])[0];
  }

  const Arguments p_;
  const int64_t count_;    // points of an item, over all levels
  const int64_t groups_;   // vectors of those points
  const int64_t vectors_;  // vectors of channels
  const Real box_share_;
  int64_t head_ = 0;
  std::vector<Levels> levels_;
  std::vector<Taps> taps_;
  std::vector<V> dots_;    // [groups, 4 corners]
  std::vector<V> packed_;  // [tokens, vectors]: the head's values
  std::vector<V> sums_;    // [tokens, vectors]: their gradient
};

}  // namespace obj2seq
