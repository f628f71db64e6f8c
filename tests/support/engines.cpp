#include "support/engines.h"

#include "engine/builder.h"
#include "engine/sizes.h"
#include "export/onnx_export.h"
#include "formats/onnx/onnx_model.h"
#include "import/import.h"
#include "ir/text.h"
#include "reference/evaluate.h"

namespace tenon::testing {

namespace {

std::vector<Tensor> run_plan(const EnginePlan& plan, const std::vector<const void*>& inputs) {
  std::vector<Tensor> outputs;
  std::vector<void*> output_addresses;
  for (const TensorInfo& output : plan.info.outputs) {
    // Not zeros, which would hide a kernel that skips its padding.
    outputs.push_back(filled(output.type, output.shape, 77));
    output_addresses.push_back(outputs.back().data());
  }
  plan.plan->make_executor()->run(inputs, output_addresses);
  return outputs;
}

}  // namespace

BuildOptions quick_options() {
  BuildOptions options;
  options.device = Device::cpu();
  options.threads = 2;
  options.cache = "";
  options.tune_seconds = 0;
  return options;
}

std::vector<Tensor> build_and_run(const Graph& graph, const std::vector<Tensor>& inputs,
                                  Device device) {
  BuildOptions options = quick_options();
  options.device = device;
  PlanRequest request;
  std::vector<const void*> input_addresses;
  for (const Value input : graph.inputs()) {
    const Tensor& tensor = inputs.at(input_addresses.size());
    options.samples[input.produced_by<Input>()->label] = tensor;
    request.input_shapes.push_back(tensor.shape());
    input_addresses.push_back(tensor.data());
  }
  std::vector<Tensor> weights;
  const std::string text = print_graph(graph, &weights);
  const auto core = build_core(parse_graph(text, weights), options, "");
  while (true) {
    const auto plan = core->plan(request);
    std::vector<Tensor> outputs = run_plan(*plan, input_addresses);
    if (plan->sizes.sizes.empty()) {
      return outputs;
    }
    const auto outcome = read_sizes(plan->sizes, outputs.back().values<int64_t>(), false);
    if (const auto* const shapes = std::get_if<std::vector<Extents>>(&outcome)) {
      outputs.pop_back();
      std::ranges::transform(outputs, *shapes, outputs.begin(), trimmed);
      return outputs;
    }
    request.capacities = std::get<Capacities>(outcome);
  }
}

std::vector<Tensor> evaluate_as_onnx(const Graph& graph, const std::vector<Tensor>& inputs) {
  ImportRequest request{.fix_extents = true};
  auto given = inputs.begin();
  for (const Value input : graph.inputs()) {
    request.inputs[input.produced_by<Input>()->label].shape = given++->shape();
  }
  return evaluate(import_model(read_onnx(export_onnx(graph), {}), request, {}), inputs);
}

Tensor counting(const Extents& shape) {
  Tensor tensor(DataType::f32, shape);
  std::ranges::iota(tensor.values<float>(), 0);
  return tensor;
}

}  // namespace tenon::testing
