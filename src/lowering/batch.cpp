// A kernel may leave out an example if nothing wants what it would store for it. That is worked out
// from the addresses alone, backward from the outputs, so it holds whatever the passes have done.
#include "lowering/batch.h"

#include <algorithm>
#include <ranges>

#include "base/overloaded.h"

namespace tenon {
namespace {

using Kind = Instruction::Kind;
/// The operands whose outermost axis runs in step with the result's. Nothing if the problem cannot
/// be cut short.
using InStep = std::optional<std::vector<int>>;

InStep operands_in_step(const Kernel& kernel, int64_t examples) {
  const Extents& shape = kernel.result.shape;
  const bool has_groups = shape[0] > 1;
  const auto when = [&](bool holds, std::vector<int> operands) {
    return holds && (has_groups || shape[1] > 1) ? InStep(std::move(operands)) : std::nullopt;
  };
  const auto by_image = [&](const Sweep& sweep) { return sweep.images % examples == 0; };
  return std::visit(
      Overloaded{[&](const Pointwise&) { return InStep(std::in_place); },
                 [&](const Contraction& problem) {
                   // A grouped convolution has its groups outermost, and fails the test of its
                   // stores.
                   return has_groups
                              ? when(true, {0, 1})
                              : when(by_image(problem.sweep) || problem.sweep.is_plain_matrix(),
                                     {0});
                 },
                 [&](const Stencil& problem) { return when(by_image(problem.sweep), {0}); },
                 [&](const ContractionThenStencil& problem) {
                   return when(by_image(problem.stencil.sweep), {0, 2});
                 },
                 [&](const Reduction&) { return when(true, {0}); },
                 [&](const Normalization&) { return when(true, {0}); },
                 [&](const SqueezeExcite&) { return when(true, {0, 2}); },
                 [&](const Attention&) {
                   return has_groups ? when(true, {0, 1, 2, 3}) : when(true, {0, 3});
                 },
                 [&](const auto&) { return InStep(); }},
      kernel.problem);
}

class BatchAnalysis {
 public:
  BatchAnalysis(Schedule& schedule, int64_t examples, const std::vector<int>& outputs)
      : schedule_(schedule), examples_(examples) {
    for (const Buffer& buffer : schedule.buffers) {
      wanted_whole_.push_back(buffer.role == Buffer::Role::output);
    }
    for (const int output : outputs) {
      wanted_whole_[output] = false;
    }
  }

  void visit(Kernel& kernel) {
    const InStep operands = operands_in_step(kernel, examples_);
    const std::vector<int> mixed = mixing_buffers(kernel.result);
    kernel.follows_batch = operands && std::ranges::none_of(kernel.writes(), [&](int buffer) {
                             return wanted_whole_[buffer] || std::ranges::contains(mixed, buffer);
                           });
    if (!operands || !kernel.follows_batch) {
      want_whole(kernel.reads());
      return;
    }
    want_whole(mixed);
    for (int number = 0; number < count_of(kernel.operands); ++number) {
      const Program& operand = kernel.operands[number];
      const bool in_step = std::ranges::contains(*operands, number);
      want_whole(in_step ? mixing_buffers(operand) : buffers_of(operand));
    }
  }

 private:
  void want_whole(const std::vector<int>& buffers) {
    for (const int buffer : buffers) {
      wanted_whole_[buffer] = true;
    }
  }

  static std::vector<int> buffers_of(const Program& program) {
    std::vector<int> buffers;
    for (const Instruction& step : program.instructions) {
      if (step.buffer >= 0) {
        buffers.push_back(step.buffer);
      }
    }
    return buffers;
  }

  /// The buffers in which an example's part of the program may reach beyond that example's part.
  std::vector<int> mixing_buffers(const Program& program) const {
    const auto outermost =
        std::ranges::find_if(program.shape, [](int64_t extent) { return extent != 1; });
    if (outermost == program.shape.end() || *outermost == 0 || *outermost % examples_ != 0) {
      return buffers_of(program);
    }
    const auto axis = static_cast<int>(outermost - program.shape.begin());
    const int example_axis = count_of(program.shape);
    const Expr example = Expr::index(example_axis, examples_);
    Shape shape = to_shape(program.shape);
    shape[axis] = *outermost / examples_;
    IndexMap split = IndexMap::identity(shape);
    split.source[axis] += example * shape[axis];
    split.shape.emplace_back(examples_);

    std::vector<int> buffers;
    for (const Instruction& step : program.reindexed(split).instructions) {
      if (step.buffer < 0) {
        continue;
      }
      // If all examples reach alike from their own starts, the first and the last bound them all.
      const int64_t elements = schedule_.buffers[step.buffer].elements;
      const auto varies = [&](const Expr& value) { return value.depends_on(example_axis); };
      const bool is_computed = step.kind == Kind::gather || step.operands.size() > 1;
      if (is_computed || elements % examples_ != 0 || std::ranges::any_of(step.guards, varies) ||
          varies(step.offset - example * (elements / examples_))) {
        buffers.push_back(step.buffer);
      }
    }
    return buffers;
  }

  const Schedule& schedule_;
  int64_t examples_;
  std::vector<bool> wanted_whole_;
};

}  // namespace

void mark_batch_followers(Schedule& schedule, int64_t examples, const std::vector<int>& outputs) {
  // In a loop a kernel's readers may come before it.
  if (examples < 2 || !schedule.repeats.empty()) {
    return;
  }
  BatchAnalysis analysis(schedule, examples, outputs);
  for (Kernel& kernel : schedule.kernels | std::views::reverse) {
    analysis.visit(kernel);
  }
}

}  // namespace tenon
