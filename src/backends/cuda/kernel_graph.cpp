#include "backends/cuda/kernel_graph.h"

#include <algorithm>
#include <bit>

#include "backends/cuda/library.h"

namespace tenon::cuda {
namespace {

/// The next kernel fetches its own weights while this one runs, so this one looks beyond it.
constexpr std::size_t prefetch_distance = 2;
/// More than this is a table of which little is read, or would push activations out of the cache.
constexpr std::size_t max_prefetch_bytes = std::size_t{8} << 20;

OpaqueTensorMap encode(const TensorMap& map, void* buffer) {
  // The driver's enumerators.
  const std::map<DataType, int> types{
      {DataType::u8, 0}, {DataType::f16, 6}, {DataType::f32, 7}, {DataType::bf16, 9}};
  const int type = types.at(map.type);
  constexpr int no_interleave = 0;
  constexpr int swizzle_128_bytes = 3;
  constexpr int promote_to_128_bytes = 2;
  constexpr int fill_with_zeros = 0;

  void* const start = static_cast<std::byte*>(buffer) + map.byte_offset;
  OpaqueTensorMap encoded{};
  if (map.window.empty()) {
    constexpr std::array strides{1, 1};
    check(driver().map_matrix(&encoded, type, 2, start, map.extents.data(), map.byte_strides.data(),
                              map.box.data(), strides.data(), no_interleave, swizzle_128_bytes,
                              promote_to_128_bytes, fill_with_zeros),
          "describe a matrix");
    return encoded;
  }
  const std::array first{map.window[0].first, map.window[1].first};
  const std::array last{map.window[0].last, map.window[1].last};
  const std::array strides{1, map.window[0].stride, map.window[1].stride, 1};
  check(driver().map_image(&encoded, type, 4, start, map.extents.data(), map.byte_strides.data(),
                           first.data(), last.data(), map.box[0], map.box[1], strides.data(),
                           no_interleave, swizzle_128_bytes, promote_to_128_bytes, fill_with_zeros),
        "describe an image");
  return encoded;
}

template <typename T>
void append(std::vector<void*>& words, const T& value) {
  const auto copy = std::bit_cast<std::array<void*, sizeof value / sizeof(void*)>>(value);
  words.append_range(copy);
}

}  // namespace

Launch condition_launch() {
  return {.source = "#include \"backends/cuda/kernels/condition.cuh\"\n"};
}

/// The end of a line of nodes.
class KernelGraph::Chain {
 public:
  explicit Chain(Handle graph) : graph_(graph) {}

  Handle graph() const { return graph_; }

  /// Two neighbours overlap if both may. Only the kernels of steps know their roles.
  void append(Handle node, bool may_overlap) {
    const EdgeData edge = last_may_overlap_ && may_overlap ? programmatic_edge : EdgeData{};
    if (last_) {
      check(driver().add_edges(graph_, &*last_, &node, &edge, 1), "order two kernels");
    }
    last_ = node;
    last_may_overlap_ = may_overlap;
  }

