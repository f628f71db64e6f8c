#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "backends/backend.h"
#include "tenon/options.h"

namespace tenon {

/// What an engine computes, on any device and in any later release.
struct Portable {
  Graph graph;
  std::vector<InputShape> ranges;
  /// What the check has allowed. INT8 is in the graph itself.
  Narrowing narrowing;
};

/// The slow parts of making a plan. Lowering is quick and repeats exactly, so it is not stored.
struct PlanRecord {
  std::vector<Extents> input_shapes;
  /// By each Choice's key.
  std::map<std::string, std::string> tactics;
  Binaries binaries;
  /// The room for each size that has no upper bound, where it is not the first guess.
  std::map<std::string, int64_t> capacities;
  /// Whether the shapes are upper bounds, within the ranges.
  bool is_rung = false;
};

struct SavedPlans {
  std::string target;
  std::vector<PlanRecord> plans;
};

struct EngineFile {
  Portable portable;
  PrecisionReport report;
  SavedPlans saved;
};

bool starts_as_engine(std::string_view bytes);
void write_engine_file(const std::filesystem::path& path, const Portable& portable,
                       const PrecisionReport& report, const SavedPlans& saved);
/// The weights stay in the mapped file.
EngineFile read_engine_file(const std::filesystem::path& path);

}  // namespace tenon
