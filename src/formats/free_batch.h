#pragma once

#include "formats/model.h"

namespace tenon {

/// A node that spells out a batch of `batch`, as a reshape's constant target does, if one does.
const ModelNode* node_that_fixes_batch(const ModelGraph& model, int64_t batch);

/// Opens the inputs' first extent, and has such nodes follow it.
void free_batch(ModelGraph& model);

}  // namespace tenon
