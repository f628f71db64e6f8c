// The mean of an image and two dense layers on it, with a cluster for each image.
//
// A block sums a part of the pixels for a part of the channels. The first layer is linear, so the
// block applies it to just that, and the blocks exchange partial sums once. Each then makes its own
// part of the results.
#pragma once

#include "backends/cuda/kernels/basics.cuh"

namespace tenon {

struct SqueezeExciteConfig {
  int pixels;
  int channels;
  int hidden;
  int columns;
  int threads;
  /// Their product is the size of the cluster. The second divides the packs of channels.
  int pixel_splits;
  int channel_splits;
  /// Pixels whose loads are under way together.
  int batch;
};

/// Shares out `sums` sums of `terms` terms each among a block, with neighbouring lanes on one sum.
template <int threads, int sums, int terms>
struct SharedSums {
  static constexpr int lanes = [] {
    int count = 1;
    while (count < warp_size && count < terms && 2 * count * sums <= threads) {
      count *= 2;
    }
    return count;
  }();
  static constexpr int rounds = divide_up(sums, threads / lanes);
  static constexpr int steps = divide_up(terms, lanes);

  static int sum_at(int round) {
    return round * (threads / lanes) + static_cast<int>(threadIdx.x / lanes);
  }
  static int term_at(int step) { return step * lanes + static_cast<int>(threadIdx.x % lanes); }

  /// Calls `finish(round, sum, total)` on one thread for each total of `value(round, step)`.
  template <int unrolled, typename Value, typename Finish>
  static void run(const Value& value, const Finish& finish) {
#pragma unroll
    for (int round = 0; round < rounds; ++round) {
      const bool exists = sum_at(round) < sums;
      float total = 0;
#pragma unroll unrolled
      for (int step = 0; step < steps; ++step) {
        if (exists && (terms % lanes == 0 || term_at(step) < terms)) {
          total += value(round, step);
        }
      }
#pragma unroll
      for (int apart = 1; apart < lanes; apart *= 2) {
        total += ptx::from_lane(total, apart);
      }
      if (exists && threadIdx.x % lanes == 0) {
        finish(round, sum_at(round), total);
      }
    }
  }
};

/// A part of a dense layer on one vector. `Weights` runs over (output, input).
template <int threads, int outputs, int inputs, int all_outputs, typename Weights>
class VectorLayer {
 public:
  using Sums = SharedSums<threads, outputs, inputs>;

  /// Loads the weights, if they fit in registers.
  VectorLayer(const Parameters& parameters, int first_output, int first_input)
      : first_output_(first_output), first_input_(first_input) {
    if constexpr (keeps_weights) {
#pragma unroll
      for (int item = 0; item < Sums::rounds * Sums::steps; ++item) {
        weights_[item] = weight(parameters, item / Sums::steps, item % Sums::steps);
      }
    }
  }

  /// This thread's output in a round. Those past the end repeat the last.
  int output_at(int round) const {
    return smaller(first_output_ + Sums::sum_at(round), all_outputs - 1);
  }

  template <typename Finish>
  void run(const Parameters& parameters, const float* vector, const Finish& finish) const {
    Sums::template run<keeps_weights ? Sums::steps : 8>(
        [&](int round, int step) {
          return vector[Sums::term_at(step)] * (keeps_weights ? weights_[round * Sums::steps + step]
                                                              : weight(parameters, round, step));
        },
        finish);
  }

 private:
  static constexpr bool keeps_weights = Sums::rounds * Sums::steps <= 16384 / threads;

  float weight(const Parameters& parameters, int round, int step) const {
    const int input = first_input_ + smaller(Sums::term_at(step), inputs - 1);
    return evaluate<Weights>(parameters, Point<3>{{0, output_at(round), input}}).lane[0];
  }

  int first_output_;
  int first_input_;
  float weights_[keeps_weights ? Sums::rounds * Sums::steps : 1];
};

/// `Image` runs over (image, pixel, channel). `Hidden` and `Result` take one element at a time.
template <SqueezeExciteConfig config, typename Image, typename Squeeze, typename Hidden,
          typename Excite, typename Result>
class SqueezeExcite {
  static constexpr int threads = config.threads;
  static constexpr int cluster = config.pixel_splits * config.channel_splits;
  static constexpr int width = Image::width;
  static constexpr int own_channels = config.channels / config.channel_splits;
  static constexpr int own_pixels = divide_up(config.pixels, config.pixel_splits);
  static constexpr int own_columns = divide_up(config.columns, cluster);
  using Packs = Spread<threads, own_pixels, own_channels / width>;
  /// Threads that sum each channel, and the floats that hold their sums without bank conflicts.
  static constexpr int slots = smaller(Packs::slots, own_pixels);
  static constexpr int pitch = slots | 1;
  static constexpr int hidden_rounds = divide_up(config.hidden, threads);
  using First = VectorLayer<threads, config.hidden, own_channels, config.hidden, Squeeze>;
  using Second = VectorLayer<threads, own_columns, config.hidden, config.columns, Excite>;

