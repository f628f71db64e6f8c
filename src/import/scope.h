#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "compose/control.h"
#include "import/failures.h"
#include "import/import.h"
#include "import/node_reader.h"
#include "import/regions.h"
#include "tenon/logger.h"

namespace tenon {

/// What all scopes of one import share.
struct ImportJob {
  const ModelGraph& model;
  const Regions& regions;
  const ImporterTable& importers;
  const Logger& logger;
  const ImportObserver& observe;
  /// Adds a given tensor to the outermost graph.
  std::function<Value(TensorReference)> import_input;
  Failures failures;
  /// For each of the model's nodes, whether some scope has imported it.
  std::vector<bool> imported = std::vector(model.nodes.size(), false);
};

/// Imports tensors on demand into one graph: the model's, a branch, or the body of a loop.
class Scope {
 public:
  Scope(ImportJob& job, Builder& builder) : job_(job), builder_(builder) {}

  Outcome import(TensorReference wanted);
  /// How many results an imported node has given.
  int result_count(int node) const;
  /// Whether some guard's selector is known at import to take another branch.
  bool rules_out(const Guards& guards);

 private:
  /// A branch has a guard, and a loop's body has none. Without a closure, it adds to the outer
  /// graph.
  Scope(Scope& outer, Closure* closure, std::optional<Guard> guard);

  /// Imports a tensor, unless it finds some that must come first.
  void advance(TensorReference tensor);
  /// Whether all of these are imported. Those that are not are noted as missing.
  bool have(const References& tensors);
  Outcomes outcomes_of(const References& tensors);
  std::optional<TensorReference> outer_source(TensorReference tensor) const;
  Outcome capture(Outcome outer);
  References inputs_of(int node) const;
  void import_node(TensorReference tensor);

  // Control flow, in control_flow.cpp.
  std::optional<int> known_branch(const Guard& guard);
  void import_merge(int merge);
  void import_conditional(const Conditional& conditional);
  void import_frame(const Frame& frame);
  Outcomes import_as_loop(const Frame& frame, Outcomes state);
  std::optional<Outcomes> import_unrolled(const Frame& frame, Outcomes state);
  Outcomes import_step(const Frame& frame);

  ImportJob& job_;
  Builder& builder_;
  Scope* outer_ = nullptr;
  Closure* closure_ = nullptr;
  std::optional<Guard> guard_;
  int depth_ = 0;
  std::map<TensorReference, Outcome> outcomes_;
  /// The tensors whose import has begun. An inner scope may ask for more meanwhile.
  std::set<TensorReference> waiting_;
  References missing_;
};

}  // namespace tenon
