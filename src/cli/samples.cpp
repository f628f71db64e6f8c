#include "cli/samples.h"

#include <fmt/format.h>

#include <set>

#include "base/files.h"

namespace tenon::cli {
namespace {

namespace fs = std::filesystem;

/// Archives from macOS bring a hidden twin of each file, and notebooks a hidden folder.
bool is_hidden(const fs::path& path) { return path.filename().native().starts_with('.'); }

bool is_array(const fs::path& path) {
  return path.extension() == ".npy" && !is_hidden(path) && !fs::is_directory(path);
}

/// A name's slashes are folders.
NamedTensors load_set(const fs::path& folder) {
  NamedTensors set;
  const fs::recursive_directory_iterator end;
  for (fs::recursive_directory_iterator entry(folder); entry != end; ++entry) {
    const fs::path& path = entry->path();
    if (is_hidden(path)) {
      entry.disable_recursion_pending();
    } else if (is_array(path)) {
      set[path.lexically_relative(folder).replace_extension().string()] = load_npy(path);
    }
  }
  return set;
}

}  // namespace

std::vector<NamedTensors> load_samples(const fs::path& folder,
                                       const std::function<std::vector<TensorInfo>()>& inputs) {
  std::vector<NamedTensors> samples;
  std::vector<TensorInfo> known;
  try {
    for (const fs::path& path : std::set<fs::path>(fs::directory_iterator(folder), {})) {
      if (is_array(path)) {
        known = known.empty() ? inputs() : known;
        if (known.size() != 1) {
          throw Error(
              fmt::format("it is a single array, but the model has {} inputs", known.size()))
              .hint("make each sample a folder, with a NAME.npy for each input")
              .in(path.string());
        }
        samples.push_back({{known.front().name, load_npy(path)}});
      } else if (fs::is_directory(path) && !is_hidden(path)) {
        samples.push_back(load_set(path));
      }
    }
  } catch (const fs::filesystem_error& failure) {
    throw Error("cannot read the samples: " + failure.code().message()).in(folder.string());
  }
  std::erase_if(samples, std::ranges::empty);
  if (samples.empty()) {
    throw Error("it holds no .npy file").in(folder.string());
  }
  return samples;
}

Calibration load_calibration(const fs::path& path) {
  try {
    return parse_calibration_cache(MappedFile(path).text());
  } catch (Error& failure) {
    failure.in(path.string());
    throw;
  }
}

}  // namespace tenon::cli
