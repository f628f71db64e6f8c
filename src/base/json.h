#pragma once

#include <nlohmann/json.hpp>
#include <string>

namespace tenon {

using Json = nlohmann::ordered_json;

/// One line. A model's names may be any bytes.
inline std::string to_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace tenon
