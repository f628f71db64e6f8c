#include "cli/profile.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "base/files.h"
#include "cli/console.h"

namespace tenon::cli {
namespace {

/// A kernel that hides behind its neighbours adds less than its own least time.
double roofline_share(const KernelTime& time) {
  return time.roofline_us / std::max({time.us, time.roofline_us, 1e-3});
}

}  // namespace

double rounded(double value) { return std::round(value * 1000) / 1000; }

Json Profile::rows() const {
  Json rows = Json::array();
  for (const KernelInfo& kernel : plan.kernels) {
    const KernelTime& time = times[rows.size()];
    rows.push_back({{"stage", kernel.stage},
                    {"us", rounded(time.us)},
                    {"roofline_share", rounded(roofline_share(time))},
                    {"operations", kernel.operations},
                    {"bytes", kernel.bytes},
                    {"kernel", kernel.description},
                    {"tactic", kernel.tactic},
                    {"sources", kernel.sources}});
  }
  return rows;
}

void Profile::print() const {
  fmt::print("\n{:>5} {:>9} {:>8}  kernel [tactic] source nodes\n", "stage", "us", "roofline");
  for (std::size_t number = 0; number < times.size(); ++number) {
    const KernelInfo& kernel = plan.kernels[number];
    fmt::print("{:5} {:9.2f} {:7.0f}%  {} [{}] {}\n", kernel.stage, times[number].us,
               100 * roofline_share(times[number]), kernel.description, kernel.tactic,
               printable(fmt::to_string(fmt::join(kernel.sources, " + "))));
  }
}

void Profile::save_trace(const std::filesystem::path& path) const {
  Json events = Json::array();
  double start = 0;
  for (const Json& row : rows()) {
    const double duration = row["us"].get<double>();
    events.push_back({{"name", row["kernel"]},
                      {"ph", "X"},
                      {"pid", 1},
                      {"tid", 1},
                      {"ts", rounded(start)},
                      {"dur", duration},
                      {"args", row}});
    start += duration;
  }
  save_json(path, {{"displayTimeUnit", "ns"}, {"traceEvents", events}});
}

void save_json(const std::filesystem::path& path, const Json& value) {
  const std::string text = to_text(value) + "\n";
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(text)));
  file.commit();
}

}  // namespace tenon::cli
