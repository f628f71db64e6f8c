#include "lowering/assembly.h"

#include <algorithm>
#include <map>
#include <span>

#include "ir/plugin.h"

namespace tenon {
namespace {

using Kind = Instruction::Kind;

// These bound the length of a kernel's program.
constexpr int max_copies_in_kernel = 16;
constexpr int max_joined_instructions = 48;

template <typename Renumber>
void renumber_buffers(Kernel& kernel, const Renumber& renumber) {
  const auto visit = [&](Program& program) {
    for (Instruction& step : program.instructions) {
      step.buffer = step.buffer < 0 ? step.buffer : renumber(step.buffer);
    }
  };
  std::ranges::for_each(kernel.operands, visit);
  visit(kernel.result);
}

/// Counters, flags and positions would each take a kernel in every step. Each joins an earlier
/// kernel on a single element, if what it reads is ready by then.
void join_scalar_kernels(Schedule& piece) {
  std::vector<Kernel> kernels;
  std::vector<int> written_in(piece.buffers.size(), -1);
  int host = -1;
  for (Kernel& kernel : piece.kernels) {
    const bool is_scalar =
        std::holds_alternative<Pointwise>(kernel.problem) && product(kernel.result.shape) == 1;
    const auto is_ready = [&](int buffer) { return written_in[buffer] < kernels[host].stage; };
    const bool joins = is_scalar && host >= 0 &&
                       count_of(kernels[host].result.instructions) < max_joined_instructions &&
                       std::ranges::all_of(kernel.reads(), is_ready);
    for (const int buffer : kernel.writes()) {
      written_in[buffer] = std::max(written_in[buffer], joins ? kernels[host].stage : kernel.stage);
    }
    if (joins) {
      kernels[host].result.append(kernel.result);
      merge_sources(kernels[host].sources, kernel.sources);
    } else {
      host = is_scalar ? count_of(kernels) : host;
      kernels.push_back(std::move(kernel));
    }
  }
  piece.kernels = std::move(kernels);
}

}  // namespace

Assembly::Assembly(const Graph& graph, const LoweringTarget& target)
    : schedule_{.real_storage = target.narrowing.storage},
      runs_side_by_side_(target.runs_side_by_side) {
  for (const Value input : graph.inputs()) {
    add_buffer(input.type(), Buffer::Role::input);
    ++schedule_.input_count;
  }
  for (const Value output : graph.output_values()) {
    add_buffer(output.type(), Buffer::Role::output);
    schedule_.output_shapes.push_back(to_extents(output.shape()));
  }
}

int Assembly::add_buffer(const TensorType& type, Buffer::Role role) {
  schedule_.buffers.push_back({role, type.element, element_count(type.shape).constant()});
  return count_of(schedule_.buffers) - 1;
}

int Assembly::add_constant(const Tensor& value) {
  schedule_.buffers.push_back({Buffer::Role::constant, value.type(), value.size(), value});
  return count_of(schedule_.buffers) - 1;
}

void Assembly::append(Schedule piece, std::vector<int> edges) {
  join_scalar_kernels(piece);
  for (Buffer& buffer : std::span(piece.buffers).subspan(edges.size())) {
    edges.push_back(count_of(schedule_.buffers));
    schedule_.buffers.push_back(std::move(buffer));
  }
  const int first_stage = next_stage();
  for (Kernel& kernel : piece.kernels) {
    renumber_buffers(kernel, [&](int buffer) { return edges[buffer]; });
    kernel.stage += first_stage;
    schedule_.kernels.push_back(std::move(kernel));
  }
}

void Assembly::write_slice(int array, int position, int slice, const Sources& sources) {
  const int64_t length = schedule_.buffers[slice].elements;
  if (length == 0 || schedule_.buffers[array].elements == 0) {
    return;
  }
  Program program{{1, 1, length}};
  const Expr offset = Expr::index(2, length);
  const int value = append_load(program, slice, offset);
  program.append({.kind = Kind::store,
                  .type = schedule_.buffers[array].type,
                  .operands{value, append_load(program, position, 0)},
                  .buffer = array,
                  .offset = offset,
                  .extent = schedule_.buffers[array].elements / length,
                  .stride = length});
  schedule_.kernels.push_back({Pointwise{}, {}, std::move(program), sources, next_stage()});
}

void Assembly::call_plugin(const Node& node, const std::vector<int>& operands,
                           std::vector<int> results) {
  Types types(operands.size());
  std::ranges::transform(node.operands, types.begin(), &Value::type);
  const auto plugin =
      std::make_shared<const BoundPlugin>(*node.as<Plugin>(), types, node.results, node.sources);
  Kernel kernel{PluginCall{plugin}, {}, {{1, 1, 1}}, node.sources, next_stage()};
  for (const int operand : operands) {
    Program& program = kernel.operands.emplace_back(Program{{schedule_.buffers[operand].elements}});
    append_load(program, operand, 0);
  }
  results.push_back(add_buffer({DataType::u8, {plugin->workspace_bytes()}}));
  for (const int result : results) {
    kernel.result.instructions.push_back(
        {.kind = Kind::load, .type = schedule_.buffers[result].type, .buffer = result});
    kernel.result.instructions.push_back({.kind = Kind::store,
                                          .type = schedule_.buffers[result].type,
                                          .operands{count_of(kernel.result.instructions) - 1},
                                          .buffer = result});
  }
  schedule_.kernels.push_back(std::move(kernel));
}

void Assembly::move(const std::vector<BufferCopy>& moves, int first_kernel,
                    const Sources& sources) {
  const std::span recent = std::span(schedule_.kernels).subspan(first_kernel);
  // The first and the last stage that uses each buffer.
  std::map<int, std::pair<int, int>> stages;
  for (Kernel& kernel : recent) {
    renumber_buffers(kernel, [&](int buffer) {
      stages.try_emplace(buffer, kernel.stage, 0).first->second.second = kernel.stage;
      return buffer;
    });
  }
  std::map<int, int> renamed;
  std::map<int64_t, std::vector<BufferCopy>> by_length;
  for (const BufferCopy& copy : moves) {
    const int64_t length = schedule_.buffers[copy.from].elements;
    if (length == 0) {
      continue;
    }
    if (!stages.contains(copy.to) || stages.at(copy.to).second < stages.at(copy.from).first) {
      renamed[copy.from] = copy.to;
    } else {
      by_length[length].push_back(copy);
    }
  }
  for (Kernel& kernel : recent) {
    renumber_buffers(kernel,
                     [&](int from) { return renamed.contains(from) ? renamed[from] : from; });
  }
  const int shared_stage = next_stage();
  for (const auto& [length, copies] : by_length) {
    const Expr offset = Expr::index(2, length);
    for (int number = 0; number < count_of(copies); ++number) {
      if (number % max_copies_in_kernel == 0) {
        const int stage = runs_side_by_side_ ? shared_stage : next_stage();
        schedule_.kernels.push_back({Pointwise{}, {}, {{1, 1, length}}, sources, stage});
      }
      Program& program = schedule_.kernels.back().result;
      program.append({.kind = Kind::store,
                      .type = schedule_.buffers[copies[number].to].type,
                      .operands{append_load(program, copies[number].from, offset)},
                      .buffer = copies[number].to,
                      .offset = offset});
    }
  }
}

int Assembly::open_repeat(int flag) {
  schedule_.repeats.push_back({.first = kernel_count(), .flag = flag});
  return count_of(schedule_.repeats) - 1;
}

int Assembly::next_stage() const {
  return schedule_.kernels.empty() ? 0 : schedule_.kernels.back().stage + 1;
}

int Assembly::append_load(Program& program, int buffer, const Expr& offset) const {
  return program.append({.kind = Kind::load,
                         .type = schedule_.buffers[buffer].type,
                         .buffer = buffer,
                         .offset = offset});
}

}  // namespace tenon
