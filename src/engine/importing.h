// The import that a build with some options makes.
#pragma once

#include "import/import.h"
#include "tenon/options.h"

namespace tenon {

ImportRequest request_for(const BuildOptions& options);

/// With symbols for the unknown extents, unless the model needs numbers.
Graph import_for(const ModelGraph& model, const BuildOptions& options);

}  // namespace tenon
