// The CPU library: cuts the work into tasks and runs them on OpenMP's threads, which are torch's.
// It is compiled once for each instruction set.

#include <atomic>
#include <new>

#include "cpu_worker.h"

namespace obj2seq {
namespace {

constexpr const char* kOutOfMemory = "out of memory";
// About this many sampling points take as long as waking a thread.
constexpr int64_t kPointsPerThread = 4096;

template <class Stored>
const char* run_tasks(const Arguments& p, const std::vector<Task>& tasks, int threads, bool back) {
  std::atomic<size_t> next{0};
  std::atomic<const char*> error{nullptr};
  // Either one thread or all: libgomp ends the threads that a smaller team leaves idle.
#pragma omp parallel num_threads(threads)
  try {
    Worker<Stored> worker(p);
    for (size_t i; (i = next++) < tasks.size();) {
      back ? worker.backward(tasks[i]) : worker.forward(tasks[i]);
    }
  } catch (const std::bad_alloc&) {
    error = kOutOfMemory;
  }
  return error;
}

const char* run(const Arguments& p, bool backward) try {
  std::vector<std::vector<int64_t>> rows_of(p.batch);
  for (int64_t row = 0; row < p.rows; ++row) {
    const int64_t image = p.image ? p.image[row] : row / (p.rows / p.batch);
    if (image < 0 || image >= p.batch) return "`image` holds an index outside the batch";
    rows_of[image].push_back(row);
  }

  const int64_t queries = p.rows * p.queries;
  const int64_t work = p.heads * (queries * p.levels * p.points + backward * p.batch * p.tokens);
  const int threads = work < 2 * kPointsPerThread ? 1 : p.threads;
  // Going forward, a head is cut up where it is more than one thread's share.
  const int64_t share = std::max<int64_t>(1, (queries * p.heads + threads - 1) / threads);
  std::vector<Task> tasks;
  for (int64_t image = 0; image < p.batch; ++image) {
    const int64_t size = rows_of[image].size() * p.queries;
    const int64_t parts = backward ? 1 : (size + share - 1) / share;
    for (int64_t head = 0; head < p.heads; ++head) {
      for (int64_t i = 0; i < parts; ++i) {
        tasks.push_back(
            {image, head, rows_of[image].data(), size * i / parts, size * (i + 1) / parts});
      }
    }
  }

  switch (p.value_type) {
    case kFloat32: return run_tasks<float>(p, tasks, threads, backward);
    case kFloat64: return run_tasks<double>(p, tasks, threads, backward);
    case kFloat16: return run_tasks<Half>(p, tasks, threads, backward);
    default: return run_tasks<BFloat>(p, tasks, threads, backward);
  }
} catch (const std::bad_alloc&) {
  return kOutOfMemory;
}

}  // namespace
}  // namespace obj2seq

#define OBJ2SEQ_EXPORT extern "C" __attribute__((visibility("default")))

// Each returns null, or a message that says what went wrong.
OBJ2SEQ_EXPORT const char* obj2seq_forward(const obj2seq::Arguments* p) { return obj2seq::run(*p, false); }
OBJ2SEQ_EXPORT const char* obj2seq_backward(const obj2seq::Arguments* p) { return obj2seq::run(*p, true); }
