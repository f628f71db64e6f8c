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
  nb::dict run(nb::handle inputs, const std::optional<nb::dict>& out,
               std::optional<std::uintptr_t> stream);

 private:
  struct Call;
  /// A stream, or nothing for work that is finished when its call returns.
  using Lane = std::optional<void*>;
  /// A context may still be at work in its lane, so it serves no other.
  struct Idle {
    Lane lane;
    Context context;
  };

  std::vector<nb::object> arrange_inputs(nb::handle inputs) const;
  std::vector<nb::object> arrange_targets(const nb::dict& out) const;
  void borrow_inputs(Call& call) const;
  void fit_input(Call& call, std::size_t number) const;
  Array allocate(const Call& call, DataType type, const Extents& shape) const;
  Array borrow_target(const Call& call, nb::handle target, const TensorInfo& output) const;
  void make_outputs(Call& call, const PlanInfo& plan) const;
  std::vector<std::int64_t> execute(Context& context, const Call& call) const;
  void run_in(Context& context, Call& call) const;
  void run_in_lane(Call& call);

  Engine engine_;
  std::vector<TensorInfo> inputs_;
  std::vector<nb::str> output_names_;
  std::optional<Gpu> gpu_;
  /// The most recently used first.
  std::list<Idle> idle_;
};

}  // namespace tenon::python
