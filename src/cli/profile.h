// The forms in which `bench` reports each kernel's time.
#pragma once

#include <filesystem>
#include <vector>

#include "base/json.h"
#include "tenon/engine.h"

namespace tenon::cli {

struct Profile {
  const PlanInfo& plan;
  std::vector<KernelTime> times;

  Json rows() const;
  void print() const;
  /// In the Trace Event Format, which Perfetto opens.
  void save_trace(const std::filesystem::path& path) const;
};

/// To three decimals.
double rounded(double value);
void save_json(const std::filesystem::path& path, const Json& value);

}  // namespace tenon::cli
