#include "backends/shared_weights.h"

#include <fmt/ranges.h>

#include "base/files.h"

namespace tenon {

std::string SharedWeights::key_of(const Tensor& constant, const Program* load, DataType type,
                                  std::string_view variant) {
  std::string key = fmt::format("{} {} {} {} {}", fmt::ptr(constant.data()), constant.type(),
                                constant.size(), type, variant);
  if (load != nullptr) {
    key += fmt::format(" {} {} {}", load->shape, load->as_load()->offset, load->as_load()->guards);
  }
  return key;
}

SharedWeights::Memory SharedWeights::find_or_make(const Tensor& constant, const Program* load,
                                                  DataType type,
                                                  const std::function<Memory()>& make,
                                                  std::string_view variant) {
  const std::scoped_lock lock(mutex_);
  std::weak_ptr<void>& entry = known_[key_of(constant, load, type, variant)];
  Memory memory = entry.lock();
  if (memory == nullptr) {
    // The constant is kept too, so that no other can take its address while the entry stands.
    const auto both = std::make_shared<std::pair<Tensor, Memory>>(constant, make());
    entry = memory = Memory(both, both->second.get());
    release_mapped(constant.bytes());
  }
  return memory;
}

}  // namespace tenon
