#include "engine/precision/samples.h"

#include "engine/inputs.h"
#include "formats/model.h"

namespace tenon {
namespace {

/// Gives a batch of 1 and one length to the extents that are still unknown.
Bindings with_guesses(const Graph& graph, const Bindings& known) {
  for (const int64_t length : {64, 224, 256, 1}) {
    Bindings guessed = known;
    for (const Value input : graph.inputs()) {
      Extents shape(input.rank(), length);
      std::fill_n(shape.begin(), std::min(input.rank(), 1), 1);
      learn_extents(input.shape(), shape, guessed);
    }
    try {
      if (guessed.size() > known.size()) {
        with_bindings(graph, guessed);
      }
      return guessed;
    } catch (const Error&) {
      continue;
    }
  }
  throw error("the precision cannot be checked, since the inputs' shapes are not known")
      .hint("give a sample or a shape for each input");
}

/// Noise that fills the range which a calibration cache gives the input.
Tensor noise_for(const TensorInfo& input, const Calibration& calibration) {
  Tensor noise = synthetic_input(input);
  const auto range = calibration.find(without_default_port(input.name));
  if (!is_real(input.type) || range == calibration.end() || !std::isnormal(range->second)) {
    return noise;
  }
  std::vector<double> values = noise.to_vector<double>();
  for (double& value : values) {
    value *= range->second;
  }
  return Tensor::from(input.shape, values).cast(input.type);
}

void add_set(const Graph& graph, const NamedTensors& given, const std::vector<Extents>& planned,
             const Calibration& calibration, Samples& samples) {
  const std::vector<Value> inputs = graph.inputs();
  const std::vector<TensorInfo> infos = input_infos(graph);
  const std::vector<std::optional<Tensor>> arranged = arrange_inputs(infos, given);
  Bindings known;
  for (std::size_t number = 0; number < inputs.size(); ++number) {
    if (const std::optional<Tensor>& tensor = arranged[number]) {
      learn_extents(inputs[number].shape(), tensor->shape(), known);
    }
  }
  for (std::size_t number = 0; number < planned.size(); ++number) {
    learn_extents(inputs[number].shape(), planned[number], known);
  }
  known = with_guesses(graph, known);
  NamedTensors& set = samples.sets.emplace_back();
  std::vector<Extents>& shapes = samples.shapes.emplace_back();
  for (std::size_t number = 0; number < inputs.size(); ++number) {
    TensorInfo info = infos[number];
    info.shape = to_extents(with_bindings(inputs[number].shape(), known));
    const std::optional<Tensor>& tensor = arranged[number];
    set[info.name] = tensor ? *tensor : noise_for(info, calibration);
    shapes.push_back(set[info.name].shape());
    if (!tensor) {
      samples.made_up.insert(info.name);
    }
  }
  samples.has_real_set |= given.size() == inputs.size();
}

}  // namespace

void for_each_sample(std::size_t count, const std::function<void(std::size_t)>& action) {
  for (std::size_t number = 0; number < count; ++number) {
    try {
      located(count > 1 ? fmt::format("sample {} of {}", number + 1, count) : "",
              [&] { action(number); });
    } catch (const Error& failure) {
      // The first may fail by the graph's fault.
      if (number == 0) {
        throw;
      }
      throw SampleError(failure);
    }
  }
}

Samples gather_samples(const Graph& graph, const BuildOptions& options,
                       const std::vector<Extents>& planned) {
  std::vector<NamedTensors> given = options.more_samples;
  if (!options.samples.empty() || given.empty()) {
    given.insert(given.begin(), options.samples);
  }
  Samples samples;
  for_each_sample(given.size(), [&](std::size_t number) {
    add_set(graph, given[number], planned, options.calibration, samples);
  });
  return samples;
}

}  // namespace tenon
