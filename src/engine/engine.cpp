#include "tenon/engine.h"

#include "base/files.h"
#include "base/log.h"
#include "engine/core.h"
#include "engine/inputs.h"

namespace tenon {

Engine Engine::load(const std::filesystem::path& path, const RuntimeOptions& options) {
  return located(path.string(), [&] {
    EngineFile file = read_engine_file(path);
    auto core = std::make_shared<EngineCore>(
        std::move(file.portable), open_backend(options, file.saved.target), options, path.string());
    core->set_report(std::move(file.report));
    const bool same_target = core->backend().target() == file.saved.target;
    if (!same_target && !file.saved.plans.empty()) {
      log(options.logger, Severity::warning,
          "{}: it was built for '{}', so it is planned again for '{}'; build it here to tune it",
          path.string(), file.saved.target, core->backend().target());
    }
    for (const PlanRecord& record : file.saved.plans) {
      core->plan({.input_shapes = record.input_shapes,
                  .saved = same_target ? &record : nullptr,
                  .capacities = record.capacities,
                  .is_rung = record.is_rung});
    }
    return Engine(std::move(core));
  });
}

bool Engine::is_engine_file(const std::filesystem::path& path) {
  return located(path.string(), [&] { return starts_as_engine(MappedFile(path).text()); });
}

void Engine::save(const std::filesystem::path& path) const {
  SavedPlans saved{core_->backend().target()};
  for (const auto& plan : core_->plans()) {
    saved.plans.push_back(plan->record);
  }
  write_engine_file(path, core_->portable(), core_->report(), saved);
}

std::vector<TensorInfo> Engine::inputs() const { return core_->inputs(); }

std::vector<TensorInfo> Engine::outputs() const { return output_infos(core_->portable().graph); }

int Engine::find_input(const std::string& name) const {
  return tenon::find_input(core_->inputs(), name);
}

Tensor Engine::convert_input(int number, const Tensor& given) const {
  return converted(core_->inputs().at(number), given);
}

std::vector<InputShape> Engine::ranges() const { return core_->portable().ranges; }

std::vector<PlanInfo> Engine::plans() const {
  std::vector<PlanInfo> infos;
  for (const auto& plan : core_->plans()) {
    infos.push_back(plan->info);
  }
  return infos;
}

Precision Engine::precision() const { return core_->report().precision; }

const PrecisionReport& Engine::precision_report() const { return core_->report(); }

Device Engine::device() const { return core_->device(); }

std::string Engine::device_name() const {
  const std::string hardware = core_->backend().hardware();
  return hardware.empty() ? core_->backend().target() : hardware;
}

Context Engine::make_context() const { return Context(core_); }

std::string_view version() { return TENON_VERSION; }

}  // namespace tenon
