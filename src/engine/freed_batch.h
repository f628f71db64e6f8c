#pragma once

#include "formats/model.h"
#include "tenon/model.h"

namespace tenon {

/// A model that was exported for one batch may mix its examples in any other: by a mean over all
/// axes, say. If `model`, whose nodes are `graph`, is to take another batch, this runs two such
/// batches as one on the CPU, and throws Error if changing either changes the other's half of an
/// output.
void require_separate_examples(const Model& model, const ModelGraph& graph,
                               const BuildOptions& options);

}  // namespace tenon
