#include "backends/cpu/joins.h"

#include <algorithm>

#include "backends/cpu/neighbours.h"
#include "backends/memory_planner.h"

namespace tenon::cpu {
namespace {

using Kind = Instruction::Kind;

/// A program over any axes, with all but the last made into one.
Program as_rows(const Program& program, int64_t channels) {
  return program.reshaped({product(program.shape) / channels, channels});
}

/// From (group, row, column) to (row, group, column).
Program with_rows_first(const Program& program) {
  return program.reindexed(IndexMap::transpose(to_shape(program.shape), {1, 0, 2}));
}

/// Each element of a buffer is written once, so a kernel's work may move to any place between what
/// it reads and its readers. That does not hold in loops, so it stops at the first.
class Joiner {
 public:
  Joiner(const Setting& setting, Routines& routines)
      : setting_(setting),
        schedule_(*setting.schedule),
        routines_(routines),
        last_writers_(schedule_.buffers.size(), -1),
        loads_(schedule_.count_loads()) {}

  std::shared_ptr<const Schedule> run() {
    const int end =
        schedule_.repeats.empty() ? count_of(schedule_.kernels) : schedule_.repeats.front().first;
    for (int number = 0; number < end; ++number) {
      if (const std::optional<Feed> feed = feed_of(schedule_.kernels[number])) {
        offer_sums(*feed, number);
        offer_pool(*feed, number);
        offer_activation(*feed, number);
      }
      for (const int buffer : schedule_.kernels[number].writes()) {
        last_writers_[buffer] = number;
      }
    }
    if (joined_ == nullptr) {
      return setting_.schedule;
    }
    std::ranges::stable_sort(std::span(joined_->kernels).first(end), {}, &Kernel::stage);
    plan_memory(*joined_);
    joined_->kernels.clear();
    return joined_;
  }

 private:
  /// An earlier kernel that stores a kernel's first operand, row for row.
  struct Feed {
    int writer;
    /// Over (pixel, channel).
    StridedOperand pixels;
    /// The writer's result program over the same axes, up to the value that it stores there.
    Program value;
    bool has_one_reader;
  };

  std::optional<Feed> feed_of(const Kernel& kernel) const {
    const bool may_join = std::holds_alternative<Reduction>(kernel.problem) ||
                          std::holds_alternative<Stencil>(kernel.problem) ||
                          std::holds_alternative<Contraction>(kernel.problem);
    const Instruction* const load = may_join ? kernel.operands[0].as_load() : nullptr;
    if (load == nullptr || last_writers_[load->buffer] < 0) {
      return std::nullopt;
    }
    const int writer = last_writers_[load->buffer];
    const Program& result = schedule_.kernels[writer].result;
    const Extents& shape = kernel.operands[0].shape;
    const bool has_same_rows =
        is_pointwise(writer) || result.shape[0] * result.shape[2] == shape.back();
    if (!has_same_rows || product(shape) == 0 || product(shape) != product(result.shape)) {
      return std::nullopt;
    }
    const Program rows = as_rows(kernel.operands[0], shape.back());
    const std::optional<StridedOperand> pixels = StridedOperand::of(schedule_, rows);
    if (!pixels) {
      return std::nullopt;
    }
    Program value = as_rows(is_pointwise(writer) ? result : with_rows_first(result), shape.back());
    const auto store = std::ranges::find_if(value.instructions, [&](const Instruction& step) {
      return step.kind == Kind::store && step.buffer == load->buffer && step.guards.empty() &&
             step.operands.size() == 1 && step.offset == rows.as_load()->offset;
    });
    if (store == value.instructions.end()) {
      return std::nullopt;
    }
    const Instruction* const stored = &value.instructions[store->operands[0]];
    value.keep_only([&](const Instruction& step) { return &step == stored; });
    const Buffer& buffer = schedule_.buffers[load->buffer];
    const bool has_one_reader = loads_[load->buffer] == 1 && buffer.elements == product(shape) &&
                                buffer.role == Buffer::Role::activation;
    return Feed{writer, *pixels, std::move(value), has_one_reader};
  }

