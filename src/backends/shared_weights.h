#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "ir/program.h"
#include "tenon/tensor.h"

namespace tenon {

/// Packed weights, each made once for all kernels and plans of an engine that hold it.
class SharedWeights {
 public:
  using Memory = std::shared_ptr<void>;

  /// `constant` as `load` arranges it in `type`; with no `load`, as it is. `variant` names what
  /// `make` does beyond that.
  Memory find_or_make(const Tensor& constant, const Program* load, DataType type,
                      const std::function<Memory()>& make, std::string_view variant = "");

  /// Equal for the requests that share one piece of memory.
  static std::string key_of(const Tensor& constant, const Program* load, DataType type,
                            std::string_view variant = "");

 private:
  std::mutex mutex_;
  std::map<std::string, std::weak_ptr<void>> known_;
};

}  // namespace tenon
