#include "import/failures.h"

#include <algorithm>
#include <map>
#include <set>

namespace tenon {
namespace {

Error list_unsupported(const std::set<const ModelNode*>& nodes) {
  std::map<std::string, std::vector<std::string>> missing;
  for (const ModelNode* const node : nodes) {
    missing[node->op].push_back(node->name);
  }
  Error failure = error("the outputs need {} that Tenon does not support",
                        missing.size() == 1 ? "an op" : fmt::format("{} ops", missing.size()));
  for (const auto& [op, names] : missing) {
    const std::string others = fmt::format(" and {} more", names.size() - 1);
    failure.note(fmt::format("{}, in node '{}'{}", op, names[0], names.size() > 1 ? others : ""));
  }
  if (missing.contains("VariableV2") || missing.contains("VarHandleOp")) {
    failure.hint(
        "the graph has variables without values: freeze it, or give its SavedModel or .meta file");
  } else {
    failure.hint(
        "supply what is missing as a plugin, or cut it off by naming other inputs or outputs "
        "(command line: --plugin, --input, --output)");
  }
  return failure;
}

}  // namespace

Outcome Failures::refuse(Error reason) { return add({.reason = std::move(reason)}); }

Outcome Failures::lack(const ModelNode& node, const Outcomes& inputs) {
  const std::optional<Outcome> earlier = among(inputs);
  return add({.unsupported = &node,
              .causes = earlier ? std::vector{earlier->failure} : std::vector<int>{}});
}

std::optional<Outcome> Failures::among(const Outcomes& outcomes) {
  std::set<int> causes;
  for (const Outcome& outcome : outcomes) {
    if (outcome.failed()) {
      causes.insert(outcome.failure);
    }
  }
  if (causes.empty()) {
    return std::nullopt;
  }
  return causes.size() == 1 ? Outcome{.failure = *causes.begin()}
                            : add({.causes{causes.begin(), causes.end()}});
}

Outcome Failures::add(Failure failure) {
  failures_.push_back(std::move(failure));
  return {.failure = count_of(failures_) - 1};
}

void Failures::raise(Outcome failed) const {
  std::vector<bool> counts(failures_.size(), false);
  counts[failed.failure] = true;
  std::set<const ModelNode*> unsupported;
  Error first("");
  // Causes have lower numbers than their effects.
  for (int number = failed.failure; number >= 0; --number) {
    const Failure& failure = failures_[number];
    if (!counts[number]) {
      continue;
    }
    for (const int cause : failure.causes) {
      counts[cause] = true;
    }
    if (failure.unsupported != nullptr) {
      unsupported.insert(failure.unsupported);
    }
    first = failure.reason.value_or(first);
  }
  throw unsupported.empty() ? first : list_unsupported(unsupported);
}

}  // namespace tenon
