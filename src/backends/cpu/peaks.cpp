#include "backends/cpu/peaks.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "base/thread_pool.h"

namespace tenon::cpu {
namespace {

/// Multiply-adds on operands that stay in the first-level cache.
double operations_per_microsecond(const Simd& simd) {
  constexpr int rows = 6;
  constexpr int vectors = 2;
  constexpr int depth = 128;
  constexpr int repeats = 200;
  const int64_t width = int64_t{vectors} * simd.lanes;
  const Tensor weights(DataType::f32, {depth, width});
  Tensor sums(DataType::f32, {rows, width});
  const float* const zeros = weights.values<float>().data();
  const std::vector<const float*> pixels(rows, zeros);
  const Ending ending{{sums.data(), width}};
  const ProductBlock block{.pixels = pixels.data(),
                           .taps = 1,
                           .channels = depth,
                           .weights = zeros,
                           .ending = &ending,
                           .upcoming = zeros};
  const ProductLoop loop = simd.product_loop(rows, vectors);
  const double microseconds = least_microseconds(20, [&] {
    for (int repeat = 0; repeat < repeats; ++repeat) {
      loop(block);
    }
  });
  return 2.0 * rows * depth * repeats * static_cast<double>(width) / microseconds;
}

double bytes_per_microsecond(int threads) {
  constexpr int64_t bytes = int64_t{64} << 20;
  const Tensor source = filled(DataType::u8, {bytes}, 1);
  Tensor target(DataType::u8, {bytes});
  ThreadPool pool(threads);
  const int64_t part = bytes / threads;
  const auto copy_part = [&](int64_t task, int) {
    std::copy_n(source.data() + task * part, part, target.data() + task * part);
  };
  return 2.0 * bytes / least_microseconds(3, [&] { pool.run(threads, copy_part); });
}

}  // namespace

Peaks measure_peaks(const Simd& simd, int threads) {
  return {threads * operations_per_microsecond(simd), bytes_per_microsecond(threads)};
}

}  // namespace tenon::cpu
