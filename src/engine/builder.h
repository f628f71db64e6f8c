#pragma once

#include <memory>
#include <string>

#include "engine/core.h"

namespace tenon {

/// The options with the first of `more_samples` as `samples`, where it stands in for those.
BuildOptions with_first_sample(BuildOptions options);

/// Optimises an imported or defined graph, and plans it for the shapes that the options give.
std::shared_ptr<const EngineCore> build_core(Graph graph, const BuildOptions& options,
                                             const std::string& origin);

}  // namespace tenon
