#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "backends/backend.h"
#include "backends/cpu/tile_program.h"
#include "backends/shared_weights.h"

namespace tenon::cpu {

class Activation;
struct PartialSums;
class PatchPool;

/// Weights in the order that a routine reads them, which an engine's plans share.
using Packed = std::shared_ptr<const Tensor>;

/// A kernel made ready for the CPU: tasks that any thread may run, in any order, with one result.
class Routine {
 public:
  virtual ~Routine() = default;

  /// The first tasks, which cover a share of the result's outermost axis.
  virtual int64_t task_count(Share share) const {
    return std::min(share.of(task_count_) + spare_tasks_, task_count_);
  }
  /// Whether it takes less time than other threads need to join in.
  bool is_brief() const { return is_brief_; }
  void set_brief(bool is_brief) { is_brief_ = is_brief; }
  /// The memory that each thread needs.
  int64_t scratch_bytes() const { return scratch_bytes_; }
  const std::vector<Packed>& weights() const { return weights_; }
  virtual void run(int64_t task, Addresses buffers, std::byte* scratch) const = 0;
  /// For routines whose tasks each reach across that axis.
  virtual void run_share(int64_t task, Share /*share*/, Addresses buffers,
                         std::byte* scratch) const {
    run(task, buffers, scratch);
  }

  // Each offers it some work of a neighbouring kernel, and returns whether it will do that too.
  virtual bool take_pool(const PatchPool& /*pool*/) { return false; }
  virtual bool take_activation(const Activation& /*activation*/) { return false; }
  /// This returns into how many parts it cuts the result's pixels, or 0.
  virtual int64_t take_sums(const PartialSums& /*sums*/) { return 0; }
  /// It need not store its result, if it has taken the only reader's work.
  virtual bool stores_result() const { return true; }

 protected:
  void set_task_count(int64_t count) { set_ordered_tasks(count, count); }
  /// For tasks that go through the result in order, with up to `side_by_side` on the same rows.
  void set_ordered_tasks(int64_t count, int64_t side_by_side) {
    task_count_ = count;
    spare_tasks_ = side_by_side;
  }
  /// Sets aside part of the scratch memory, and returns where it starts.
  int64_t reserve(int64_t bytes) {
    return std::exchange(scratch_bytes_, scratch_bytes_ + round_up(bytes, 64));
  }

  /// Keeps the weights alive, and returns where they lie.
  const void* hold(Packed weights) { return weights_.emplace_back(std::move(weights))->data(); }
  /// Of those that were held last.
  template <typename Element>
  const Element* end_of_weights() const {
    return reinterpret_cast<const Element*>(std::to_address(weights_.back()->bytes().end()));
  }

 private:
  std::vector<Packed> weights_;
  int64_t task_count_ = 0;
  int64_t spare_tasks_ = 0;
  int64_t scratch_bytes_ = 0;
  bool is_brief_ = false;
};

/// Whether a kernel is too small to share among threads.
bool is_brief(const Kernel& kernel);

/// A schedule and the processor that it is to run on.
struct Setting {
  std::shared_ptr<const Schedule> schedule;
  Simd simd;
  int threads;
  std::shared_ptr<SharedWeights> weights;
};

/// What a routine is made from.
struct Job {
  const Simd& simd;
  const Schedule& schedule;
  const Kernel& kernel;
  int threads;
  SharedWeights& weights;

  TileProgram compile(const Program& program) const { return {simd, schedule, program}; }
  /// The arguments are those of `SharedWeights::find_or_make`.
  Packed pack(const Tensor& constant, const Program& load, DataType type,
              const std::function<Tensor()>& make, std::string_view variant = "") const;
};

template <typename Made>
struct TacticOf {
  Tactic tactic;
  std::function<std::unique_ptr<Made>()> make;

  // NOLINTNEXTLINE(google-explicit-constructor): as a pointer converts to one to its base
  operator TacticOf<Routine>() const
    requires(!std::is_same_v<Made, Routine>)
  {
    return {tactic, make};
  }
};

using CpuTactic = TacticOf<Routine>;

/// Cuts (group, row, column) into tiles of nearly equal size.
class Tiling {
 public:
  Tiling() = default;
  /// `max_rows` is a multiple of `row_multiple`, as are the rows of all tiles but the last.
  Tiling(const Extents& shape, int64_t max_rows, int64_t max_columns, int64_t row_multiple = 1);

  int64_t count() const { return groups_ * row_tiles_ * column_tiles_; }
  int64_t row_tiles() const { return row_tiles_; }
  int64_t column_tiles() const { return column_tiles_; }
  /// Tiles on the same rows. With a single row, the columns are the outermost axis.
  int64_t side_by_side() const { return groups_ * rows_ > 1 ? column_tiles_ : 0; }
  int64_t tile_rows() const { return tile_rows_; }
  int64_t tile_columns() const { return tile_columns_; }
  Tile at(int64_t group, int64_t row_tile, int64_t column_tile) const;
  /// The columns of such a tile, on other rows.
  Tile over_rows(int64_t group, int64_t first_row, int64_t rows, int64_t column_tile) const;
  /// Tiles in row-major order.
  Tile operator[](int64_t number) const;

 private:
  int64_t groups_ = 0;
  int64_t rows_ = 0;
  int64_t columns_ = 0;
  int64_t tile_columns_ = 0;
  int64_t tile_rows_ = 0;
  int64_t row_tiles_ = 0;
  int64_t column_tiles_ = 0;
};

/// A stride for rows of floats that is an odd number of cache lines, so that they fall in different
/// sets of the cache.
inline int64_t without_conflicts(int64_t length) { return (ceil_div(length, 16) | 1) * 16; }

/// An operand that is read where it lies, a row at a time. Its rows are contiguous.
class Table {
 public:
  explicit Table(const Program& operand);

  /// The row at a position of the axes before the last.
  const std::byte* row(Addresses buffers, int64_t first, int64_t second = 0) const {
    return buffers[buffer_] + start_ + first * strides_[0] + second * strides_[1];
  }

 private:
  int buffer_ = 0;
  /// In bytes.
  int64_t start_ = 0;
  std::array<int64_t, 2> strides_{};
};

/// The same program over (group, column, row).
Program transposed(const Program& program);

std::unique_ptr<Routine> make_routine(const Setting& setting, const Candidate& candidate);
std::unique_ptr<Routine> make_general_routine(const Job& job);
std::unique_ptr<Routine> make_pointwise_routine(const Job& job);
std::unique_ptr<Routine> make_summation_routine(const Job& job);
std::unique_ptr<Routine> make_normalize_routine(const Job& job, const Normalization& problem);
std::unique_ptr<Routine> make_sort_routine(const Job& job, const Sorting& problem);
std::unique_ptr<Routine> make_scatter_routine(const Job& job, const Scattering& problem);
std::unique_ptr<Routine> make_suppress_routine(const Job& job, const Suppression& problem);
std::vector<CpuTactic> contraction_tactics(const Job& job, const Contraction& problem);
std::vector<CpuTactic> winograd_tactics(const Job& job, const Contraction& problem);
std::vector<CpuTactic> stencil_tactics(const Job& job, const Stencil& problem);
std::vector<CpuTactic> attention_tactics(const Job& job);
std::vector<CpuTactic> ring_tactics(const Job& job, const ContractionThenStencil& problem);

}  // namespace tenon::cpu
