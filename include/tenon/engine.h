#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tenon/model.h"
#include "tenon/network.h"
#include "tenon/options.h"
#include "tenon/tensor.h"

namespace tenon {

class EngineCore;

struct KernelInfo {
  /// The kind of kernel and its sizes.
  std::string description;
  std::string tactic;
  /// The model's nodes that were fused into it.
  std::vector<std::string> sources;
  /// Kernels of one stage run side by side.
  int stage;
  /// Twice the multiply-adds, and the bytes of the buffers that it reads and writes.
  double operations;
  double bytes;
  /// What it multiplies in.
  Precision precision;
};

/// How an engine runs at one set of input shapes.
struct PlanInfo {
  std::vector<TensorInfo> inputs;
  /// An output whose shape depends on data has its largest shape here, and its elements come first
  /// along each axis. One more output, "tenon:sizes", then follows: see `Context::output_shapes`.
  std::vector<TensorInfo> outputs;
  std::vector<KernelInfo> kernels;
  std::int64_t activation_bytes;
  /// Whether it also runs at the smaller shapes of the engine's ranges.
  bool serves_smaller = false;
};

struct Timing {
  /// One run with its inputs already on the device; on a GPU, by CUDA events.
  double median_us;
  double p99_us;
  double min_us;
  /// The median of `Context::run`, by the host's clock.
  double host_to_host_us;
  int runs;
  /// Each of those runs, in order.
  std::vector<double> runs_us;
};

struct KernelTime {
  /// What the kernel adds to a run. On a GPU that may be little, since kernels overlap.
  double us;
  /// The least that its arithmetic, or its traffic to main memory, can take on this device.
  double roofline_us;
};

/// The memory, and on a GPU the stream, for one run at a time. Make one for each thread.
class Context {
 public:
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// Runs on host tensors. An input of another type is converted if that keeps its meaning.
  NamedTensors run(const NamedTensors& inputs);

  /// Picks the plan for these input shapes, given in the order of `Engine::inputs()`.
  /// A new context starts with the engine's first plan, if it has one.
  void set_input_shapes(const std::vector<Extents>& shapes);
  /// Whether `set_input_shapes` would have nothing to do.
  bool is_ready_for(const std::vector<Extents>& shapes) const;
  const PlanInfo& plan() const;

  /// Runs on host memory, in the order, types and shapes of `plan()`. Outputs must not overlap
  /// inputs. Nothing is allocated.
  void run(std::span<const void* const> inputs, std::span<void* const> outputs);

  /// The same on the device's memory, aligned to 16 bytes. On a GPU it queues the run on `stream`,
  /// a `cudaStream_t`, and returns at once; runs of one context must not overlap. On the CPU it is
  /// `run`.
  void enqueue(std::span<const void* const> inputs, std::span<void* const> outputs, void* stream);

  /// After a run on raw memory, gives the real shapes of `Engine::outputs()` from the elements of
  /// the output "tenon:sizes", or throws if the data broke a rule of the model. Gives nothing if a
  /// size outgrew the plan: `plan()` is then a larger one, and the run must be repeated.
  std::optional<std::vector<Extents>> output_shapes(std::span<const std::int64_t> sizes);

  /// Times runs for about `seconds`. Inputs that are not given are made up.
  Timing benchmark(const NamedTensors& inputs = {}, double seconds = 1);
  /// Times each of `plan().kernels`.
  std::vector<KernelTime> profile(const NamedTensors& inputs = {});

 private:
  friend class Engine;
  struct State;

  explicit Context(std::shared_ptr<const EngineCore> core);

  std::unique_ptr<State> state_;
};

/// An optimised graph, its weights and its plans. Copies share them, and any thread may use it.
class Engine {
 public:
  /// Plans again, and warns, if the file's plans are for another device or release.
  static Engine load(const std::filesystem::path& path, const RuntimeOptions& options = {});
  /// Whether a file starts as an engine does.
  static bool is_engine_file(const std::filesystem::path& path);

  /// Replaces `path` only once the new file is whole.
  void save(const std::filesystem::path& path) const;

  std::vector<TensorInfo> inputs() const;
  std::vector<TensorInfo> outputs() const;
  /// The place in `inputs()` of the one that `name` means, with or without ":0".
  int find_input(const std::string& name) const;
  /// `given` in that input's type. Reals may be rounded; integers must keep their values.
  Tensor convert_input(int number, const Tensor& given) const;
  /// The inputs that were given a range of shapes.
  std::vector<InputShape> ranges() const;
  /// The plans made so far. A run at shapes that none of them serves adds one, from the cost model
  /// and the cache.
  std::vector<PlanInfo> plans() const;
  Precision precision() const;
  const PrecisionReport& precision_report() const;
  /// Never automatic.
  Device device() const;
  /// The hardware that it runs on, for people.
  std::string device_name() const;

  Context make_context() const;
  /// One run in a context of its own. For repeated runs, keep a context.
  NamedTensors run(const NamedTensors& inputs) const { return make_context().run(inputs); }

 private:
  friend Engine build(const Model& model, const BuildOptions& options);
  friend Engine build(const Network& network, const BuildOptions& options);
  friend struct Internals;

  explicit Engine(std::shared_ptr<const EngineCore> core) : core_(std::move(core)) {}

  std::shared_ptr<const EngineCore> core_;
};

Engine build(const Model& model, const BuildOptions& options = {});
Engine build(const Network& network, const BuildOptions& options = {});

/// Such as "0.1.0".
std::string_view version();

}  // namespace tenon
