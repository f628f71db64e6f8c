#include "tenon/verify.h"

#include "base/log.h"
#include "engine/builder.h"
#include "engine/importing.h"
#include "engine/inputs.h"
#include "engine/internals.h"
#include "engine/precision/check.h"
#include "passes/quantize.h"
#include "reference/evaluate.h"
#include "verify/blame.h"
#include "verify/reference_run.h"

namespace tenon {
namespace {

/// A model's own 16-bit tensors are rounded at every node by the reference, but not within kernels.
double max_error_of(const EngineCore& core) {
  if (core.report().precision != Precision::fp32) {
    return core.report().max_error;
  }
  const auto is_narrow = [](const auto& node) {
    return compute_type(node->type().element) != node->type().element;
  };
  const bool has_halves = std::ranges::any_of(core.portable().graph.nodes(), is_narrow);
  return default_max_error(has_halves ? Precision::fp16 : Precision::fp32);
}

/// What a model was built from. A saved engine has lost that.
struct Source {
  const ModelGraph& model;
  BuildOptions options;
};

class Verifier {
 public:
  Verifier(const Engine& engine, const VerifyOptions& options, std::optional<Source> source)
      : core_(Internals::core_of(engine)),
        source_(std::move(source)),
        outputs_(engine.outputs()),
        expected_(outputs_.size()),
        result_{options.max_error.value_or(max_error_of(core_))} {
    require_valid_budget(result_.max_error);
    for (const auto& [name, tensor] : options.expected) {
      expect(name, tensor);
    }
    run_plan(engine, options.inputs);
  }

  Verification run() {
    return located(core_.origin(), [&] {
      for (std::size_t number = 0; number < outputs_.size(); ++number) {
        const std::optional<Tensor>& expected = expected_[number];
        const double error = relative_error(found_[number], expected ? *expected : right()[number]);
        result_.tensors.push_back({outputs_[number].name, error, expected.has_value(), true});
      }
      const auto wrong = std::ranges::find_if(
          result_.tensors, [&](const TensorCheck& check) { return is_too_much(check.error); });
      const int output = static_cast<int>(wrong - result_.tensors.begin());
      result_.fault = check_inner_tensors();
      if (!result_.fault && output < count_of(outputs_)) {
        result_.fault = explain(output);
      }
      return std::move(result_);
    });
  }

 private:
  bool is_too_much(double error) const { return error > result_.max_error; }

  void expect(const std::string& name, const Tensor& tensor) {
    const auto output =
        std::ranges::find(outputs_, without_default_port(name),
                          [](const TensorInfo& info) { return without_default_port(info.name); });
    if (output != outputs_.end()) {
      if (std::exchange(expected_[output - outputs_.begin()], tensor)) {
        throw error("the expected tensor '{}' is given twice", name);
      }
    } else if (source_) {
      inner_[name] = tensor;
    } else {
      throw error("the engine has no output '{}'", name)
          .hint("other tensors can be checked only in the model")
          .in(core_.origin());
    }
  }

  /// Runs as any caller does.
  void run_plan(const Engine& engine, const NamedTensors& given) {
    Context context = engine.make_context();
    NamedTensors named;
    for (const std::optional<Tensor>& input : arrange_inputs(core_.inputs(), given)) {
      const std::size_t number = inputs_.size();
      const std::string& name = core_.inputs()[number].name;
      named[name] =
          inputs_.emplace_back(input ? *input : synthetic_input(context.plan().inputs[number]));
      if (!input) {
        result_.made_up_inputs.push_back(name);
      }
    }
    const NamedTensors outputs = context.run(named);
    for (const TensorInfo& output : outputs_) {
      found_.push_back(outputs.at(output.name));
    }
  }

  const Graph& origin() {
    if (source_ && !imported_) {
      imported_ = import_for(source_->model, source_->options);
    }
    // An engine's own graph would saturate just as its plan does. Noise need not fit its ranges.
    if (!imported_ && core_.report().int8_layers > 0 && result_.made_up_inputs.empty()) {
      imported_ = without_levels(core_.portable().graph);
    }
    return imported_ ? *imported_ : core_.portable().graph;
  }

