// From a model's file to an engine, or to another file.
#include "tenon/model.h"

#include "base/files.h"
#include "base/hash.h"
#include "base/log.h"
#include "engine/builder.h"
#include "engine/freed_batch.h"
#include "engine/importing.h"
#include "engine/inputs.h"
#include "engine/precision/samples.h"
#include "export/onnx_export.h"
#include "formats/read_model.h"
#include "formats/uff/uff.h"
#include "import/import.h"

namespace tenon {

ImportRequest request_for(const BuildOptions& options) {
  ImportRequest request{.outputs = options.outputs};
  for (const auto& [name, sample] : options.samples) {
    request.inputs[without_default_port(name)] = {sample.type(), sample.shape(), sample};
  }
  for (const InputShape& given : options.shapes) {
    InputHint& hint =
        request.inputs
            .try_emplace(without_default_port(given.name), InputHint{DataType::f32, given.highest})
            .first->second;
    // An extent that takes more than one value must stay unknown.
    for (const Extents& shape : {given.lowest, given.highest}) {
      for (std::size_t axis = 0; axis < std::min(shape.size(), hint.shape.size()); ++axis) {
        hint.shape[axis] = shape[axis] == hint.shape[axis] ? shape[axis] : -1;
      }
    }
  }
  return request;
}

namespace {

/// Unknown extents stay symbols where they can, so that the engine serves other shapes too.
/// Some models need numbers, such as to squeeze an axis; and errors are clearer with numbers.
template <typename Use>
auto import_as_generally_as_possible(const ModelGraph& model, const BuildOptions& options,
                                     const Use& use) {
  ImportRequest request = request_for(options);
  try {
    return use(import_model(model, request, options.logger));
  } catch (const SampleError&) {
    throw;
  } catch (const Error& failure) {
    if (request.inputs.empty()) {
      throw;
    }
    request.fix_extents = true;
    auto result = use(import_model(model, request, options.logger));
    log(options.logger, Severity::info, "the result serves only the given shapes: {}",
        failure.what());
    return result;
  }
}

/// A graph knows its model's nodes, and ONNX names their tensors apart from them.
Calibration by_node_names(const ModelGraph& model, const Calibration& calibration) {
  if (calibration.empty()) {
    return {};
  }
  const TensorIndex index(model);
  Calibration renamed;
  for (const auto& [name, range] : calibration) {
    const std::optional<TensorReference> tensor = origin_of(model, index, name);
    double& largest = renamed[tensor ? model.nodes[tensor->node].name : name];
    largest = std::max(largest, range);
  }
  return renamed;
}

/// Weights that do not fit in an ONNX file go to `data_path`.
std::string write_model(const Model& whole, const ModelGraph& model, ModelFormat format,
                        const BuildOptions& options, const std::filesystem::path& data_path = {}) {
  if (format == ModelFormat::onnx) {
    // The other formats keep the mark of a freed batch, and are checked when they are built.
    require_separate_examples(whole, model, options);
    return import_as_generally_as_possible(
        model, options, [&](const Graph& graph) { return export_onnx(graph, data_path); });
  }
  if (model.dialect == Dialect::onnx) {
    throw error("an ONNX model can be saved only as ONNX");
  }
  const bool is_text = format == ModelFormat::graph_def_text || format == ModelFormat::uff_text;
  const Encoding encoding = is_text ? Encoding::text : Encoding::binary;
  if (format == ModelFormat::graph_def || format == ModelFormat::graph_def_text) {
    return write_graph_def(model, encoding);
  }
  ModelGraph marked = model;
  marked.outputs = default_outputs(model);
  if (marked.outputs.empty()) {
    throw error("the model has no outputs").hint("name one (command line: --output-node)");
  }
  return write_uff(marked, encoding);
}

}  // namespace

Graph import_for(const ModelGraph& model, const BuildOptions& options) {
  return import_as_generally_as_possible(model, options, [](Graph graph) { return graph; });
}

std::optional<ModelFormat> format_of(const std::filesystem::path& path) {
  using Ending = std::pair<std::string_view, ModelFormat>;
  constexpr std::array<Ending, 6> endings{{{".uff.txt", ModelFormat::uff_text},
                                           {".uff.pbtxt", ModelFormat::uff_text},
                                           {".uff", ModelFormat::uff},
                                           {".pb", ModelFormat::graph_def},
                                           {".pbtxt", ModelFormat::graph_def_text},
                                           {".onnx", ModelFormat::onnx}}};
  for (const auto& [ending, format] : endings) {
    if (path.native().ends_with(ending)) {
      return format;
    }
  }
  return std::nullopt;
}

Model::Model() : graph_(std::make_shared<ModelGraph>()) {}

Model::Model(std::shared_ptr<ModelGraph> graph, std::string origin)
    : graph_(std::move(graph)), origin_(std::move(origin)) {}

Model Model::load(const std::filesystem::path& path, const LoadOptions& options) {
  return located(path.string(), [&] {
    const std::filesystem::path graph_path = model_file(path);
    const MappedFile file(graph_path);
    if (starts_as_engine(file.text())) {
      throw error("it is an engine, not a model");
    }
    auto graph = std::make_shared<ModelGraph>(read_model(file.text(), graph_path, options));
    graph->files.push_back(graph_path);
    return Model(std::move(graph), path.string());
  });
}

Model Model::parse(std::string_view bytes) {
  return {std::make_shared<ModelGraph>(read_model(bytes, {})), ""};
}

std::string Model::serialize(ModelFormat format, const BuildOptions& options) const {
  return located(origin_, [&] { return write_model(*this, *graph_, format, options); });
}

void Model::save(const std::filesystem::path& path, std::optional<ModelFormat> format,
                 const BuildOptions& options) const {
  format = format ? format : format_of(path);
  if (!format) {
    throw error("its extension names no format")
        .hint("use .pb, .pbtxt, .uff, .uff.txt or .onnx")
        .in(path.string());
  }
  const std::string bytes = located(origin_, [&] {
    return write_model(*this, *graph_, *format, options, path.string() + ".data");
  });
  AtomicFile file(path);
  file.write(bytes_of(bytes));
  file.flush();
  file.commit();
}

std::vector<std::string> Model::outputs() const {
  return located(origin_, [&] { return default_outputs(*graph_); });
}

Model::Interface Model::infer(const BuildOptions& options) const {
  return located(origin_, [&] {
    return import_as_generally_as_possible(*graph_, options, [](const Graph& graph) {
      return Interface{input_infos(graph), output_infos(graph)};
    });
  });
}

const std::vector<std::filesystem::path>& Model::files() const { return graph_->files; }

Engine build(const Model& model, const BuildOptions& options) {
  return located(model.origin_, [&] {
    BuildOptions own = with_first_sample(options);
    own.calibration = by_node_names(*model.graph_, options.calibration);
    report_progress(own.logger, "importing", 0);
    require_separate_examples(model, *model.graph_, own);
    return import_as_generally_as_possible(*model.graph_, own, [&](Graph graph) {
      return Engine(build_core(std::move(graph), own, model.origin_));
    });
  });
}

}  // namespace tenon