 private:
  Handle graph_;
  std::optional<Handle> last_;
  bool last_may_overlap_ = false;
};

KernelGraph::KernelGraph(const Device& device, bool overlaps, std::vector<Step> steps,
                         std::vector<void*> addresses, Loops loops)
    : device_(device),
      overlaps_(overlaps),
      steps_(std::move(steps)),
      addresses_(std::move(addresses)),
      loops_(loops) {
  std::size_t scratch_bytes = 0;
  for (const Step& step : steps_) {
    if (step.resident->library != nullptr) {
      scratch_bytes = std::max(scratch_bytes, step.resident->library->scratch_bytes());
    }
  }
  scratch_ = scratch_bytes > 0 ? device.allocate(scratch_bytes) : nullptr;
  try {
    instantiate();
  } catch (const Error&) {
    // No driver promises that kernels may overlap in a graph with loops.
    if (loops_.repeats.empty() || !std::exchange(overlaps_, false)) {
      throw;
    }
    instantiate();
  }
}

void KernelGraph::instantiate() {
  Handle graph = nullptr;
  check(driver().create_graph(&graph, 0), "make a graph");
  instance_.reset();
  graph_ = device_.own(graph, driver().destroy_graph);
  nodes_.assign(steps_.size(), {});
  Chain chain(graph);
  add_steps(chain, 0, count_of(steps_), loops_.repeats);
  Handle instance = nullptr;
  check(driver().instantiate_graph(&instance, graph, 0), "prepare a graph");
  instance_ = device_.own(instance, driver().destroy_instance);
}

void KernelGraph::add_steps(Chain& chain, int first, int end, std::span<const Repeat> repeats) {
  walk_kernels(
      first, end, repeats, [&](int step) { add_step(chain, step); },
      [&](std::span<const Repeat> nest) { add_loop(chain, nest); });
}

void KernelGraph::add_step(Chain& chain, int step) {
  Nodes& nodes = nodes_[step];
  if (steps_[step].resident->library != nullptr) {
    check(driver().add_child_node(&nodes.library, chain.graph(), nullptr, 0,
                                  record_library(step).get()),
          "add a library's call");
    chain.append(nodes.library, false);
  }
  if (steps_[step].resident->function != nullptr) {
    const KernelNodeParameters parameters = parameters_of(step);
    check(driver().add_kernel_node(&nodes.kernel, chain.graph(), nullptr, 0, &parameters),
          "add a kernel");
    chain.append(nodes.kernel, overlaps_);
  }
}

void KernelGraph::add_loop(Chain& chain, std::span<const Repeat> repeats) {
  const Repeat& repeat = repeats.front();
  LoopNodeParameters parameters{.context = device_.context()};
  check(driver().create_condition(&parameters.condition, chain.graph(), device_.context(), 0, 0),
        "make a loop's condition");
  add_test(chain, parameters.condition, repeat.flag);
  Handle node = nullptr;
  check(driver().add_loop_node(&node, chain.graph(), nullptr, nullptr, 0, &parameters),
        "add a loop");
  chain.append(node, false);
  Chain body(*parameters.bodies);
  add_steps(body, repeat.first, repeat.end, repeats.subspan(1));
  add_test(body, parameters.condition, repeat.flag);
}

void KernelGraph::add_test(Chain& chain, Condition condition, int flag) const {
  struct {
    Condition condition;
    const void* flag;
  } parameter{condition, addresses_[flag]};
  void* address = &parameter;
  const KernelNodeParameters parameters{
      .function = loops_.set_condition, .grid{1, 1, 1}, .block{1, 1, 1}, .arguments = &address};
  Handle node = nullptr;
  check(driver().add_kernel_node(&node, chain.graph(), nullptr, 0, &parameters),
        "add a loop's test");
  chain.append(node, false);
}

std::vector<void*> KernelGraph::pointers_of(std::size_t step) const {
  std::vector<void*> pointers;
  steps_[step].resident->find_pointers(addresses_, pointers);
  return pointers;
}

Resource KernelGraph::record_library(std::size_t step) const {
  const ResidentLaunch& resident = *steps_[step].resident;
  const std::vector<void*> pointers = pointers_of(step);
  const auto own = std::span(pointers).subspan(resident.launch->library.value().first_argument);
  return capture(device_, *resident.library, {own[0], own[1], own[2], own[3], own[4]},
                 scratch_.get());
}

LaunchHeader KernelGraph::header_of(std::size_t step) const {
  const Share share = steps_[step].follows_batch ? share_ : Share{};
  const int64_t bands = share.of(steps_[step].resident->launch->bands.count);
  LaunchHeader header{.bands = static_cast<std::uint64_t>(bands)};
  const int stage = steps_[step].stage;
  const bool has_followers = step + 1 < steps_.size() && steps_[step + 1].stage == stage;
  if (overlaps_ && step > 0 && steps_[step - 1].stage == stage) {
    header.role = LaunchRole::follower;
  } else if (has_followers) {
    header.role = LaunchRole::late_leader;
  }
  if (step + prefetch_distance < steps_.size()) {
    const std::span<const std::byte> weights = steps_[step + prefetch_distance].resident->weights;
    header.upcoming = weights.data();
    header.upcoming_bytes = weights.size() <= max_prefetch_bytes ? weights.size() : 0;
  }
  return header;
}

KernelNodeParameters KernelGraph::parameters_of(std::size_t step) {
  const ResidentLaunch& resident = *steps_[step].resident;
  const Launch& launch = *resident.launch;
  parameter_.clear();
  if (launch.tensor_map) {
    append(parameter_, encode(*launch.tensor_map, addresses_[launch.tensor_map->buffer]));
  }
  const LaunchHeader header = header_of(step);
  const int64_t blocks =
      std::min(launch.blocks, static_cast<int64_t>(header.bands) * launch.bands.blocks);
  append(parameter_, header);
  std::ranges::copy(pointers_of(step), std::back_inserter(parameter_));
  // The driver copies the struct's padding too.
  parameter_.resize(round_up(count_of(parameter_), alignof(OpaqueTensorMap) / sizeof(void*)));
  parameter_address_ = static_cast<void*>(parameter_.data());
  return {.function = resident.function,
          .grid{static_cast<unsigned>(blocks), 1, 1},
          .block{static_cast<unsigned>(launch.threads), 1, 1},
          .shared_bytes = static_cast<unsigned>(launch.shared_bytes),
          .arguments = &parameter_address_};
}

void KernelGraph::move_buffers(std::span<void* const> addresses) {
  if (std::equal(addresses.begin(), addresses.end(), addresses_.begin())) {
    return;
  }
  std::ranges::copy(addresses, addresses_.begin());
  try {
    patch_steps(count_of(addresses));
  } catch (const Error&) {
    // No driver promises that the kernels within a loop can be patched.
    if (loops_.repeats.empty()) {
      throw;
    }
    instantiate();
  }
}

void KernelGraph::patch_steps(int moved_buffers) {
  const auto has_moved = [&](const Argument& argument) { return argument.buffer < moved_buffers; };
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    const ResidentLaunch& resident = *steps_[step].resident;
    const Launch& launch = *resident.launch;
    if (std::ranges::none_of(launch.arguments, has_moved) &&
        !(launch.tensor_map && has_moved({launch.tensor_map->buffer}))) {
      continue;
    }
    if (resident.library != nullptr) {
      check(driver().update_child_node(instance_.get(), nodes_[step].library,
                                       record_library(step).get()),
            "take new addresses");
    }
    if (resident.function != nullptr) {
      update_kernel(step);
    }
  }
}

void KernelGraph::set_share(Share share) {
  if (std::exchange(share_, share) == share) {
    return;
  }
  for (std::size_t step = 0; step < steps_.size(); ++step) {
    if (steps_[step].follows_batch) {
      update_kernel(step);
    }
  }
}

void KernelGraph::update_kernel(std::size_t step) {
  const KernelNodeParameters parameters = parameters_of(step);
  check(driver().update_kernel_node(instance_.get(), nodes_[step].kernel, &parameters),
        "change a kernel's parameters");
}

void KernelGraph::launch(Handle stream) const {
  check(driver().launch_graph(instance_.get(), stream), "start a run");
}

}  // namespace tenon::cuda
