// Layers start as narrow as was asked for. While the outputs are too far from FP32's, the layers
// whose rounding matters most move to the next wider type, and the real plan is measured again.
#include "engine/precision/check.h"

#include <algorithm>
#include <cfloat>

#include "base/log.h"
#include "base/relative_error.h"
#include "engine/precision/calibrate.h"
#include "engine/precision/int8_regions.h"
#include "engine/precision/trials.h"
#include "passes/passes.h"

namespace tenon {
namespace {

/// Other inputs, and tuned kernels, round a little differently.
constexpr double budget_share = 0.9;
/// Other inputs may well be this much larger than the samples.
constexpr double overflow_margin = 4;
constexpr double largest_half = 65504;
/// INT8 is judged in four steps, each with this share of the tuning time: three plans and a race.
constexpr double step_share = 0.15;
constexpr int judging_steps = 4;

/// What rounding a layer's weights does to them, which is little unless they leave the type's
/// range.
double weight_error(const Node& layer, DataType type) {
  const auto* const weights =
      layer.operands.size() == 2 ? layer.operands[1].produced_by<Constant>() : nullptr;
  return weights != nullptr && weights->value.type() == DataType::f32
             ? relative_error(weights->value.cast(type), weights->value)
             : 0;
}

class Checker {
 public:
  Checker(Graph graph, const std::shared_ptr<const Backend>& backend, const BuildOptions& options,
          const PlannedShapes& planned)
      : graph_(std::move(graph)),
        options_(options),
        planned_(planned.first),
        target_(backend->lowering_target(narrowing_for(options.precision))),
        narrowing_(target_.narrowing),
        trials_(backend, options, gather_samples(graph_, options, planned.last)),
        report_{.precision = options.precision,
                .max_error = options.max_error.value_or(default_max_error(options.precision))},
        tune_seconds_(options.tune_seconds) {
    require_valid_budget(report_.max_error);
  }

  std::shared_ptr<EngineCore> build(const PlanEngine& plan_engine) {
    const bool wants_bytes = options_.precision == Precision::int8;
    if (wants_bytes ? !target_.multiplies_bytes : !is_narrow()) {
      report_.notes.push_back(
          fmt::format("This device gains nothing from {}, so it computes in {}.",
                      name_of(options_.precision), name_of(precision_of(narrowing_.factors))));
    }
    if (is_narrow() || (wants_bytes && target_.multiplies_bytes)) {
      observe(wants_bytes && target_.multiplies_bytes);
    }
    constexpr int max_attempts = 3;
    double goal = budget_share * report_.max_error;
    for (int attempt = 1;; ++attempt, goal /= 2) {
      if (attempt == max_attempts || !meet(goal)) {
        give_up();
      }
      if (attempt == 1) {
        keep_faster_grids();
      }
      std::shared_ptr<EngineCore> engine =
          plan_engine(with_grids(grids_), narrowing_, tune_seconds_);
      trials_.update(errors_, engine);
      if (errors_.worst() <= report_.max_error || (!is_narrow() && grids_.empty())) {
        engine->set_report(finished_report());
        return engine;
      }
    }
  }

 private:
  bool is_narrow() const { return narrowing_.factors != DataType::f32; }
  bool is_wide(const Node* layer) const {
    return narrowing_.wide_nodes.contains(layer->sources.front());
  }

  Graph with_grids(const LayerGrids& grids) const {
    return grids.empty() ? with_bindings(graph_, {}) : quantized(graph_, grids);
  }

