#include "backends/cpu/peaks.h"

#include <algorithm>

#include "backends/cpu/kernels/extensions.h"
#include "base/stopwatch.h"
#include "base/thread_pool.h"

namespace tenon::cpu {
namespace {

double rate_of(int64_t multiply_adds, const auto& body) {
  constexpr int repeats = 200;
  const double microseconds = least_microseconds(20, [&] {
    for (int repeat = 0; repeat < repeats; ++repeat) {
      body();
    }
  });
  return 2.0 * repeats * static_cast<double>(multiply_adds) / microseconds;
}

/// Multiply-adds on operands that stay in the first-level cache.
double operations_per_microsecond(const Simd& simd) {
  constexpr int rows = 6;
  constexpr int vectors = 2;
  constexpr int depth = 128;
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
  return rate_of(width * rows * depth, [&] { loop(block); });
}

double operations_per_microsecond(const Multiplier& multiplier) {
  constexpr int64_t words = 64;
  const Tensor zeros(DataType::i32, {words + 1, std::max(multiplier.width, multiplier.rows())});
  Tensor sums(DataType::i32, {multiplier.rows(), multiplier.width});
  const auto* const operand = reinterpret_cast<const Word*>(zeros.data());
  const NarrowBlock block{.rows = operand,
                          .row_stride = words,
                          .words = words,
                          .weights = operand,
                          .sums = reinterpret_cast<Word*>(sums.data()),
                          .sums_stride = multiplier.width,
                          .upcoming = operand};
  multiplier.acquire();
  const double rate = rate_of(sums.size() * words * factors_in_word(multiplier.packing),
                              [&] { multiplier.loops.back()(block); });
  multiplier.release();
  return rate;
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

Peaks measure_peaks(const Simd& simd, DataType factors, int threads) {
  double operations = operations_per_microsecond(simd);
  for (const Multiplier& multiplier : multipliers_of(simd, factors)) {
    operations = std::max(operations, operations_per_microsecond(multiplier));
  }
  return {threads * operations, bytes_per_microsecond(threads)};
}

}  // namespace tenon::cpu
