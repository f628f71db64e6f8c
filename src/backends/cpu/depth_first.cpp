// Two layers in one, a band of rows at a time, so that what lies between them stays in the cache.
// The layers are the usual routines. They take a band in the scratch memory for a whole buffer.
#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>

#include "backends/cpu/bands.h"
#include "backends/cpu/neighbours.h"

namespace tenon::cpu {
namespace {

using Kind = Instruction::Kind;

/// The two layers of a kernel. Their buffers are numbered anew, so that a task's own table of
/// addresses is short; the one between them comes first.
class Layers {
 public:
  static constexpr int between = 0;

  /// The first's result program only has its value, which is stored in rows `stride` apart. The
  /// second's image is filled in to read those.
  Layers(const Job& job, Kernel first, Kernel second, int64_t stride)
      : kernels_{std::move(first), std::move(second)},
        jobs_{Job{job.simd, schedule_, kernels_[0], 1, job.weights},
              Job{job.simd, schedule_, kernels_[1], 1, job.weights}} {
    Program& made = kernels_[0].result;
    const Extents& shape = made.shape;
    schedule_.buffers.push_back(
        {Buffer::Role::activation, DataType::f32, shape[0] * shape[1] * stride});
    for (Kernel& kernel : kernels_) {
      for (Program& operand : kernel.operands) {
        renumber(job.schedule, operand);
      }
      renumber(job.schedule, kernel.result);
    }
    const auto place = [&](const Extents& over) {
      const std::vector<Expr> at = index_variables(to_shape(over));
      const Shape rows = to_shape({over.begin(), over.end() - 1});
      return linearize(std::span(at).first(rows.size()), rows) * stride + at.back();
    };
    made.append({.kind = Kind::store,
                 .type = DataType::f32,
                 .operands{count_of(made.instructions) - 1},
                 .buffer = between,
                 .offset = place(shape)});
    Program& image = kernels_[1].operands[0];
    image.append({.kind = Kind::load,
                  .type = DataType::f32,
                  .buffer = between,
                  .offset = place(image.shape)});
  }
  Layers(const Layers&) = delete;
  Layers& operator=(const Layers&) = delete;

  const Job& first() const { return jobs_[0]; }
  const Job& second() const { return jobs_[1]; }

  int64_t table_bytes() const { return count_of(schedule_.buffers) * int64_t{sizeof(std::byte*)}; }
  /// Fills in all addresses but that of the buffer between the layers.
  std::span<std::byte*> fill_table(Addresses buffers, std::byte* memory) const {
    const std::span table(reinterpret_cast<std::byte**>(memory), schedule_.buffers.size());
    std::ranges::transform(outer_numbers_, table.begin() + 1,
                           [&](int own) { return buffers[own]; });
    return table;
  }

 private:
  void renumber(const Schedule& outer, Program& program) {
    for (Instruction& step : program.instructions) {
      if (step.buffer < 0) {
        continue;
      }
      const auto known = std::ranges::find(outer_numbers_, step.buffer) - outer_numbers_.begin();
      if (known == count_of(outer_numbers_)) {
        outer_numbers_.push_back(step.buffer);
        schedule_.buffers.push_back(outer.buffers[step.buffer]);
      }
      step.buffer = static_cast<int>(known) + 1;
    }
  }

  Schedule schedule_;
  std::vector<int> outer_numbers_;
  std::array<Kernel, 2> kernels_;
  std::array<Job, 2> jobs_;
};

class TwoLayerRoutine : public Routine {
 protected:
  /// What one task works with.
  struct Workplace {
    std::span<std::byte*> table;
    std::byte* scratch;
    float* band;

    /// Makes the band stand for the buffer between the layers, from its float `first` on.
    void start_band_at(int64_t first) const {
      const auto start = reinterpret_cast<std::uintptr_t>(band) - first * sizeof(float);
      // NOLINTNEXTLINE(performance-no-int-to-ptr): it lies outside the band, and is never read
      table[Layers::between] = reinterpret_cast<std::byte*>(start);
    }
    void run(const BandRoutine& layer, const Band& rows) const {
      layer.run_band(rows, table, scratch);
    }
  };