  void observe(bool with_bytes) {
    if (with_bytes && target_.has_tensor_cores) {
      // Now, since each would have scales of its own behind it later.
      merge_projections(graph_);
    }
    layers_ = find_layers(graph_);
    Layers quantizable;
    std::ranges::copy_if(layers_, std::back_inserter(quantizable),
                         [&](const Node* layer) { return with_bytes && can_be_quantized(*layer); });
    const bool may_overflow = narrowing_.factors == DataType::f16;
    RangeProbe probe(graph_, may_overflow ? layers_ : quantizable, with_bytes);
    trials_.observe(probe);
    report_.samples = count_of(trials_.samples().sets);
    report_.made_up_inputs.assign(trials_.samples().made_up.begin(),
                                  trials_.samples().made_up.end());
    for (const Node* const layer : may_overflow ? layers_ : Layers{}) {
      const Span span = probe.span_of(layer);
      if (const double largest = std::max(-span.low, span.high);
          largest > largest_half / overflow_margin) {
        widen(layer,
              fmt::format("its input reaches {:.3g}, and FP16 ends at {}", largest, largest_half));
      }
    }
    std::erase_if(quantizable, std::bind_front(&Checker::is_wide, this));
    grids_ = calibrate(graph_, quantizable, options_.calibration,
                       trials_.samples().has_real_set ? &probe : nullptr, report_);
    for (const Node* const layer : quantizable) {
      if (!grids_.contains(layer)) {
        leave_int8(layer, "its input has no known, finite range");
      }
    }
  }

  void leave_int8(const Node* layer, std::string reason) {
    grids_.erase(layer);
    reasons_[layer] = std::move(reason);
  }

  void widen(const Node* layer, std::string reason) {
    narrowing_.wide_nodes.merge(nodes_behind(*layer));
    leave_int8(layer, std::move(reason));
  }

  void give_up() {
    narrowing_ = {};
    grids_.clear();
    reasons_.clear();
    errors_ = {};
    report_.notes.emplace_back("No choice of layers met the budget, so all is in fp32.");
  }

  /// Returns whether the outputs came within the goal.
  bool meet(double goal) {
    if (is_narrow()) {
      // INT8's errors come on top.
      const double own_goal = grids_.empty() ? goal : goal / 2;
      Layers narrow = layers_;
      std::erase_if(narrow, std::bind_front(&Checker::is_wide, this));
      if (!widen_until(own_goal, narrow, precision_of(narrowing_.factors))) {
        return false;
      }
    }
    Layers quantized;
    std::ranges::copy_if(layers_, std::back_inserter(quantized),
                         [&](const Node* layer) { return grids_.contains(layer); });
    return quantized.empty() || widen_until(goal, quantized, Precision::int8) || grids_.empty();
  }

  bool widen_until(double goal, const Layers& layers, Precision from) {
    const auto is_met = [&] {
      errors_ = trials_.errors_of(with_grids(from == Precision::int8 ? grids_ : LayerGrids{}),
                                  narrowing_);
      return errors_.worst() <= goal;
    };
    if (is_met()) {
      return true;
    }
    const std::vector<double> harms = harms_of(layers, from);
    std::vector<int> order = first_integers(count_of(layers));
    std::ranges::stable_sort(order, {}, [&](int layer) { return harms[layer]; });
    // Errors that are independent add up as squares. These are the totals of the least harmful.
    std::vector<double> totals{0};
    for (const int layer : order) {
      totals.push_back(totals.back() + harms[layer] * harms[layer]);
    }
    // The least step doubles, so that even a wrong ranking takes few rounds.
    for (std::size_t least = 1; !order.empty(); least *= 2) {
      const double worst = errors_.worst();
      const double share = std::isfinite(worst) ? std::pow(goal / worst, 2) : 1;
      const double allowed = std::min(totals[order.size()] * share, DBL_MAX);
      for (std::size_t taken = 0;
           !order.empty() && (taken < least || totals[order.size()] > allowed); ++taken) {
        std::invoke(from == Precision::int8 ? &Checker::leave_int8 : &Checker::widen, this,
                    layers[order.back()],
                    fmt::format("in {} it alone gives an error of about {:.2g}", name_of(from),
                                harms[order.back()]));
        order.pop_back();
      }
      if (is_met()) {
        return true;
      }
    }
    return false;
  }

