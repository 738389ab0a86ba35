// Runs the CPU kernel, or the simulated CUDA kernels, on NaN, infinite and far-out positions, for the sanitizers to watch.
// Every array is an allocation of its exact size. Prints the number of cases that it ran.

#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#ifdef __CUDA_ARCH__
#include "simulated_cuda/device.h"
// After the simulation, which defines CUDA's keywords.
#include "cuda.cu"

template <class Stored, int Span>
void launch(const obj2seq::Arguments& p, int team_bits) {
  const obj2seq::Launch given{p, p.rows * p.queries * p.heads, team_bits, {{7, 9, 0}, {1, 1, 63}, {2, 3, 64}}};
  const unsigned blocks = (given.items << team_bits) / obj2seq::kBlockSize + 1;
  run_grid(blocks, obj2seq::kBlockSize, [&] { obj2seq::forward<Stored, Span>(given); });
  run_grid(blocks, obj2seq::kBlockSize, [&] { obj2seq::backward<Stored, Span>(given); });
}

// Any size of team is valid, so these need not be the sizes that the op would choose.
template <class Stored>
bool launch(const obj2seq::Arguments& p) {
  p.channels % 4 ? launch<Stored, 1>(p, 0) : launch<Stored, sizeof(Stored) == 8 ? 2 : 4>(p, p.channels / 10);
  return true;
}

bool both_passes(const obj2seq::Arguments& p) {
  switch (p.value_type) {
    case obj2seq::kFloat32: return launch<float>(p);
    case obj2seq::kFloat64: return launch<double>(p);
    case obj2seq::kFloat16: return launch<Half>(p);
    default: return launch<obj2seq::BFloat>(p);
  }
}
#else
#include "cpu.cpp"

bool both_passes(const obj2seq::Arguments& p) { return !obj2seq_forward(&p) && !obj2seq_backward(&p); }
#endif

std::mt19937 random_bits;

template <class Real>
std::vector<Real> hostile(size_t size) {
  const Real awkward[] = {NAN, INFINITY, -INFINITY, 3e38, -3e38, 0x1p31, -0x1p31, 1e6, -1, 0, 1};
  std::vector<Real> numbers(size);
  for (Real& x : numbers) {
    x = random_bits() % 4 ? Real(random_bits() % 96) / 32 - 1 : awkward[random_bits() % 11];
  }
  return numbers;
}

// 16-bit types: any bit pattern.
template <>
std::vector<uint16_t> hostile(size_t size) {
  std::vector<uint16_t> numbers(size);
  for (uint16_t& x : numbers) x = random_bits();
  return numbers;
}

template <class Stored, class Real>
bool run(obj2seq::ValueType type, int channels, int points, int width, int queries) {
  const std::vector<int32_t> sides{7, 9, 1, 1, 2, 3};
  const std::vector<int64_t> image{1, 0, 1};
  const int batch = 2, tokens = 70, heads = 2, rows = 3, levels = 3;
  const int items = rows * queries * heads, count = levels * points;
  auto value = hostile<Stored>(batch * tokens * heads * channels), output = hostile<Stored>(items * channels);
  auto offsets = hostile<Stored>(items * count * 2), logits = hostile<Stored>(items * count);
  auto ratios = hostile<Real>(batch * levels * 2), reference = hostile<Real>(rows * queries * width);
#ifdef __CUDA_ARCH__
  using Sum = Real;
#else
  using Sum = Stored;
#endif
  std::vector<Sum> grad_value(value.size()), grad_logits(logits.size());
  std::vector<Stored> grad_offsets(offsets.size());
  std::vector<Real> grad_reference(items * width);
  const bool narrow = sizeof(Stored) < sizeof(Real);
  const obj2seq::Arguments arguments{
      value.data(), ratios.data(), reference.data(), offsets.data(), logits.data(), image.data(),
      sides.data(), batch, tokens, heads, channels, rows, queries, levels, points, width, type, narrow,
      narrow, output.data(), grad_value.data(), grad_reference.data(), grad_offsets.data(),
      grad_logits.data(), 1};
  return both_passes(arguments);
}

int main() {
  int done = 0;
  for (int channels : {1, 16, 40}) {
    for (int points : {1, 7}) {
      for (int queries : {1, 9}) {
        const int width = queries == 1 ? 4 : 2;
        done += run<float, float>(obj2seq::kFloat32, channels, points, width, queries);
        done += run<double, double>(obj2seq::kFloat64, channels, points, 6 - width, queries);
        done += run<uint16_t, float>(obj2seq::kFloat16, channels, points, width, queries);
        done += run<uint16_t, float>(obj2seq::kBFloat16, channels, points, 6 - width, queries);
      }
    }
  }
  std::printf("%d\n", done);
}
