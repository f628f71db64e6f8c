#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

namespace tenon {

/// Results that are slow to make, a checksummed file each, shared between a user's processes.
/// An entry that is damaged, that is not the user's alone, or that cannot be written is merely a
/// miss.
class DiskCache {
 public:
  /// An empty path keeps nothing. Beyond about `max_bytes`, the entries unused for longest go.
  explicit DiskCache(std::filesystem::path folder,
                     std::uintmax_t max_bytes = std::uintmax_t{1} << 30)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}

  /// `$XDG_CACHE_HOME/tenon` or `~/.cache/tenon`.
  static std::filesystem::path default_folder();

  std::optional<std::string> find(std::string_view key) const;
  void store(std::string_view key, std::string_view value) const;

 private:
  std::filesystem::path path_of(std::string_view key) const;
  void trim() const;

  std::filesystem::path folder_;
  std::uintmax_t max_bytes_;
};

}  // namespace tenon