  /// The reference's outputs. They take long, and expected ones that are met make them needless.
  const std::vector<Tensor>& right() {
    if (right_.empty()) {
      right_ = evaluate(bound_to(origin(), inputs_), inputs_);
    }
    return right_;
  }

  Fault misread(Value value, double error) const {
    const std::string_view graph = source_ ? "the model as imported" : "the engine's graph";
    const std::string_view advice = source_
                                        ? "Check that the values are for these inputs; expected "
                                          "values of earlier tensors narrow it down"
                                        : "Verify the model to tell import from the passes";
    return {
        Fault::Cause::import, "", value.node->sources,
        fmt::format("before any kernel runs, {} differs from the expected values, with an error "
                    "of {:.3g}. {}",
                    graph, error, advice)};
  }

  /// Imports them apart from the engine, which would fuse less if it had to store them.
  std::optional<Fault> check_inner_tensors() {
    if (inner_.empty()) {
      return std::nullopt;
    }
    BuildOptions options = source_->options;
    options.outputs.clear();
    for (const auto& entry : inner_) {
      options.outputs.push_back(entry.first);
    }
    const Graph imported = import_for(source_->model, options);
    std::vector<Tensor> inputs;
    for (const TensorInfo& input : input_infos(imported)) {
      inputs.push_back(inputs_[find_input(core_.inputs(), input.name)]);
    }
    const Graph graph = bound_to(imported, inputs);
    std::unordered_multimap<const Node*, Output> outputs;
    for (const Output& output : graph.outputs()) {
      outputs.emplace(output.value.node, output);
    }
    std::optional<Fault> first;
    evaluate(graph, inputs, [&](const Node& node, const std::vector<Tensor>& results) {
      for (auto [entry, end] = outputs.equal_range(&node); entry != end; ++entry) {
        const auto& [name, value] = entry->second;
        const double error = relative_error(results[value.port], inner_.at(name));
        result_.tensors.push_back({name, error, true, false});
        if (!first && is_too_much(error)) {
          first = misread(value, error);
        }
      }
    });
    return first;
  }

  Fault explain(int output) {
    try {
      right();
    } catch (const Error& failure) {
      return {.cause = Fault::Cause::unknown,
              .explanation =
                  fmt::format("the reference evaluator cannot tell why: {}", failure.what())};
    }
    if (const std::optional<Tensor>& expected = expected_[output]) {
      if (const double error = relative_error(right_[output], *expected); is_too_much(error)) {
        return misread(origin().outputs()[output].value, error);
      }
    }
    std::vector<Extents> shapes(inputs_.size());
    std::ranges::transform(inputs_, shapes.begin(), &Tensor::shape);
    const auto plan = core_.plan_to_run(shapes);
    Mismatch mismatch{core_, *plan, origin(), inputs_, output, right_[output], result_.max_error};
    if (const std::optional<Portion>& portion = plan->portion) {
      mismatch.inputs.push_back(Tensor::from({std::ssize(portion->extents)}, portion->extents));
    }
    const std::optional<Fault> fault = blame_pass(mismatch);
    return fault ? *fault : blame_kernel(mismatch);
  }

  const EngineCore& core_;
  std::optional<Source> source_;
  std::vector<TensorInfo> outputs_;
  std::vector<std::optional<Tensor>> expected_;
  /// The expected tensors that are no outputs.
  NamedTensors inner_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> found_;
  std::optional<Graph> imported_;
  std::vector<Tensor> right_;
  Verification result_;
};

}  // namespace

Verification verify(const Model& model, BuildOptions build_options, const VerifyOptions& options) {
  for (const auto& [name, input] : options.inputs) {
    build_options.samples[name] = input;
  }
  build_options = with_first_sample(std::move(build_options));
  VerifyOptions whole = options;
  whole.inputs = build_options.samples;
  const Engine engine = build(model, build_options);
  report_progress(build_options.logger, "verifying", 0);
  // The build has said what there is to say of the import.
  build_options.logger = {.threshold = Severity::error};
  return Verifier(engine, whole, Source{Internals::graph_of(model), build_options}).run();
}

Verification verify(const Engine& engine, const VerifyOptions& options) {
  return Verifier(engine, options, std::nullopt).run();
}

}  // namespace tenon
