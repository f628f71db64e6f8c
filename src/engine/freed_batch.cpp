#include "engine/freed_batch.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <random>

#include "base/log.h"
#include "base/numbers.h"
#include "formats/free_batch.h"
#include "formats/query.h"
#include "tenon/engine.h"

namespace tenon {
namespace {

/// The user's shape with the greatest batch, or else the model's, with made-up extents where that
/// is open.
Extents probe_shape(const TensorInfo& input, const BuildOptions& options) {
  constexpr int64_t made_up_extent = 64;
  const auto is_meant = [&](const std::string& name) {
    return without_default_port(name) == without_default_port(input.name);
  };
  std::vector<Extents> given;
  for (const auto& [name, sample] : options.samples) {
    if (is_meant(name)) {
      given.push_back(sample.shape());
    }
  }
  for (const InputShape& range : options.shapes) {
    if (is_meant(range.name)) {
      given.push_back(range.highest);
    }
  }
  Extents shape = given.empty() ? input.shape : std::ranges::max(given);
  std::ranges::replace(shape, -1, made_up_extent);
  return shape;
}

/// The batch that an input was exported for, if it is to take others. In UFF it need not be freed
/// for that, since the user's shapes come first.
std::optional<int64_t> former_batch(const ModelNode& node, const BuildOptions& options) {
  if (const auto* const batch = node.find_attribute<int64_t>(exported_batch)) {
    return *batch;
  }
  const Extents declared = declared_extents(node).value_or(Extents{});
  if (!node.attributes.contains(loose_shape) || declared.size() < 2 || declared.front() != 1) {
    return std::nullopt;
  }
  const Extents given = probe_shape({node.name, DataType::f32, declared}, options);
  return given.size() == declared.size() && given.front() > 1 ? std::optional(1) : std::nullopt;
}

/// A copy whose batch seems to have always been open, so that building it checks nothing.
Model with_open_batch(Model model, const ModelGraph& graph, const BuildOptions& options) {
  for (const ModelNode& node : graph.nodes) {
    if (former_batch(node, options)) {
      Model::Node input = model.node(node.name);
      input.attributes.erase(exported_batch);
      if (Extents extents = declared_extents(node).value_or(Extents{}); !extents.empty()) {
        extents.front() = -1;
        input.attributes["shape"] = Model::Shape{extents};
      }
      model.replace(input);
    }
  }
  return model;
}

/// Reals lie between 0 and `scale`. Wide integers are 0 or 1, since they may be indices.
Tensor noise(DataType type, const Extents& shape, float scale, std::minstd_rand& bits) {
  const float integer_scale = type == DataType::u8 ? 255 : 2;
  std::uniform_real_distribution<float> draw(0, 1);
  Tensor values(DataType::f32, shape);
  std::ranges::generate(values.values<float>(),
                        [&] { return draw(bits) * (is_real(type) ? scale : integer_scale); });
  return is_real(type) ? values.cast(type) : values.cast(DataType::i32).cast(type);
}

/// A run in which one half of the batch is replaced. Numbers of another size and sign change
/// statistics, winners and conditions too.
struct Variation {
  std::size_t half;
  float scale;
};

constexpr std::array<Variation, 4> variations{{{0, 8}, {1, 8}, {0, -8}, {1, -8}}};

/// The tensors of each variation, and last those of the plain run.
using TrialInputs = std::array<NamedTensors, variations.size() + 1>;

TrialInputs make_inputs(const std::vector<TensorInfo>& inputs,
                        const std::map<std::string, int64_t>& batches,
                        const BuildOptions& options) {
  TrialInputs trials;
  std::minstd_rand bits(1);  // NOLINT(bugprone-random-generator-seed): the same verdict every time
  for (const TensorInfo& input : inputs) {
    Extents shape = probe_shape(input, options);
    const bool is_freed = batches.contains(input.name) && !shape.empty();
    if (is_freed) {
      shape.front() = 2 * batches.at(input.name);
    }
    const Tensor plain = noise(input.type, shape, 1, bits);
    for (NamedTensors& trial : trials) {
      trial[input.name] = plain;
    }
    for (std::size_t number = 0; is_freed && number < variations.size(); ++number) {
      Tensor varied = noise(input.type, shape, variations[number].scale, bits);
      const std::size_t bytes = plain.byte_size() / 2;
      const std::size_t kept = variations[number].half == 0 ? bytes : 0;
      std::copy_n(plain.data() + kept, bytes, varied.data() + kept);
      trials[number][input.name] = varied;
    }
  }
  return trials;
}

TrialInputs run_on_cpu(const Model& model, TrialInputs trials, const BuildOptions& options) {
  BuildOptions quick;
  quick.device = Device::cpu();
  quick.threads = options.threads;
  quick.cache = "";
  quick.logger.threshold = Severity::error;
  quick.tune_seconds = 0;
  quick.samples = trials.back();
  quick.outputs = options.outputs;
  Context context = build(model, quick).make_context();
  for (NamedTensors& trial : trials) {
    trial = context.run(trial);
  }
  return trials;
}

/// Whether two tensors differ only in one half of an axis.
bool differ_only_in_half(const Tensor& one, const Tensor& other, std::size_t axis,
                         std::size_t half) {
  const Extents& shape = one.shape();
  const std::size_t bytes =
      product(Extents(shape.begin() + axis, shape.end())) * size_of(one.type());
  for (std::size_t start = half == 0 ? bytes / 2 : 0; start < one.byte_size(); start += bytes) {
    if (!std::ranges::equal(one.bytes().subspan(start, bytes / 2),
                            other.bytes().subspan(start, bytes / 2))) {
      return false;
    }
  }
  return shape[axis] % 2 == 0;
}

/// A list whose length depends on the data has no halves, and kernels round otherwise beside a NaN.
bool is_comparable(const Tensor& plain, const Tensor& varied) {
  return plain.shape() == varied.shape() &&
         std::ranges::all_of(varied.to_vector<float>(), [](float x) { return std::isfinite(x); });
}

bool keeps_examples_apart(const TrialInputs& trials, const std::string& output) {
  const Tensor& plain = trials.back().at(output);
  // The axes that may still be the batch's.
  std::vector<std::size_t> axes(plain.shape().size());
  std::ranges::iota(axes, 0);
  for (std::size_t number = 0; number < variations.size(); ++number) {
    const Tensor& varied = trials[number].at(output);
    if (varied == plain || !is_comparable(plain, varied)) {
      continue;
    }
    std::erase_if(axes, [&](std::size_t axis) {
      return !differ_only_in_half(plain, varied, axis, variations[number].half);
    });
    if (axes.empty()) {
      return false;
    }
  }
  return true;
}

}  // namespace

void require_separate_examples(const Model& model, const ModelGraph& graph,
                               const BuildOptions& options) {
  if (std::ranges::none_of(graph.nodes, [&](const ModelNode& node) {
        return former_batch(node, options).has_value();
      })) {
    return;
  }
  BuildOptions quiet = options;
  quiet.logger = {.threshold = Severity::error};
  const std::vector<TensorInfo> inputs = model.infer(quiet).inputs;
  const TensorIndex index(graph);
  std::map<std::string, int64_t> batches;
  for (const TensorInfo& input : inputs) {
    const std::string& name =
        graph.input_keys.contains(input.name) ? graph.input_keys.at(input.name) : input.name;
    const ModelNode& node = graph.nodes[find_tensor(graph, index, name).node];
    if (const std::optional<int64_t> batch = former_batch(node, options)) {
      batches[input.name] = *batch;
    }
  }
  if (batches.empty()) {
    return;
  }
  TrialInputs trials;
  try {
    trials = run_on_cpu(with_open_batch(model, graph, options),
                        make_inputs(inputs, batches, options), options);
  } catch (const Error& failure) {
    log(options.logger, Severity::warning,
        "the new batch is not checked, since two of the exported ones do not run on the CPU: {}",
        failure.what());
  }
  for (const auto& [output, values] : trials.back()) {
    if (!keeps_examples_apart(trials, output)) {
      throw error("the batch cannot change: the output '{}' would mix or drop examples", output)
          .note(
              "some op works across the batch, such as a mean over all axes or a slice of the "
              "first")
          .hint(fmt::format("run the model at its own batch of {}, or export it with an open one",
                            batches.begin()->second));
    }
  }
}

}  // namespace tenon
