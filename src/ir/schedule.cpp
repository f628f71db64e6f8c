#include "ir/schedule.h"

#include <algorithm>

#include "base/overloaded.h"
#include "ir/plugin.h"

namespace tenon {
namespace {

using Kind = Instruction::Kind;

void collect_buffers(const Program& program, bool stores, std::vector<int>& buffers) {
  for (const Instruction& instruction : program.instructions) {
    const bool wanted = stores ? instruction.kind == Kind::store : instruction.reads_memory();
    if (wanted && !std::ranges::contains(buffers, instruction.buffer)) {
      buffers.push_back(instruction.buffer);
    }
  }
}

Extents along_axes(const Sweep& sweep, int64_t SweepAxis::* member) {
  return {sweep.axes[0].*member, sweep.axes[1].*member, sweep.axes[2].*member};
}

/// An image operand at a row and a tap, with `fill` for padding.
Program image_term(const Program& image, const Sweep& sweep, const Shape& shape, const Expr& tap,
                   const Expr& channel, double fill) {
  const std::vector<Expr> at = index_variables(shape);
  IndexMap map = sweep.read(at[1], tap);
  map.shape = shape;
  map.source.insert(map.source.begin(), at[0]);
  map.source.push_back(channel);
  return image.reindexed(map, fill);
}

Program multiplied(Program left, const Program& right) {
  const int first = count_of(left.instructions) - 1;
  const int second = left.append(right);
  left.append({.kind = Kind::apply,
               .type = right.type(),
               .operands{first, second},
               .function = ScalarFunction::mul});
  return left;
}

std::string describe(const Sweep& sweep) {
  const auto listed = [&](int64_t SweepAxis::* member) {
    const Extents values = along_axes(sweep, member);
    const bool flat = sweep.axes[0].input == 1 && sweep.axes[0].size == 1;
    return fmt::to_string(fmt::join(values.begin() + (flat ? 1 : 0), values.end(), "x"));
  };
  const bool strided = product(along_axes(sweep, &SweepAxis::stride)) != 1;
  return fmt::format("{}{} on {}x{}", listed(&SweepAxis::size),
                     strided ? "/" + listed(&SweepAxis::stride) : "", sweep.images,
                     listed(&SweepAxis::input));
}

std::string describe(const Stencil& stencil, bool weighted, int64_t channels) {
  const std::string kind =
      weighted ? "depthwise" : fmt::format("{}-pool", name_of(stencil.combine));
  return fmt::format("{} {}, {}", kind, describe(stencil.sweep), channels);
}

std::string signature(const Schedule& schedule, const Program& program) {
  std::string text = fmt::format("\n{}", program.shape);
  for (const Instruction& step : program.instructions) {
    text += fmt::format("\n{} {} {} {} {} {} {} {}", static_cast<int>(step.kind), step.type,
                        step.operands, name_of(step.function), step.value, step.guards, step.extent,
                        step.stride);
    if (step.buffer < 0) {
      text += fmt::format(" {}", step.offset);
      continue;
    }
    const Buffer& buffer = schedule.buffers[step.buffer];
    text += fmt::format(" {} {} {}", buffer.role == Buffer::Role::constant, buffer.type,
                        step.offset - base_offset(step));
  }
  return text;
}

std::string signature(const Sweep& sweep) {
  return fmt::format("{}{}{}", along_axes(sweep, &SweepAxis::output),
                     along_axes(sweep, &SweepAxis::dilation),
                     along_axes(sweep, &SweepAxis::padding));
}

}  // namespace

IndexMap Sweep::read(const Expr& row, const Expr& tap) const {
  Shape places = to_shape(along_axes(*this, &SweepAxis::output));
  places.insert(places.begin(), images);
  IndexMap map{.source = delinearize(row, places)};
  const std::vector<Expr> taps = delinearize(tap, to_shape(along_axes(*this, &SweepAxis::size)));
  for (std::size_t number = 0; number < axes.size(); ++number) {
    const SweepAxis& axis = axes[number];
    Expr& coordinate = map.source[number + 1];
    coordinate = coordinate * axis.stride + taps[number] * axis.dilation - axis.padding;
    map.require(coordinate);
    map.require(axis.input - 1 - coordinate);
  }
  return map;
}

std::vector<int> Kernel::reads() const {
  std::vector<int> buffers;
  for (const Program& operand : operands) {
    collect_buffers(operand, false, buffers);
  }
  collect_buffers(result, false, buffers);
  return buffers;
}

std::vector<int> Kernel::writes() const {
  std::vector<int> buffers;
  collect_buffers(result, true, buffers);
  return buffers;
}

std::vector<int> Schedule::count_loads() const {
  std::vector<int> loads(buffers.size());
  const auto count_in = [&](const Program& program) {
    for (const Instruction& step : program.instructions) {
      if (step.reads_memory()) {
        ++loads[step.buffer];
      }
    }
  };
  for (const Kernel& kernel : kernels) {
    std::ranges::for_each(kernel.operands, count_in);
    count_in(kernel.result);
  }
  return loads;
}

const Buffer* Schedule::constant_behind(const Program& program) const {
  const Instruction* const load = program.as_load();
  const bool constant = load != nullptr && buffers[load->buffer].role == Buffer::Role::constant;
  return constant ? &buffers[load->buffer] : nullptr;
}

Summation as_summation(const Kernel& kernel) {
  const Extents& result = kernel.result.shape;
  const auto with_steps = [&](int64_t steps) {
    return Shape{result[0], result[1], steps, result[2]};
  };
  const Program& first = kernel.operands.front();
  if (const auto* const conv = std::get_if<Contraction>(&kernel.problem)) {
    const Shape shape = with_steps(conv->sweep.taps() * conv->channels);
    const std::vector<Expr> at = index_variables(shape);
    const Expr tap = at[2] / conv->channels;
    const Expr channel = at[2] % conv->channels;
    return {ScalarFunction::add,
            multiplied(image_term(first, conv->sweep, shape, tap, channel, 0),
                       kernel.operands[1].reindexed({shape, {at[0], tap, channel, at[3]}}))};
  }
  if (const auto* const stencil = std::get_if<Stencil>(&kernel.problem)) {
    const Shape shape = with_steps(stencil->sweep.taps());
    const std::vector<Expr> at = index_variables(shape);
    Program term = image_term(first, stencil->sweep, shape, at[2], at[3],
                              identity_of(stencil->combine, first.type()));
    if (kernel.operands.size() > 1) {
      term = multiplied(term, kernel.operands[1].reindexed({shape, {at[2], at[3]}}));
    }
    return {stencil->combine, term};
  }
  return {std::get<Reduction>(kernel.problem).combine,
          first.reshaped(to_extents(with_steps(first.shape[1])))};
}

Kernel first_half(const Kernel& kernel) {
  return {.problem = std::get<ContractionThenStencil>(kernel.problem).contraction,
          .operands{kernel.operands[0], kernel.operands[1]},
          .result = kernel.operands[2],
          .factors = kernel.factors};
}

std::vector<int> plugin_buffers(const Kernel& kernel) {
  std::vector<int> buffers;
  buffers.reserve(kernel.operands.size());
  for (const Program& operand : kernel.operands) {
    buffers.push_back(operand.as_load()->buffer);
  }
  std::ranges::copy(kernel.writes(), std::back_inserter(buffers));
  return buffers;
}

double operations_of(const Kernel& kernel) {
  const auto results = static_cast<double>(product(kernel.result.shape));
  if (const auto* const chain = std::get_if<ContractionThenStencil>(&kernel.problem)) {
    return operations_of(first_half(kernel)) +
           results *
               static_cast<double>(chain->stencil.sweep.taps() * (count_of(kernel.operands) - 2));
  }
  if (const auto* const conv = std::get_if<Contraction>(&kernel.problem)) {
    return 2 * results * static_cast<double>(conv->sweep.taps() * conv->channels);
  }
  if (const auto* const stencil = std::get_if<Stencil>(&kernel.problem)) {
    return results * static_cast<double>(stencil->sweep.taps() * count_of(kernel.operands));
  }
  if (std::holds_alternative<Attention>(kernel.problem)) {
    const int64_t depths = kernel.operands[0].shape.back() + kernel.result.shape.back();
    return 2 * static_cast<double>(product(kernel.operands[3].shape) * depths);
  }
  return kernel.operands.empty() ? results : static_cast<double>(product(kernel.operands[0].shape));
}

double bytes_moved(const Schedule& schedule, const Kernel& kernel) {
  double bytes = 0;
  const auto add = [&](const Program& program) {
    const bool packed = std::holds_alternative<Contraction>(kernel.problem) &&
                        schedule.constant_behind(program) != nullptr &&
                        program.type() == DataType::f32;
    for (const Instruction& step : program.instructions) {
      if (step.buffer >= 0) {
        const Buffer& buffer = schedule.buffers[step.buffer];
        const int64_t elements = std::min(buffer.elements, product(program.shape));
        bytes += static_cast<double>(elements * size_of(packed ? kernel.factors : buffer.type));
      }
    }
  };
  std::ranges::for_each(kernel.operands, add);
  add(kernel.result);
  return bytes;
}

std::string describe(const Kernel& kernel) {
  const Extents& shape = kernel.result.shape;
  return std::visit(
      Overloaded{
          [&](const Pointwise&) { return fmt::format("pointwise {}", fmt::join(shape, "x")); },
          [&](const Contraction& problem) {
            const std::string groups = fmt::format(" in {} groups", problem.groups);
            return fmt::format(
                "contraction{} {}, {} to {}{}{}", kernel.factors == DataType::u8 ? " of bytes" : "",
                describe(problem.sweep), problem.channels, problem.features,
                problem.groups > 1 ? groups : "", problem.row_epsilon ? ", with layer norm" : "");
          },
          [&](const SqueezeExcite&) {
            return fmt::format("squeeze-excite {}, to {} to {}",
                               fmt::join(kernel.operands[0].shape, "x"),
                               kernel.operands[2].shape[2], shape[2]);
          },
          [&](const Stencil& problem) {
            return describe(problem, kernel.operands.size() > 1, shape[2]);
          },
          [&](const ContractionThenStencil& problem) {
            return fmt::format("{}, then {}", describe(first_half(kernel)),
                               describe(problem.stencil, kernel.operands.size() > 3, shape[2]));
          },
          [&](const Reduction& problem) {
            return fmt::format("{}-reduce {}", name_of(problem.combine),
                               fmt::join(kernel.operands[0].shape, "x"));
          },
          [&](const Attention&) {
            return fmt::format("attention {}, {} to {}", fmt::join(kernel.operands[3].shape, "x"),
                               kernel.operands[0].shape.back(), shape[2]);
          },
          [&](const Scanning& problem) {
            return fmt::format("{}-scan {}x{}", name_of(problem.combine), shape[1], shape[2]);
          },
          [&](const Sorting& problem) {
            return fmt::format("{} {} {}x{} to {}",
                               problem.run > 1 ? fmt::format("merge {}s", problem.run) : "sort",
                               problem.descending ? "down" : "up", shape[1],
                               kernel.operands[0].shape[2], shape[2]);
          },
          [&](const Scattering& problem) {
            return fmt::format("{}-scatter {} to {}", name_of(problem.combine),
                               kernel.operands[1].shape[1], fmt::join(shape, "x"));
          },
          [&](const Suppression& problem) {
            return fmt::format("suppress {}x{} to {} {}", shape[1], kernel.operands[0].shape[2],
                               shape[2], problem.gives_scores ? "scores" : "boxes");
          },
          [&](const PluginCall& problem) {
            return fmt::format("plugin {}", problem.plugin->instance().spec().name);
          },
          [&](const Normalization& problem) {
            return fmt::format("{} {}x{}", name_of(problem.kind), shape[1], shape[2]);
          }},
      kernel.problem);
}

std::string signature(const Schedule& schedule, const Kernel& kernel) {
  std::string text = fmt::format("{} {} {}", describe(kernel), kernel.factors,
                                 kernel.follows_batch ? "of a batch " : "");
  std::visit(
      [&](const auto& problem) {
        if constexpr (requires { problem.sweep; }) {
          text += signature(problem.sweep);
        } else if constexpr (requires { problem.stencil; }) {
          text += signature(problem.contraction.sweep) + signature(problem.stencil.sweep);
        }
      },
      kernel.problem);
  for (const Program& operand : kernel.operands) {
    text += signature(schedule, operand);
  }
  return text + signature(schedule, kernel.result);
}

}  // namespace tenon