  TwoLayerRoutine(std::shared_ptr<const Layers> layers, const BandTactic& first,
                  const BandTactic& second, int64_t band_elements)
      : layers_(std::move(layers)), first_(first.make()), second_(second.make()) {
    reserve(std::max(first_->scratch_bytes(), second_->scratch_bytes()));
    for (const BandRoutine* const layer : {first_.get(), second_.get()}) {
      for (const Packed& weights : layer->weights()) {
        hold(weights);
      }
    }
    table_ = reserve(layers_->table_bytes());
    band_ = reserve(band_elements * int64_t{sizeof(float)});
  }

  Workplace set_up(Addresses buffers, std::byte* scratch) const {
    return {layers_->fill_table(buffers, scratch + table_), scratch,
            reinterpret_cast<float*>(scratch + band_)};
  }
  const BandRoutine& first() const { return *first_; }
  const BandRoutine& second() const { return *second_; }

 private:
  std::shared_ptr<const Layers> layers_;
  std::unique_ptr<BandRoutine> first_;
  std::unique_ptr<BandRoutine> second_;
  int64_t table_ = 0;
  int64_t band_ = 0;
};

/// A task is a band of one group's queries.
class AttentionRoutine : public TwoLayerRoutine {
 public:
  AttentionRoutine(const Job& job, const std::shared_ptr<const Layers>& both,
                   const BandTactic& scoring, const BandTactic& weighing, int64_t band_rows)
      : TwoLayerRoutine(both, scoring, weighing,
                        std::min(band_rows, job.kernel.result.shape[1]) *
                            without_conflicts(job.kernel.operands[3].shape[2])),
        normalize_(job.simd.normalize),
        zeroes_nan_(std::get<Attention>(job.kernel.problem).zeroes_nan),
        keys_(job.kernel.operands[3].shape[2]),
        rows_(job.kernel.result.shape[1]),
        bands_(ceil_div(rows_, band_rows)) {
    set_ordered_tasks(job.kernel.result.shape[0] * bands_, 1);
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    const Band band{task / bands_, task % bands_ * rows_ / bands_,
                    (task % bands_ + 1) * rows_ / bands_};
    const Workplace place = set_up(buffers, scratch);
    const Plane scores{place.band, without_conflicts(keys_)};
    place.start_band_at((band.group * rows_ + band.first_row) * scores.stride);
    place.run(first(), band);
    normalize_(NormalizeKind::softmax, 0, scores, scores, band.end_row - band.first_row, keys_);
    for (int64_t row = 0; zeroes_nan_ && row < band.end_row - band.first_row; ++row) {
      float* const shares = place.band + row * scores.stride;
      if (std::isnan(*shares)) {
        std::fill_n(shares, keys_, 0);
      }
    }
    place.run(second(), band);
  }

 private:
  decltype(Simd::normalize) normalize_;
  bool zeroes_nan_;
  int64_t keys_;
  int64_t rows_;
  int64_t bands_;
};

int64_t ring_lines(const Sweep& stencil) {
  return static_cast<int64_t>(std::bit_ceil<std::uint64_t>(stencil.axes[1].size));
}

/// A task slides down part of an image, and keeps the convolution's last few lines in a ring.
class RingRoutine : public TwoLayerRoutine {
 public:
  RingRoutine(const Job& job, const std::shared_ptr<const Layers>& both, const BandTactic& conv,
              const BandTactic& stencil, const Sweep& sweep)
      : TwoLayerRoutine(both, conv, stencil,
                        ring_lines(sweep) * sweep.axes[2].input * job.kernel.result.shape[2]),
        down_(sweep.axes[1]),
        across_(sweep.axes[2]),
        ring_(ring_lines(sweep)),
        line_elements_(across_.input * job.kernel.result.shape[2]),
        // Each part computes again the lines that it shares with the one before, so there are just
        // enough for the threads to get equal shares.
        parts_(std::min(job.threads / std::gcd<int64_t>(job.threads, sweep.images),
                        ceil_div(down_.output, 2))) {
    set_ordered_tasks(sweep.images * parts_, 0);
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    const int64_t image = task / parts_;
    const int64_t part = task % parts_;
    const Workplace place = set_up(buffers, scratch);
    int64_t made = 0;
    for (int64_t y = part * down_.output / parts_; y < (part + 1) * down_.output / parts_; ++y) {
      const int64_t top = y * down_.stride - down_.padding;
      for (made = std::max(made, top); made < std::min(top + down_.size, down_.input); ++made) {
        const int64_t line = image * down_.input + made;
        place.start_band_at((line - made % ring_) * line_elements_);
        place.run(first(), {0, line * across_.input, (line + 1) * across_.input});
      }
      const int64_t line = image * down_.output + y;
      place.start_band_at(0);
      place.run(second(), {0, line * across_.output, (line + 1) * across_.output});
      if (sums_) {
        sums_->add_up(line, buffers);
      }
    }
  }

