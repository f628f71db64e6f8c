#include "lowering/lower.h"

#include <algorithm>
#include <numeric>

#include "base/log.h"
#include "ir/levels.h"
#include "ir/nested.h"
#include "lowering/control.h"
#include "lowering/handover.h"
#include "lowering/program_writer.h"
#include "lowering/stages.h"
#include "lowering/statistics.h"
#include "lowering/widening.h"

namespace tenon {
namespace {

using Kind = Instruction::Kind;

/// An image this small is gathered by its reader sooner than a kernel could be started to sort it.
constexpr int64_t max_gathered_elements = int64_t{1} << 19;
constexpr int max_prologue_length = 10;

/// Regroups a pointwise program's axes as (group, row, column), merging those that lie end to end.
Program as_three_axes(Program program) {
  Extents outer = program.shape;
  Extents merged;
  const auto complexity_with = [&](int64_t extent) {
    Extents shape = outer;
    shape.push_back(extent);
    shape.append_range(merged);
    return program.reshaped(shape).complexity();
  };
  while (merged.size() < 2) {
    int64_t extent = 1;
    while (!outer.empty()) {
      const int before = complexity_with(extent);
      const int64_t next = outer.back();
      outer.pop_back();
      if (complexity_with(extent * next) > before) {
        outer.push_back(next);
        break;
      }
      extent *= next;
    }
    merged.insert(merged.begin(), extent);
  }
  return program.reshaped({product(outer), merged[0], merged[1]});
}

bool reads_channels_together(const Program& program) {
  const int width = static_cast<int>(std::gcd<int64_t>(program.shape.back(), 2));
  const Program lanes = program.reindexed(split_into_lanes(program.shape, width));
  return std::ranges::none_of(lanes.instructions, [&](const Instruction& step) {
    return step.reads_memory() &&
           access_of(step, count_of(program.shape), width) == Access::scattered;
  });
}

/// Whether a stencil's image lies channel after channel, in lines that are long and densely used.
bool reads_planes(const Problem& problem, const Program& image) {
  constexpr int x_axis = 4;
  const auto* const stencil = std::get_if<Stencil>(&problem);
  const std::optional<Extents> strides = image.strides();
  const auto is_dense = [](const SweepAxis& axis) {
    return axis.stride <= 2 && axis.dilation == 1;
  };
  return stencil != nullptr && strides && count_of(*strides) > x_axis && (*strides)[x_axis] == 1 &&
         image.as_load()->type == DataType::f32 && stencil->sweep.is_planar() &&
         stencil->sweep.axes[2].output >= 16 && std::ranges::all_of(stencil->sweep.axes, is_dense);
}

bool is_cheap_to_repeat(const Program& program) {
  return count_of(program.instructions) <= max_prologue_length &&
         std::ranges::none_of(program.instructions, [](const Instruction& step) {
           return step.kind == Kind::apply && is_costly(step.function);
         });
}

class Lowering {
 public:
  Lowering(const Graph& graph, const LoweringTarget& target)
      : target_(target),
        layouts_(assign_layouts(graph)),
        grouping_(group_nodes(graph, layouts_)),
        schedule_{.real_storage = target.narrowing.storage},
        storage_(graph, grouping_, layouts_, schedule_) {
    for (const auto& node : graph.nodes()) {
      positions_.emplace(node.get(), count_of(positions_));
    }
  }

  void log_decisions(const Graph& graph, const Logger& logger) const {
    const auto reordered = std::ranges::count_if(
        layouts_, [](const auto& entry) { return !std::ranges::is_sorted(entry.second); });
    const auto concats = std::ranges::count_if(
        grouping_.groups, [](const Group& group) { return group.leader->as<Concat>() != nullptr; });
    const std::size_t nodes = graph.nodes().size();
    log(logger, Severity::info, "assign-layouts: {} nodes, {} with their axes reordered", nodes,
        reordered);
    log(logger, Severity::info, "fuse: {} nodes in {} groups", nodes, grouping_.groups.size());
    log(logger, Severity::info, "concatenate-in-place: {} nodes, {} of them concatenations", nodes,
        concats);
  }

  // Readers come first, since they decide what their writers must store.
  Schedule run() {
    write_copies();
    for (int group = count_of(grouping_.groups) - 1; group >= 0; --group) {
      if (!storage_.stores_of(group).empty()) {
        write_group(group);
        write_copies();
      }
    }
    std::ranges::stable_sort(kernels_, {}, &Ranked::rank);
    for (Ranked& ranked : kernels_) {
      schedule_.kernels.push_back(std::move(ranked.kernel));
    }
    remove_unread_stores(schedule_);
    if (target_.fuses_dominant_ops) {
      fuse_attention(schedule_, target_);
      fuse_stencils(schedule_, target_);
      if (target_.has_clusters) {
        fuse_squeeze_excites(schedule_);
      }
      remove_unread_stores(schedule_);
    }
    // After the fusions above, so that a wide part makes the whole wide.
    widen_kernels(schedule_, target_.narrowing.wide_nodes);
    if (target_.has_tensor_cores) {
      fuse_layer_norms(schedule_);
      remove_unread_stores(schedule_);
    }
    keep_statistics_wide(schedule_);
    assign_stages(schedule_, target_.runs_side_by_side);
    return std::move(schedule_);
  }

 private:
  /// The last group that a kernel needs or is, then for a copy its node's place in the graph.
  using Rank = std::pair<int, int>;

  struct Ranked {
    Rank rank;
    Kernel kernel;
  };