 public:
  static void run(const Parameters& parameters, float factor) {
    const First first(parameters, 0, first_channel());
    const Second second(parameters, rank() * own_columns, 0);
    typename Hidden::Constants hidden_constants[hidden_rounds];
#pragma unroll
    for (int round = 0; round < hidden_rounds; ++round) {
      hidden_constants[round] = Hidden::constants(parameters, hidden_at(round));
    }
    const auto result_at = [&](int round) {
      return Point<3>{{0, image(), second.output_at(round)}};
    };
    typename Result::Constants result_constants[Second::Sums::rounds];
#pragma unroll
    for (int round = 0; round < Second::Sums::rounds; ++round) {
      result_constants[round] = Result::constants(parameters, result_at(round));
    }
    // A block's shared memory may be written only once it has started.
    sync_blocks<cluster>();
    await_operands(parameters);

    sum_pixels(parameters);
    __syncthreads();
    find_means(factor);
    __syncthreads();
    first.run(parameters, means(), [](int, int unit, float sum) { share(unit, sum); });
    sync_blocks<cluster>();
    activate(parameters, hidden_constants);
    __syncthreads();
    second.run(parameters, hidden(), [&](int round, int column, float sum) {
      if (rank() * own_columns + column < config.columns) {
        Result::finish(parameters, result_constants[round],
                       Result::fetch(parameters, result_at(round)), result_at(round), {{sum}});
      }
    });
  }

 private:
  static int rank() { return static_cast<int>(blockIdx.x % cluster); }
  static Index image() { return static_cast<Index>(blockIdx.x / cluster); }
  static int first_channel() { return rank() % config.channel_splits * own_channels; }
  static int unit_at(int round) { return round * threads + static_cast<int>(threadIdx.x); }
  static Point<3> hidden_at(int round) {
    return {{0, image(), smaller(unit_at(round), config.hidden - 1)}};
  }

  static float* hidden() { return reinterpret_cast<float*>(ptx::shared_memory()); }
  static float* hidden_parts() { return hidden() + config.hidden; }
  static float* means() { return hidden_parts() + cluster * config.hidden; }
  static float* channel_parts() { return means() + own_channels; }

  static void sum_pixels(const Parameters& parameters) {
    const int first_pixel = rank() / config.channel_splits * own_pixels;
    const int end = smaller(first_pixel + own_pixels, config.pixels);
#pragma unroll
    for (int round = 0; round < Packs::column_rounds; ++round) {
      if (Packs::row(0) >= slots || !Packs::has_column(round)) {
        continue;
      }
      const Pack<float, width> totals =
          sum_pack(parameters, first_channel() / width + Packs::column(round),
                   first_pixel + Packs::row(0), end);
#pragma unroll
      for (int lane = 0; lane < width; ++lane) {
        channel_parts()[(Packs::column(round) * width + lane) * pitch + Packs::row(0)] =
            totals.lane[lane];
      }
    }
  }

  static Pack<float, width> sum_pack(const Parameters& parameters, int pack, int first, int end) {
    const auto at = [&](int pixel) {
      return Point<3>{{image(), smaller(pixel, config.pixels - 1), pack}};
    };
    const auto constants = Image::constants(parameters, at(first));
    Pack<float, width> totals{};
    for (int start = first; start < end; start += config.batch * slots) {
      typename Image::Fetched fetched[config.batch];
#pragma unroll
      for (int number = 0; number < config.batch; ++number) {
        fetched[number] = Image::fetch(parameters, at(start + number * slots));
      }
#pragma unroll
      for (int number = 0; number < config.batch; ++number) {
        const int pixel = start + number * slots;
        const auto values = Image::finish(parameters, constants, fetched[number], at(pixel), {});
#pragma unroll
        for (int lane = 0; lane < width; ++lane) {
          totals.lane[lane] += pixel < end ? values.lane[lane] : 0;
        }
      }
    }
    return totals;
  }

  static void find_means(float factor) {
    using Sums = SharedSums<threads, own_channels, slots>;
    Sums::template run<Sums::steps>(
        [](int round, int step) {
          return channel_parts()[Sums::sum_at(round) * pitch + Sums::term_at(step)];
        },
        [&](int, int channel, float total) { means()[channel] = total * factor; });
  }

  static void share(int unit, float sum) {
    float* const place = hidden_parts() + rank() * config.hidden + unit;
    if constexpr (cluster > 1) {
#pragma unroll
      for (int block = 0; block < cluster; ++block) {
        ptx::store_to_block(block, place, {sum});
      }
    } else {
      *place = sum;
    }
  }

  static void activate(const Parameters& parameters,
                       const typename Hidden::Constants (&constants)[hidden_rounds]) {
#pragma unroll
    for (int round = 0; round < hidden_rounds; ++round) {
      if (unit_at(round) >= config.hidden) {
        continue;
      }
      Pack<float, 1> sum{};
#pragma unroll
      for (int block = 0; block < cluster; ++block) {
        sum.lane[0] += hidden_parts()[block * config.hidden + unit_at(round)];
      }
      const Point<3> at = hidden_at(round);
      hidden()[unit_at(round)] =
          Hidden::finish(parameters, constants[round], Hidden::fetch(parameters, at), at, sum)
              .lane[0];
    }
  }
};

}  // namespace tenon
