#include "base/disk_cache.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"

namespace tenon {
namespace {

/// The folder may be one that holds other files too.
constexpr std::string_view extension = ".tenon-cache";

/// A file takes whole blocks, however short it is.
std::uintmax_t on_disk(std::uintmax_t bytes) {
  constexpr std::uintmax_t block = 4096;
  return (bytes / block + 1) * block;
}

}  // namespace

std::filesystem::path DiskCache::path_of(std::string_view key) const {
  return folder_ / (digest(key) + std::string(extension));
}

std::filesystem::path DiskCache::default_folder() {
  const char* const cache_home = secure_getenv("XDG_CACHE_HOME");
  if (cache_home != nullptr && *cache_home == '/') {
    return std::filesystem::path(cache_home) / "tenon";
  }
  const char* const home = secure_getenv("HOME");
  return home == nullptr ? std::filesystem::path() : std::filesystem::path(home) / ".cache/tenon";
}

std::optional<std::string> DiskCache::find(std::string_view key) const {
  if (folder_.empty()) {
    return std::nullopt;
  }
  try {
    const std::filesystem::path path = path_of(key);
    const MappedFile file(path);
    const std::string_view value =
        file.text().substr(std::min(path.stem().native().size(), file.text().size()));
    if (!file.is_private() || !file.text().starts_with(digest(value))) {
      return std::nullopt;
    }
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
    return std::string(value);
  } catch (const Error&) {
    return std::nullopt;
  }
}

void DiskCache::store(std::string_view key, std::string_view value) const {
  if (folder_.empty()) {
    return;
  }
  std::error_code ignored;
  std::filesystem::create_directories(folder_.parent_path(), ignored);
  // Entries hold code that will run, so the folder is for its owner alone.
  mkdir(folder_.c_str(), S_IRWXU);
  try {
    AtomicFile file(path_of(key), true);
    file.write(bytes_of(digest(value)));
    file.write(bytes_of(value));
    file.commit();
  } catch (const Error&) {
    return;
  }
  // Listing the folder is slow, so a process does it at its first store, and then after each share.
  static std::atomic<std::uintmax_t> stored = 0;
  const std::uintmax_t share = max_bytes_ / 16;
  const std::uintmax_t before = stored.fetch_add(on_disk(value.size()));
  if (before == 0 || before / share != (before + on_disk(value.size())) / share) {
    trim();
  }
}

void DiskCache::trim() const {
  struct Entry {
    time_t used;
    std::uintmax_t bytes;
    std::filesystem::path path;
  };
  std::vector<Entry> entries;
  std::error_code failure;
  for (std::filesystem::directory_iterator next(folder_, failure), end; next != end;
       next.increment(failure)) {
    if (struct stat status{};
        next->path().extension() == extension && lstat(next->path().c_str(), &status) == 0) {
      entries.push_back({status.st_mtime, on_disk(status.st_size), next->path()});
    }
  }
  std::ranges::sort(entries, std::greater{}, &Entry::used);
  std::uintmax_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > max_bytes_) {
      std::filesystem::remove(entry.path, failure);
    }
  }
}

}  // namespace tenon
