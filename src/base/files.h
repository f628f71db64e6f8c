#pragma once

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string_view>

namespace tenon {

/// A whole file, mapped copy-on-write. Errors leave the path for the caller to add.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);

  std::string_view text() const { return {static_cast<const char*>(mapping_.get()), size_}; }
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(text())); }
  /// Whether it is the user's, and nobody else may write to it.
  bool is_private() const { return is_private_; }
  /// Keeps the mapping alive, for tensors that point into it.
  const std::shared_ptr<const void>& owner() const { return mapping_; }

 private:
  std::shared_ptr<const void> mapping_;
  std::size_t size_ = 0;
  bool is_private_ = false;
};

/// If `bytes` lie in a MappedFile, their pages leave the process's memory. Reading them takes them
/// from the file again.
void release_mapped(std::span<const std::byte> bytes);

/// Writes beside the target and renames on commit, so that the target is never half-written.
class AtomicFile {
 public:
  /// A private file is for its owner alone, and replaces whatever has its name, a link too.
  explicit AtomicFile(std::filesystem::path target, bool is_private = false);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::span<const std::byte> bytes);
  /// Waits until the data is on the disk. A cache entry, which can be made again, need not.
  void flush();
  void commit();

 private:
  [[noreturn]] void fail() const;

  std::filesystem::path target_;
  /// Empty once committed, and for a device or a pipe, which is written in place.
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

}  // namespace tenon
