// From a model's file to an engine.
#include "tenon/model.h"

#include "base/files.h"
#include "base/log.h"
#include "engine/builder.h"
#include "formats/read_model.h"
#include "import/import.h"

namespace tenon {
namespace {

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

/// Unknown extents stay symbols where they can, so that the engine serves other shapes too.
/// Some models need numbers, such as to squeeze an axis; and errors are clearer with numbers.
std::shared_ptr<const EngineCore> build_as_generally_as_possible(const ModelGraph& model,
                                                                 const BuildOptions& options,
                                                                 const std::string& origin) {
  ImportRequest request = request_for(options);
  try {
    return build_core(import_model(model, request, options.logger), options, origin);
  } catch (const Error& failure) {
    if (request.inputs.empty()) {
      throw;
    }
    request.fix_extents = true;
    auto core = build_core(import_model(model, request, options.logger), options, origin);
    log(options.logger, Severity::info, "the engine serves only the given shapes: {}",
        failure.what());
    return core;
  }
}

}  // namespace

Model::Model(std::shared_ptr<const ModelGraph> graph, std::string origin)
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
  return {std::make_shared<const ModelGraph>(read_model(bytes, {})), ""};
}

const std::vector<std::filesystem::path>& Model::files() const { return graph_->files; }

Engine build(const Model& model, const BuildOptions& options) {
  return located(model.origin_, [&] {
    report_progress(options.logger, "importing", 0);
    return Engine(build_as_generally_as_possible(*model.graph_, options, model.origin_));
  });
}

}  // namespace tenon