  /// The reduction stays, and adds up the partial sums.
  void offer_sums(const Feed& feed, int number) {
    const Kernel& kernel = schedule_.kernels[number];
    const auto* const sum = std::get_if<Reduction>(&kernel.problem);
    const Sweep* const sweep = last_sweep_of(schedule_.kernels[feed.writer]);
    if (sum == nullptr || sum->combine != ScalarFunction::add || sweep == nullptr) {
      return;
    }
    const Extents& shape = kernel.operands[0].shape;
    const int64_t length = sweep->axes[2].output;
    const int buffer = count_of(latest().buffers);
    if (length == 1 || shape[1] % length != 0 || shape[1] == length ||
        routines_[feed.writer] == nullptr) {
      return;
    }
    const int64_t parts = routines_[feed.writer]->take_sums({.loop = setting_.simd.sum_rows,
                                                             .pixels = feed.pixels,
                                                             .lines = sweep->rows() / length,
                                                             .length = length,
                                                             .channels = shape[2],
                                                             .span = shape[1],
                                                             .buffer = buffer});
    if (parts == 0) {
      return;
    }
    Program sums{{shape[0], parts / shape[0], shape[2]}};
    joined().buffers.push_back({Buffer::Role::activation, DataType::f32, product(sums.shape)});
    const Shape axes = to_shape(sums.shape);
    sums.append({.kind = Kind::load,
                 .type = DataType::f32,
                 .buffer = buffer,
                 .offset = linearize(index_variables(axes), axes)});
    joined().kernels[feed.writer].result.append({.kind = Kind::store, .buffer = buffer});
    Kernel& rest = joined().kernels[number];
    rest.operands[0] = std::move(sums);
    routines_[number] = make_summation_routine(job_for(rest));
    routines_[number]->set_brief(is_brief(rest));
  }

  void offer_pool(const Feed& feed, int number) {
    const Kernel& kernel = schedule_.kernels[number];
    const auto* const stencil = std::get_if<Stencil>(&kernel.problem);
    const auto is_ready = [&](const Instruction& step) {
      return !step.reads_memory() || last_writers_[step.buffer] < feed.writer;
    };
    if (stencil == nullptr || kernel.operands.size() > 1 || !PatchPool::suits(*stencil) ||
        !std::ranges::all_of(kernel.result.instructions, is_ready) ||
        routines_[feed.writer] == nullptr ||
        !routines_[feed.writer]->take_pool({job_for(kernel), feed.pixels, feed.has_one_reader})) {
      return;
    }
    move_work(number, feed.writer);
    if (!routines_[feed.writer]->stores_result()) {
      release(feed.pixels.buffer);
    }
  }

  void offer_activation(const Feed& feed, int number) {
    const std::vector<Instruction>& steps = schedule_.kernels[feed.writer].result.instructions;
    if (!is_pointwise(feed.writer) || !feed.has_one_reader || routines_[number] == nullptr ||
        std::ranges::count(steps, Kind::store, &Instruction::kind) != 1) {
      return;
    }
    const std::optional<Activation> activation = Activation::of(schedule_, feed.value);
    if (!activation || !routines_[number]->take_activation(*activation)) {
      return;
    }
    move_work(feed.writer, number);
    release(feed.pixels.buffer);
  }

  /// The memory planner keeps the buffers of one stage apart.
  void move_work(int from, int to) {
    routines_[from] = nullptr;
    joined().kernels[from].stage = joined().kernels[to].stage;
  }

  /// Nothing is stored in it any more, but addresses are still worked out from its own.
  void release(int buffer) { joined().buffers[buffer].elements = 1; }

  static const Sweep* last_sweep_of(const Kernel& kernel) {
    if (const auto* const layer = std::get_if<Contraction>(&kernel.problem)) {
      return &layer->sweep;
    }
    if (const auto* const pair = std::get_if<ContractionThenStencil>(&kernel.problem)) {
      return &pair->stencil.sweep;
    }
    const auto* const stencil = std::get_if<Stencil>(&kernel.problem);
    return stencil != nullptr ? &stencil->sweep : nullptr;
  }
  bool is_pointwise(int kernel) const {
    return std::holds_alternative<Pointwise>(schedule_.kernels[kernel].problem);
  }

  const Schedule& latest() const { return joined_ != nullptr ? *joined_ : schedule_; }
  Schedule& joined() {
    if (joined_ == nullptr) {
      joined_ = std::make_shared<Schedule>(schedule_);
    }
    return *joined_;
  }
  Job job_for(const Kernel& kernel) const {
    return {setting_.simd, latest(), kernel, setting_.threads, *setting_.weights};
  }

  const Setting& setting_;
  const Schedule& schedule_;
  Routines& routines_;
  /// Among the kernels visited so far, or -1.
  std::vector<int> last_writers_;
  std::vector<int> loads_;
  /// A copy, made at the first join, whose kernels say which buffers are in use when.
  std::shared_ptr<Schedule> joined_;
};

}  // namespace

std::shared_ptr<const Schedule> join_neighbours(const Setting& setting, Routines& routines) {
  return Joiner(setting, routines).run();
}

}  // namespace tenon::cpu
