// Each reader as a function of any bytes. It may refuse them with an Error, and do no other harm.
#pragma once

#include <string_view>

namespace tenon::testing {

/// `target` is graph_def, uff, onnx, table, npy, engine or ir_text.
void feed_reader(std::string_view target, std::string_view bytes);

}  // namespace tenon::testing