  int64_t take_sums(const PartialSums& sums) override {
    return fill_vacancy(sums_, sums) ? sums.lines : 0;
  }

 private:
  std::optional<PartialSums> sums_;
  SweepAxis down_;
  SweepAxis across_;
  int64_t ring_;
  int64_t line_elements_;
  int64_t parts_;
};

BandTactic likeliest(const std::vector<BandTactic>& tactics) {
  ensure(!tactics.empty(), "lowering joins only layers that have fast kernels");
  return std::ranges::min(tactics, {},
                          [](const BandTactic& one) { return one.tactic.microseconds; });
}

/// `right` is over (group, depth, column). The image has only its shape.
Kernel product_with(const Program& right, const Program& result) {
  const auto [groups, rows, columns] = std::tie(result.shape[0], result.shape[1], result.shape[2]);
  const int64_t depth = right.shape[1];
  Sweep sweep;
  sweep.axes[2] = {.input = rows, .output = rows};
  return {Contraction{sweep, groups, depth, columns},
          {{{groups, 1, 1, 1, rows, depth}}, right.reshaped({groups, 1, depth, columns})},
          result};
}

}  // namespace

std::vector<CpuTactic> attention_tactics(const Job& job) {
  const std::vector<Program>& operands = job.kernel.operands;
  const Extents& scores = operands[3].shape;
  Kernel first = product_with(transposed(operands[1]), operands[3]);
  first.operands[0] = operands[0].reshaped(first.operands[0].shape);
  const auto layers = std::make_shared<const Layers>(
      job, first, product_with(operands[2], job.kernel.result), without_conflicts(scores[2]));
  const BandTactic scoring = likeliest(blocked_tactics(layers->first()));
  const BandTactic weighing = likeliest(blocked_tactics(layers->second()));
  std::vector<CpuTactic> tactics;
  for (int64_t rows = 48; rows <= 192 && (tactics.empty() || rows / 2 < scores[1]); rows *= 2) {
    // Each band packs the keys and the values again, and a large one leaves the cache.
    const double loss = 5.0 / static_cast<double>(std::min(rows, scores[1])) +
                        (rows * scores[2] > 150'000 ? 0.1 : 0);
    const double alone = scoring.tactic.microseconds + weighing.tactic.microseconds;
    tactics.push_back(
        {{fmt::format("bands of {}", rows), alone * (1 + loss) / job.threads},
         [=] { return std::make_unique<AttentionRoutine>(job, layers, scoring, weighing, rows); }});
  }
  return tactics;
}

std::vector<CpuTactic> ring_tactics(const Job& job, const ContractionThenStencil& problem) {
  const Sweep& sweep = problem.stencil.sweep;
  const int64_t channels = problem.contraction.features;
  Kernel stencil{problem.stencil,
                 {{{1, sweep.images, 1, sweep.axes[1].input, sweep.axes[2].input, channels}}},
                 job.kernel.result};
  stencil.operands.insert(stencil.operands.end(), job.kernel.operands.begin() + 3,
                          job.kernel.operands.end());
  const auto layers =
      std::make_shared<const Layers>(job, first_half(job.kernel), stencil, channels);
  const StridedOperand ring{.buffer = Layers::between,
                            .strides{0, 0, 0, sweep.axes[2].input * channels, channels, 1},
                            .line_mask = ring_lines(sweep) - 1};
  const BandTactic sliding = likeliest(window_tactics(layers->second(), ring));
  std::vector<CpuTactic> tactics;
  const std::vector<BandTactic> convs = blocked_tactics(layers->first());
  ensure(!convs.empty(), "lowering joins only layers that have fast kernels");
  for (const BandTactic& conv : convs) {
    const double alone = conv.tactic.microseconds + sliding.tactic.microseconds;
    tactics.push_back({{conv.tactic.name + ", in a ring", alone / job.threads}, [=] {
                         return std::make_unique<RingRoutine>(job, layers, conv, sliding, sweep);
                       }});
  }
  return tactics;
}

}  // namespace tenon::cpu
