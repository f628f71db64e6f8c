#pragma once

#include "formats/model.h"

namespace tenon {

/// Marks an input whose batch has been freed, with the batch that it was exported for.
constexpr const char* exported_batch = "tenon.exported_batch";

/// A node that spells out a batch of `batch`, as a reshape's constant target does, if one does.
const ModelNode* node_that_fixes_batch(const ModelGraph& model, int64_t batch);

/// Opens the inputs' first extent, and has such nodes follow it.
void free_batch(ModelGraph& model);

}  // namespace tenon
