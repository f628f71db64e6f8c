#pragma once

#include "engine/core.h"
#include "formats/model.h"

namespace tenon {

/// What lies behind the public handles, for the tools that look into them.
struct Internals {
  static const ModelGraph& graph_of(const Model& model) { return *model.graph_; }
  static const std::string& origin_of(const Model& model) { return model.origin_; }
  static const EngineCore& core_of(const Engine& engine) { return *engine.core_; }
  static Engine engine_of(std::shared_ptr<const EngineCore> core) {
    return Engine(std::move(core));
  }
};

}  // namespace tenon
