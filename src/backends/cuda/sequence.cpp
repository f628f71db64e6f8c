#include "backends/cuda/sequence.h"

#include <algorithm>

#include "ir/plugin.h"

namespace tenon::cuda {
namespace {

void fetch(void* host, const void* device, std::size_t bytes, Handle stream) {
  if (bytes > 0) {
    check(driver().download(host, device, bytes, stream), "hand a tensor to the host");
  }
}

void wait_for(Handle stream) { check(driver().synchronize_stream(stream), "finish a run"); }

bool is_plugin(const Step& step) { return step.resident->launch->plugin.has_value(); }

}  // namespace

/// A plugin's step. One with no CUDA function runs on the host, on copies of its tensors.
class PluginStep {
 public:
  PluginStep(const Device& device, const ResidentLaunch& resident)
      : resident_(resident), part_(resident.launch->plugin.value()) {
    for (int number = 0; number < count_of(part_.bytes); ++number) {
      const bool is_extents = part_.plugin->is_padded() && number == part_.operand_count - 1;
      const bool is_copied = is_extents || !part_.plugin->instance().has_cuda();
      memory_.push_back(is_copied ? device.allocate_pinned(part_.bytes[number]) : nullptr);
      on_host_.push_back(memory_.back().get());
    }
  }

  void run(std::span<void* const> addresses, Handle stream) {
    resident_.find_pointers(addresses, on_device_);
    const BoundPlugin& plugin = *part_.plugin;
    const int operands = part_.operand_count;
    if (plugin.is_padded() || !plugin.instance().has_cuda()) {
      for (int number = 0; number < operands; ++number) {
        if (on_host_[number] != nullptr) {
          fetch(on_host_[number], on_device_[number], part_.bytes[number], stream);
        }
      }
      wait_for(stream);
    }
    if (plugin.instance().has_cuda()) {
      plugin.run_cuda(on_device_, plugin.is_padded() ? on_host_[operands - 1] : nullptr, stream);
      return;
    }
    plugin.run_cpu(on_host_);
    // The workspace comes last.
    for (int number = operands; number + 1 < count_of(on_host_); ++number) {
      if (part_.bytes[number] > 0) {
        check(driver().upload(on_device_[number], on_host_[number], part_.bytes[number], stream),
              "take a plugin's result");
      }
    }
  }

 private:
  const ResidentLaunch& resident_;
  const PluginPart& part_;
  std::vector<Resource> memory_;
  std::vector<void*> on_host_;
  std::vector<void*> on_device_;
};

/// A graph, a plugin, or a loop of the host's.
struct Sequence::Part {
  /// The graph's loops, by its own steps.
  std::vector<Repeat> repeats;
  std::unique_ptr<KernelGraph> graph;
  std::unique_ptr<PluginStep> plugin;
  int flag = -1;
  Parts body;
};

Sequence::Sequence(const Device& device, bool overlaps, std::vector<Step> steps,
                   std::vector<void*> addresses, Loops loops)
    : device_(device),
      overlaps_(overlaps),
      steps_(std::move(steps)),
      addresses_(std::move(addresses)),
      loops_(loops),
      parts_(divide(0, count_of(steps_), loops.repeats)) {}

Sequence::~Sequence() = default;

Sequence::Parts Sequence::divide(int first, int end, std::span<const Repeat> repeats) {
  Parts parts;
  int undivided = first;
  const auto end_graph = [&](int before, int next) {
    if (undivided < before) {
      parts.push_back(make_graph(undivided, before, repeats));
    }
    undivided = next;
  };
  const auto on_step = [&](int step) {
    if (is_plugin(steps_[step])) {
      end_graph(step, step + 1);
      parts.push_back({.plugin = std::make_unique<PluginStep>(device_, *steps_[step].resident)});
    }
  };
  const auto on_loop = [&](std::span<const Repeat> nest) {
    const Repeat& loop = nest.front();
    if (std::any_of(steps_.begin() + loop.first, steps_.begin() + loop.end, is_plugin)) {
      end_graph(loop.first, loop.end);
      parts.push_back({.flag = loop.flag, .body = divide(loop.first, loop.end, nest.subspan(1))});
    }
  };
  walk_kernels(first, end, repeats, on_step, on_loop);
  end_graph(end, end);
  return parts;
}

Sequence::Part Sequence::make_graph(int first, int end, std::span<const Repeat> repeats) {
  Part part;
  for (const Repeat& repeat : repeats) {
    if (repeat.first >= first && repeat.end <= end) {
      part.repeats.push_back({repeat.first - first, repeat.end - first, repeat.flag});
    }
  }
  part.graph = std::make_unique<KernelGraph>(
      device_, overlaps_, std::vector(steps_.begin() + first, steps_.begin() + end), addresses_,
      Loops{part.repeats, loops_.set_condition});
  graphs_.push_back(part.graph.get());
  return part;
}

void Sequence::move_buffers(std::span<void* const> addresses) {
  std::ranges::copy(addresses, addresses_.begin());
  for (KernelGraph* const graph : graphs_) {
    graph->move_buffers(addresses);
  }
}

void Sequence::set_share(Share share) {
  for (KernelGraph* const graph : graphs_) {
    graph->set_share(share);
  }
}

void Sequence::launch(Handle stream) const { launch(parts_, stream); }

void Sequence::launch(const Parts& parts, Handle stream) const {
  const auto holds = [&](int flag) {
    std::byte value{};
    fetch(&value, addresses_[flag], 1, stream);
    wait_for(stream);
    return value != std::byte{0};
  };
  for (const Part& part : parts) {
    if (part.graph != nullptr) {
      part.graph->launch(stream);
    } else if (part.plugin != nullptr) {
      part.plugin->run(addresses_, stream);
    } else {
      while (holds(part.flag)) {
        launch(part.body, stream);
      }
    }
  }
}

std::vector<double> Sequence::time(Handle stream, int count) const {
  std::vector<std::pair<Resource, Resource>> events(count);
  for (auto& [start, stop] : events) {
    start = device_.make_event();
    stop = device_.make_event();
  }
  // The first launch uploads the graph, and keeps the GPU busy while the others are queued.
  launch(stream);
  for (const auto& [start, stop] : events) {
    check(driver().record_event(start.get(), stream), "record an event");
    launch(stream);
    check(driver().record_event(stop.get(), stream), "record an event");
  }
  wait_for(stream);
  std::vector<double> times;
  for (const auto& [start, stop] : events) {
    float milliseconds = 0;
    check(driver().elapsed_milliseconds(&milliseconds, start.get(), stop.get()), "tell the time");
    times.push_back(1000.0 * milliseconds);
  }
  return times;
}

}  // namespace tenon::cuda
