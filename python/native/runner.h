#pragma once

#include <list>
#include <optional>
#include <vector>

#include "arrays.h"
#include "tenon/engine.h"
#include "tenon/gpu.h"

namespace tenon::python {

/// Runs an engine on Python's arrays, from any number of threads. The interpreter's lock guards it.
class Runner {
 public:
  explicit Runner(Engine engine);
  Runner(Runner&&) = default;

  const Engine& engine() const { return engine_; }

  /// See `tenon.Engine.run`.
  nb::dict run(nb::handle inputs, nb::handle out, std::optional<std::uintptr_t> stream);

 private:
  struct Call;
  /// A stream, or nothing for work that is finished when its call returns.
  using Lane = std::optional<void*>;
  /// A context may still be at work in its lane, so it serves no other.
  struct Idle {
    Lane lane;
    Context context;
  };

  std::vector<nb::handle> arrange(nb::handle inputs) const;
  Call start(nb::handle inputs, std::optional<std::uintptr_t> stream) const;
  void fit_input(Call& call, std::size_t number) const;
  void run_in(Context& context, Call& call, nb::handle out) const;
  Array make_output(const Call& call, const TensorInfo& output, nb::handle out) const;
  Array allocate_on_gpu(DataType type, const Extents& shape) const;

  Engine engine_;
  std::vector<TensorInfo> inputs_;
  std::vector<nb::str> output_names_;
  std::optional<Gpu> gpu_;
  /// The most recently used first.
  std::list<Idle> idle_;
};

}  // namespace tenon::python
