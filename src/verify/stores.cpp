// A schedule does not say which node a store is of, or in which order its axes lie. But that node
// shares a source with the kernel, so a few elements tell which of the candidates it is.
#include "verify/stores.h"

#include <cmath>
#include <ranges>

#include "ir/rearrange.h"
#include "ir/source_index.h"
#include "verify/reference_run.h"

namespace tenon {
namespace {

constexpr int max_probes = 128;
/// All the orders of six axes.
constexpr int max_orders = 720;

/// The elements that a store writes, in the order of their addresses.
Tensor written_by(const Instruction& store, const Extents& shape, const Tensor& buffer) {
  if (product(shape) == buffer.size()) {
    return buffer;
  }
  Extents offsets;
  for_each_position(
      shape, [&](const Extents& position) { offsets.push_back(store.offset.evaluate(position)); });
  std::ranges::sort(offsets);
  Tensor part(buffer.type(), {std::ssize(offsets)});
  const std::size_t size = size_of(buffer.type());
  std::byte* next = part.data();
  for (const int64_t offset : offsets) {
    next = std::copy_n(buffer.data() + offset * size, size, next);
  }
  return part;
}

struct Probe {
  int64_t offset;
  double value;
};

/// Zeros, which fill half of many tensors, would fit any order.
std::vector<Probe> pick_probes(const Tensor& stored) {
  const auto values = stored.to_vector<double>();
  const int64_t step = stored.size() / max_probes + 1;
  std::vector<Probe> probes;
  for (int64_t offset = 0; offset < stored.size();) {
    const bool tells = std::isnormal(values[offset]);
    if (tells) {
      probes.push_back({offset, values[offset]});
    }
    offset += tells ? step : 1;
  }
  return probes;
}

/// How far the probes are from a tensor whose axes lie in `order`.
double distance(const std::vector<Probe>& probes, const std::vector<double>& values,
                const Extents& shape, const AxisOrder& order) {
  double total = 0;
  for (auto [rest, value] : probes) {
    int64_t offset = 0;
    for (const int axis : order | std::views::reverse) {
      offset += rest % shape[axis] * product(std::span(shape).subspan(axis + 1));
      rest /= shape[axis];
    }
    // No one element outweighs the others, be it huge or NaN.
    total += std::fmin(std::abs(values[offset] / value - 1), 1);
  }
  return total;
}

/// A node's value, and an order of its axes.
struct Match {
  const Node* node = nullptr;
  Tensor value;
  AxisOrder order;
};

Match best_match(const Tensor& stored, const std::vector<Node*>& candidates, const Trace& right) {
  const std::vector<Probe> probes = pick_probes(stored);
  Match best;
  double least = HUGE_VAL;
  for (const Node* const node : candidates) {
    const Tensor& value = right.at(node).front();
    if (value.size() != stored.size() || node->results.size() > 1 || least == 0) {
      continue;
    }
    const auto values = value.to_vector<double>();
    Extents shape = value.shape();
    std::erase(shape, 1);
    AxisOrder order = first_integers(count_of(shape));
    for (int tried = 0; tried < max_orders; ++tried) {
      if (const double far = distance(probes, values, shape, order); far < least) {
        least = far;
        best = {node, value.reshaped(shape), order};
      }
      if (!std::ranges::next_permutation(order).found) {
        break;
      }
    }
  }
  return best;
}

double largest_finite(const Tensor& tensor) {
  double largest = 0;
  for (const double value : tensor.to_vector<double>()) {
    largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
  }
  return largest;
}

}  // namespace

void step_through(const PlanRun& run,
                  const std::function<void(Workbench&, const Candidate&)>& run_kernel) {
  const Schedule& schedule = run.plan.schedule;
  const auto workbench = run.backend.make_workbench(std::make_shared<const Schedule>(schedule));
  const std::vector<Candidate> candidates = candidates_of(run.selection);
  workbench->prepare(candidates);
  int buffer = 0;
  for (const Tensor& input : fitted_to(run.plan.graph, run.inputs)) {
    workbench->write(buffer++, input);
  }
  const auto run_one = [&](int kernel) { run_kernel(*workbench, candidates[kernel]); };
  const std::function<void(std::span<const Repeat>)> run_loop = [&](std::span<const Repeat> nest) {
    while (*workbench->read(nest.front().flag).data() != std::byte{0}) {
      walk_kernels(nest.front().first, nest.front().end, nest.subspan(1), run_one, run_loop);
    }
  };
  walk_kernels(0, count_of(candidates), schedule.repeats, run_one, run_loop);
}

std::vector<StoreCheck> check_stores(const PlanRun& run) {
  const Schedule& schedule = run.plan.schedule;
  const Trace right = trace(run.plan.graph, run.inputs);
  const SourceIndex nodes(run.plan.graph);
  std::vector<bool> runs_once(schedule.kernels.size(), false);
  walk_kernels(
      0, count_of(runs_once), schedule.repeats, [&](int kernel) { runs_once[kernel] = true; },
      [](std::span<const Repeat> /*nest*/) {});

  std::vector<StoreCheck> checks;
  step_through(run, [&](Workbench& workbench, const Candidate& candidate) {
    workbench.run(candidate);
    const Kernel& kernel = schedule.kernels[candidate.kernel];
    if (!runs_once[candidate.kernel] || std::holds_alternative<PluginCall>(kernel.problem)) {
      return;
    }
    for (const Instruction& store : kernel.result.instructions) {
      if (store.kind != Instruction::Kind::store || store.operands.size() > 1) {
        continue;
      }
      const Tensor stored = written_by(store, kernel.result.shape, workbench.read(store.buffer));
      const auto [node, value, order] = best_match(stored, nodes.sharing(kernel.sources), right);
      if (node != nullptr) {
        const IndexMap as_stored = IndexMap::transpose(to_shape(value.shape()), order);
        const Tensor wanted = rearrange(value, as_stored, 0, value.type()).reshaped(stored.shape());
        checks.push_back({candidate.kernel, store.buffer, node, relative_error(stored, wanted),
                          largest_finite(value)});
      }
    }
  });
  return checks;
}

}  // namespace tenon