  std::vector<double> harms_of(const Layers& layers, Precision from) const {
    const RoundingProbe probe(graph_, layers, from == Precision::int8 ? grids_ : LayerGrids{},
                              narrowing_.factors);
    std::vector<double> harms =
        trials_.sensitivities(probe, count_of(layers), errors_.worst_sample());
    for (std::size_t number = 0; from == Precision::fp16 && number < layers.size(); ++number) {
      harms[number] = std::hypot(harms[number], weight_error(*layers[number], DataType::f16));
    }
    return harms;
  }

  void keep_faster_grids() {
    if (grids_.empty() || trials_.are_simulated()) {
      return;
    }
    Layers layers;
    std::vector<Sources> sources;
    for (const Node* const layer : layers_) {
      if (grids_.contains(layer)) {
        layers.push_back(layer);
        sources.push_back(layer->sources);
      }
    }
    const auto make_engine = [&](const std::vector<bool>& chosen) {
      LayerGrids grids;
      for (std::size_t number = 0; number < layers.size(); ++number) {
        if (chosen[number]) {
          grids.emplace(layers[number], grids_.at(layers[number]));
        }
      }
      return trials_.engine_of(with_grids(grids), narrowing_);
    };
    const PlanRequest request{.input_shapes = planned_.empty() ? trials_.shapes_of(0) : planned_,
                              .tune_seconds = step_share * tune_seconds_};
    tune_seconds_ -= judging_steps * request.tune_seconds;
    const std::vector<bool> faster = find_faster_in_int8(
        sources, make_engine, request, sample_of_shapes(request.input_shapes), cache_of(options_));
    for (std::size_t number = 0; number < layers.size(); ++number) {
      if (!faster[number]) {
        leave_int8(layers[number], "int8 measured no faster");
      }
    }
    if (std::ranges::contains(faster, false)) {
      errors_ = trials_.errors_of(with_grids(grids_), narrowing_);
    }
  }

  /// Empty if there is none.
  NamedTensors sample_of_shapes(const std::vector<Extents>& shapes) const {
    const Samples& samples = trials_.samples();
    const auto found = std::ranges::find(samples.shapes, shapes);
    return found != samples.shapes.end() ? samples.sets[found - samples.shapes.begin()]
                                         : NamedTensors{};
  }

  PrecisionReport finished_report() {
    report_.errors = errors_.outputs();
    report_.int8_layers = count_of(grids_);
    for (const Node* const layer : layers_) {
      if (const auto reason = reasons_.find(layer); reason != reasons_.end()) {
        const Precision precision =
            is_wide(layer) ? Precision::fp32 : precision_of(narrowing_.factors);
        report_.widened.push_back({layer->sources.front(), precision, reason->second});
      }
    }
    if (trials_.are_simulated() && report_.samples > 0) {
      report_.notes.emplace_back(
          "The GPU is not here, so the errors are those of a simulation on the CPU.");
    }
    return std::move(report_);
  }

  Graph graph_;
  const BuildOptions& options_;
  std::vector<Extents> planned_;
  LoweringTarget target_;
  Layers layers_;
  /// What the layers are in at present, and why some are wider than was asked for.
  Narrowing narrowing_;
  LayerGrids grids_;
  std::map<const Node*, std::string> reasons_;
  Trials trials_;
  Errors errors_;
  PrecisionReport report_;
  double tune_seconds_;
};

}  // namespace

void require_valid_budget(double max_error) {
  if (!(max_error >= 0)) {
    throw error("the error allowed must not be negative, but it is {}", max_error);
  }
}

std::shared_ptr<EngineCore> build_checked(Graph graph,
                                          const std::shared_ptr<const Backend>& backend,
                                          const BuildOptions& options, const PlannedShapes& planned,
                                          const PlanEngine& plan_engine) {
  return Checker(std::move(graph), backend, options, planned).build(plan_engine);
}

}  // namespace tenon
