#include <set>

#include "engine/internals.h"
#include "engine/leading_source.h"
#include "engine/lowered_plan.h"
#include "inspect/types.h"
#include "ir/nested.h"
#include "ir/source_index.h"
#include "lowering/layouts.h"

namespace tenon {
namespace {

/// Appends the straight pieces of a graph, at every depth, as lowering sees them: the results of
/// whatever ends a piece are inputs of the next.
void append_pieces(Graph& pieces, const Graph& graph) {
  std::map<Value, Value, ByIdentity> copies;
  for (const auto& node : graph.nodes()) {
    Op op = node->op;
    if (is_opaque(*node) || node->as<Update>() != nullptr) {
      for (const Subgraph* const nested : subgraphs_of(op)) {
        append_pieces(pieces, **nested);
      }
      for (int port = 0; port < count_of(node->results); ++port) {
        copies[{node.get(), port}] = pieces.append(Input{"", node->results[port]}, {}, {}).value();
      }
      continue;
    }
    Values operands(node->operands.size());
    std::ranges::transform(node->operands, operands.begin(),
                           [&](Value operand) { return copies.at(operand); });
    copies[node->value()] = pieces.append(std::move(op), operands, node->sources).value();
  }
}

void count_ops(Inspection& inspection, const Graph& graph) {
  for (const auto& node : graph.nodes()) {
    ++inspection.op_counts[std::string(name_of(node->op))];
    if (const auto* const constant = node->as<Constant>()) {
      inspection.weights += constant->value.size();
      inspection.weight_bytes += static_cast<int64_t>(constant->value.byte_size());
    }
    Op op = node->op;
    for (const Subgraph* const nested : subgraphs_of(op)) {
      count_ops(inspection, **nested);
    }
  }
}

std::string describe_layout(const Shape& shape, AxisOrder order) {
  const std::string listed = fmt::format("axes {}", fmt::join(order, ","));
  std::erase_if(order, [&](int axis) { return shape[axis] == 1; });
  return std::ranges::is_sorted(order) ? "row-major" : listed;
}

/// Lists a plan's inputs, kernels and outputs as nodes, each reading the writers of its buffers.
class KernelLister {
 public:
  KernelLister(const LoweredPlan& plan, std::vector<Inspection::Node>& nodes)
      : schedule_(plan.schedule),
        pieces_(pieces_of(plan.graph)),
        index_(pieces_),
        layouts_(assign_layouts(pieces_)),
        writers_(schedule_.buffers.size()),
        nodes_(nodes) {}

  void add_input(int number, Value input) {
    writers_[number] = {count_of(nodes_)};
    nodes_.push_back(
        {input.produced_by<Input>()->label, "input", {}, {describe_type(input.type())}});
  }

  void add_kernel(const Kernel& kernel, const KernelInfo& info, double microseconds) {
    const Sources sources = sources_with_leader_first(kernel, index_);
    Inspection::Node node{.name = sources.empty() ? "copy" : sources.front(),
                          .op = info.description.substr(0, info.description.find(' ')),
                          .operations = info.operations,
                          .sources = sources,
                          .description = info.description,
                          .tactic = info.tactic,
                          .us = microseconds};
    std::set<int> inputs;
    for (const int buffer : kernel.reads()) {
      inputs.insert(writers_[buffer].begin(), writers_[buffer].end());
      const Buffer& read = schedule_.buffers[buffer];
      node.weight_bytes += read.role == Buffer::Role::constant ? read.bytes() : 0;
    }
    node.inputs.assign(inputs.begin(), inputs.end());
    describe_result(kernel, node);
    for (const int buffer : kernel.writes()) {
      writers_[buffer].push_back(count_of(nodes_));
    }
    nodes_.push_back(std::move(node));
  }

  void add_output(int number, const Output& output) {
    nodes_.push_back({output.label,
                      "output",
                      writers_[schedule_.input_count + number],
                      {describe_type(output.value.type())}});
  }

 private:
  static Graph pieces_of(const Graph& graph) {
    Graph pieces;
    append_pieces(pieces, graph);
    return pieces;
  }

  /// The result is taken to be the last node of its size that shares a source with the kernel.
  void describe_result(const Kernel& kernel, Inspection::Node& node) const {
    std::set<std::string_view> types;
    bool writes_only_outputs = true;
    for (const int buffer : kernel.writes()) {
      types.insert(name_of(schedule_.buffers[buffer].type));
      writes_only_outputs &= schedule_.buffers[buffer].role == Buffer::Role::output;
    }
    node.precision = fmt::to_string(fmt::join(types, ", "));
    for (const Node* const result : index_.sharing(kernel.sources)) {
      if (element_count(result->shape()) == product(kernel.result.shape)) {
        node.types = {describe_type(result->type())};
        node.layout = describe_layout(result->shape(),
                                      writes_only_outputs ? AxisOrder{} : layouts_.at(result));
        return;
      }
    }
  }

  const Schedule& schedule_;
  Graph pieces_;
  SourceIndex index_;
  Layouts layouts_;
  std::vector<std::vector<int>> writers_;
  std::vector<Inspection::Node>& nodes_;
};

void describe_plan(Inspection& inspection, const Engine& engine, const NamedTensors& inputs) {
  Context context = engine.make_context();
  const std::vector<KernelTime> times = context.profile(inputs);
  const PlanInfo& info = context.plan();
  inspection.measured_inputs = info.inputs;
  inspection.activation_bytes = info.activation_bytes;
  inspection.operations = 0;

  const EngineCore& core = Internals::core_of(engine);
  std::vector<Extents> shapes(info.inputs.size());
  std::ranges::transform(info.inputs, shapes.begin(), &TensorInfo::shape);
  const LoweredPlan plan =
      lower_plan(core.portable(), core.backend(), core.plan_to_run(shapes)->record, {});
  KernelLister lister(plan, inspection.nodes);
  int number = 0;
  for (const Value input : plan.graph.inputs()) {
    lister.add_input(number++, input);
  }
  for (std::size_t kernel = 0; kernel < times.size(); ++kernel) {
    lister.add_kernel(plan.schedule.kernels.at(kernel), info.kernels[kernel], times[kernel].us);
    *inspection.operations += info.kernels[kernel].operations;
  }
  number = 0;
  for (const Output& output : plan.graph.outputs()) {
    lister.add_output(number++, output);
  }
}

}  // namespace

Inspection inspect(const Engine& engine, const NamedTensors& inputs) {
  const EngineCore& core = Internals::core_of(engine);
  Inspection inspection{
      .name = core.origin(),
      .kind = fmt::format("{} engine for {}", name_of(engine.precision()), engine.device_name()),
      .is_engine = true,
      .precision_report = engine.precision_report().text()};
  take_ports(inspection, core.portable().graph);
  count_ops(inspection, core.portable().graph);
  if (!inputs.empty() || !core.plans().empty()) {
    describe_plan(inspection, engine, inputs);
  }
  return inspection;
}

}  // namespace tenon
