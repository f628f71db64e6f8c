#pragma once

#include <optional>
#include <vector>

#include "formats/model.h"
#include "ir/graph.h"

namespace tenon {

/// A tensor's value, or the number of the failure that stands in its way.
struct Outcome {
  Value value;
  int failure = -1;

  bool failed() const { return failure >= 0; }
};

using Outcomes = std::vector<Outcome>;

/// What went wrong during an import. A failure counts only if it reaches an output, and the import
/// goes on past it, so that one error can list all unsupported ops.
class Failures {
 public:
  Outcome refuse(Error reason);
  /// The failure of a node that has no importer, along with those of its inputs.
  Outcome lack(const ModelNode& node, const Outcomes& inputs);
  /// One failure for all those among `outcomes`, if there are any.
  std::optional<Outcome> among(const Outcomes& outcomes);

  /// Throws what explains a failure best.
  [[noreturn]] void raise(Outcome failed) const;

 private:
  struct Failure {
    std::optional<Error> reason;
    const ModelNode* unsupported = nullptr;
    std::vector<int> causes;
  };

  Outcome add(Failure failure);

  std::vector<Failure> failures_;
};

}  // namespace tenon