  void write_group(int number) {
    const Group& group = grouping_.groups[number];
    if (element_count(group.leader->shape()) == 0) {
      return;
    }
    const bool of_bytes = target_.multiplies_bytes &&
                          std::holds_alternative<Contraction>(group.form.problem) &&
                          multiplies_levels(*group.leader);
    Kernel kernel{.problem = group.form.problem,
                  .factors = of_bytes ? DataType::u8 : target_.narrowing.factors};
    for (std::size_t operand = 0; operand < group.form.operands.size(); ++operand) {
      kernel.operands.push_back(write_operand(*group.leader->operands[operand].node,
                                              group.form.operands[operand], kernel));
    }
    ProgramWriter writer(grouping_, storage_, group.form.result.shape, number);
    for (const Store& store : storage_.stores_of(number)) {
      writer.store(store, grouping_.members.at(store.node).map);
    }
    add_kernel({number, -1}, std::move(kernel), writer);
  }

  void write_copies() {
    for (auto stores = storage_.take_copies(); !stores.empty(); stores = storage_.take_copies()) {
      for (const Store& store : stores) {
        const Node& node = *store.node;
        if (element_count(node.shape()) == 0) {
          continue;
        }
        const AxisOrder order = order_in_memory(store.placement.offset, node.type().rank());
        const IndexMap at = IndexMap::transpose(node.shape(), order);
        ProgramWriter writer(grouping_, storage_, at.shape, -1);
        writer.store(store, at);
        add_kernel(
            {grouping_.ready_after.at(&node), positions_.at(&node)},
            {.problem = Pointwise{}, .sources = node.sources, .factors = target_.narrowing.factors},
            writer);
      }
    }
  }

  void add_kernel(Rank rank, Kernel kernel, ProgramWriter& writer) {
    merge_sources(kernel.sources, writer.sources());
    kernel.result = writer.take_program();
    if (std::holds_alternative<Pointwise>(kernel.problem)) {
      kernel.result = as_three_axes(std::move(kernel.result));
    }
    kernels_.push_back({rank, std::move(kernel)});
  }

  Program write_operand(const Node& node, const OperandForm& form, Kernel& kernel) {
    const bool widens = needs_floats(kernel.problem, node, form.use);
    const bool needs_bytes = kernel.factors == DataType::u8 && form.use == OperandUse::image;
    ProgramWriter fused(grouping_, storage_, form.map.shape, -1);
    fused.value(node, form.map);
    if (Program program = fused.take_program();
        needs_bytes ? reads_bytes(program)
                    : !widens && accepts(kernel.problem, node, form.use, program)) {
      merge_sources(kernel.sources, fused.sources());
      return program;
    }
    // What the rejected program asked to have stored is removed at the end, unless others read it.
    ProgramWriter stored(grouping_, storage_, form.map.shape, -1);
    stored.load(node, storage_.in_order(node, form.order, widens), form.map);
    return stored.take_program();
  }

  bool reads_bytes(const Program& program) const {
    return program.strides_in_place() &&
           schedule_.buffers[program.as_load()->buffer].type == DataType::u8;
  }

  /// A window that cannot compute its image on the way in cannot convert 16-bit reals either.
  bool needs_floats(const Problem& problem, const Node& node, OperandUse use) const {
    const DataType type = node.type().element;
    const auto* const contraction = std::get_if<Contraction>(&problem);
    const bool has_window = contraction != nullptr ? !contraction->sweep.is_plain_matrix()
                                                   : std::holds_alternative<Stencil>(problem);
    return !target_.fuses_into_images && has_window && use == OperandUse::image &&
           type != DataType::f32 && compute_type(type) == DataType::f32;
  }

  bool accepts(const Problem& problem, const Node& node, OperandUse use,
               const Program& program) const {
    if (use == OperandUse::streamed || product(program.shape) == 0) {
      return true;
    }
    if (use == OperandUse::filter) {
      return program.as_load() != nullptr;
    }
    const bool computes = std::ranges::any_of(
        program.instructions, [](const Instruction& step) { return step.kind == Kind::apply; });
    if (!target_.fuses_into_images) {
      // A matrix's rows are each read once, so they can as well be computed then.
      const auto* const contraction = std::get_if<Contraction>(&problem);
      return program.strides_in_place().has_value() || reads_planes(problem, program) ||
             (computes && contraction != nullptr && contraction->sweep.is_plain_matrix() &&
              program.type() == DataType::f32 && is_cheap_to_repeat(program) &&
              reads_channels_together(program));
    }
    // A stencil would compute each element again for each tap.
    if (!is_cheap_to_repeat(program) || (computes && std::holds_alternative<Stencil>(problem))) {
      return false;
    }
    const bool is_member = grouping_.membership(&node) != nullptr;
    // Its kernel can as well store it as a plain matrix, which every tactic can read.
    if (is_member && std::holds_alternative<Contraction>(problem)) {
      const Extents& shape = program.shape;
      return program.reshaped({shape[0], product(shape) / shape[0] / shape.back(), shape.back()})
          .strides_in_place()
          .has_value();
    }
    const bool floats = !is_member && node.as<Constant>() == nullptr;
    return reads_channels_together(program) ||
           (floats && product(program.shape) <= max_gathered_elements);
  }

  const LoweringTarget& target_;
  Layouts layouts_;
  Grouping grouping_;
  Schedule schedule_;
  Storage storage_;
  std::unordered_map<const Node*, int> positions_;
  std::vector<Ranked> kernels_;
};

}  // namespace

Schedule lower(const Graph& graph, const LoweringTarget& target, const Logger& logger) {
  const auto lower_straight = [&](const Graph& straight) {
    Lowering lowering(straight, target);
    lowering.log_decisions(straight, logger);
    return lowering.run();
  };
  Schedule schedule =
      has_steps(graph) ? lower_control(graph, target, lower_straight) : lower_straight(graph);
  log(logger, Severity::info, "write-kernels: {} kernels", schedule.kernels.size());
  return schedule;
}

}  // namespace tenon
