#include "import/scope.h"

#include <algorithm>
#include <ranges>

#include "base/log.h"
#include "import/plugins.h"

namespace tenon {

Scope::Scope(Scope& outer, Closure* closure, std::optional<Guard> guard)
    : job_(outer.job_),
      builder_(closure != nullptr ? closure->builder() : outer.builder_),
      outer_(&outer),
      closure_(closure),
      guard_(guard),
      depth_(outer.depth_ + 1) {
  builder_.number_symbols_with(outer.builder_);
  // Every later stage recurses over nested graphs.
  constexpr int max_depth = 128;
  if (depth_ > max_depth) {
    throw error("conditionals and loops are nested more than {} deep", max_depth);
  }
}

// Graphs are too deep to recurse over, so only nesting does.
Outcome Scope::import(TensorReference wanted) {
  const auto refuse = [&](TensorReference tensor, Error reason) {
    outcomes_[tensor] = job_.failures.refuse(reason.in(location_of(job_.model.nodes[tensor.node])));
  };
  References pending;
  const auto want = [&](TensorReference tensor) {
    if (waiting_.contains(tensor) && !outcomes_.contains(tensor)) {
      refuse(tensor, error("it is part of a cycle"));
    } else {
      pending.push_back(tensor);
    }
  };
  want(wanted);
  while (!pending.empty()) {
    const TensorReference tensor = pending.back();
    if (outcomes_.contains(tensor)) {
      waiting_.erase(tensor);
      pending.pop_back();
      continue;
    }
    waiting_.insert(tensor);
    try {
      advance(tensor);
    } catch (Error& failure) {
      missing_.clear();
      refuse(tensor, failure);
    }
    std::ranges::for_each(std::exchange(missing_, {}) | std::views::reverse, want);
  }
  return outcomes_.at(wanted);
}

int Scope::result_count(int node) const {
  int count = 0;
  while (outcomes_.contains({node, count}) && !outcomes_.at({node, count}).failed()) {
    ++count;
  }
  return count;
}

void Scope::advance(TensorReference tensor) {
  const std::string_view op = flow_op(job_.model.nodes[tensor.node]);
  if (const std::optional<TensorReference> source = outer_source(tensor)) {
    outcomes_[tensor] = capture(outer_->import(*source));
  } else if (job_.regions.is_given(tensor)) {
    outcomes_[tensor] = {job_.import_input(tensor)};
  } else if (const std::optional<TensorReference> copied = job_.regions.steered(tensor)) {
    if (op == "Switch" && job_.model.nodes[tensor.node].attributes.contains(lost_ports)) {
      throw lost_port_error(job_.model.nodes[tensor.node]);
    }
    if (have({*copied})) {
      outcomes_[tensor] = outcomes_.at(*copied);
    }
  } else if (op == "Merge") {
    import_merge(tensor.node);
  } else if (op == "Exit") {
    const Frame* const frame = job_.regions.frame_of(tensor.node);
    if (frame == nullptr) {
      throw error("it does not leave a well-formed loop");
    }
    import_frame(*frame);
  } else {
    import_node(tensor);
  }
  if (missing_.empty() && !outcomes_.contains(tensor)) {
    throw error("it has no result {}, or Tenon does not support that one", tensor.port);
  }
}

bool Scope::have(const References& tensors) {
  for (const TensorReference tensor : tensors) {
    if (!outcomes_.contains(tensor)) {
      missing_.push_back(tensor);
    }
  }
  return missing_.empty();
}

Outcomes Scope::outcomes_of(const References& tensors) {
  Outcomes outcomes;
  for (const TensorReference tensor : tensors) {
    outcomes.push_back(outcomes_.at(tensor));
  }
  return outcomes;
}

/// What a tensor is in the scope around this one, if it comes from there.
std::optional<TensorReference> Scope::outer_source(TensorReference tensor) const {
  if (outer_ == nullptr) {
    return std::nullopt;
  }
  if (job_.regions.is_given(tensor)) {
    return tensor;
  }
  if (guard_) {
    const bool lies_within = job_.regions.guards_of(tensor.node).contains(*guard_);
    return lies_within ? std::nullopt : std::optional(tensor);
  }
  const bool enters = flow_op(job_.model.nodes[tensor.node]) == "Enter";
  return enters ? job_.regions.steered(tensor) : std::nullopt;
}

Outcome Scope::capture(Outcome outer) {
  return outer.failed() || closure_ == nullptr ? outer : Outcome{closure_->capture(outer.value)};
}

/// The inputs that are not left out.
References Scope::inputs_of(int node) const {
  const std::vector<std::string>& names = job_.model.nodes[node].inputs;
  References inputs;
  for (int number = 0; number < count_of(names); ++number) {
    if (const std::optional<TensorReference> tensor = job_.regions.input(node, number)) {
      inputs.push_back(*tensor);
    } else if (!names[number].empty()) {
      throw error("the input '{}' is not in the model", names[number]);
    }
  }
  return inputs;
}

void Scope::import_node(TensorReference tensor) {
  const ModelNode& node = job_.model.nodes[tensor.node];
  const References sources = inputs_of(tensor.node);
  if (!have(sources)) {
    return;
  }
  const Outcomes operands = outcomes_of(sources);
  const auto importer = job_.importers.find(node.op);
  if (importer == job_.importers.end()) {
    outcomes_[tensor] = job_.failures.lack(node, operands);
    return;
  }
  if (const std::optional<Outcome> failed = job_.failures.among(operands)) {
    outcomes_[tensor] = *failed;
    return;
  }
  std::vector<std::optional<Value>> inputs;
  inputs.reserve(node.inputs.size());
  auto next = sources.begin();
  for (const std::string& name : node.inputs) {
    if (name.empty()) {
      inputs.emplace_back();
      continue;
    }
    const TensorReference source = *next++;
    inputs.emplace_back(outcomes_.at(source).value);
    const ModelNode& producer = job_.model.nodes[source.node];
    if (name == producer.name && outcomes_.contains({source.node, 1}) &&
        takes_all_results(node, producer)) {
      const int count = result_count(source.node);
      for (int port = 1; port < count; ++port) {
        inputs.emplace_back(outcomes_.at({source.node, port}).value);
      }
    }
  }
  job_.imported[tensor.node] = true;
  builder_.set_sources({node.name});
  const NodeReader reader(builder_, node, std::move(inputs), job_.model.opset);
  const Imported results = importer->second(builder_, reader);
  for (int port = 0; port < count_of(results.values); ++port) {
    if (const TensorReference result{tensor.node, port}; !job_.regions.is_given(result)) {
      outcomes_.try_emplace(result, Outcome{results.values[port]});
    }
  }
  job_.observe(node, results.values);
  log(job_.logger, Severity::debug, "{}: {}", location_of(node), fmt::join(results.values, ", "));
}

}  // namespace tenon
