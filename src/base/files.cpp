#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <map>
#include <mutex>
#include <random>
#include <system_error>

#include "base/error.h"

namespace tenon {
namespace {

std::string last_failure() { return std::generic_category().message(errno); }

/// The length of each mapping by its start, with the highest first.
struct Mappings {
  std::mutex mutex;
  std::map<std::uintptr_t, std::size_t, std::greater<>> sizes;
};

/// Shared with the mappings, which may outlive the program's other statics.
std::shared_ptr<Mappings> live_mappings() {
  static const auto mappings = std::make_shared<Mappings>();
  return mappings;
}

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  // All is asked of the open file, since another process may rename a new one over it meanwhile.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  struct stat status{};
  const std::unique_ptr<const int, void (*)(const int*)> closer(
      &descriptor, [](const int* opened) { close(*opened); });
  if (descriptor < 0 || fstat(descriptor, &status) != 0) {
    throw error("cannot open it: {}", last_failure());
  }
  if (!S_ISREG(status.st_mode)) {
    throw error("it is {}",
                S_ISDIR(status.st_mode) ? "a folder, not a file" : "not a regular file");
  }
  size_ = static_cast<std::size_t>(status.st_size);
  is_private_ = status.st_uid == geteuid() && (status.st_mode & (S_IWGRP | S_IWOTH)) == 0;
  if (size_ == 0) {
    return;
  }
  void* const address = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) {
    throw error("cannot read it: {}", last_failure());
  }
  const std::shared_ptr<Mappings> mappings = live_mappings();
  mapping_ = std::shared_ptr<void>(address, [mappings, size = size_](void* start) {
    const std::scoped_lock lock(mappings->mutex);
    mappings->sizes.erase(std::bit_cast<std::uintptr_t>(start));
    munmap(start, size);
  });
  const std::scoped_lock lock(mappings->mutex);
  mappings->sizes[std::bit_cast<std::uintptr_t>(address)] = size_;
}

void release_mapped(std::span<const std::byte> bytes) {
  const auto start = std::bit_cast<std::uintptr_t>(bytes.data());
  const std::uintptr_t end = start + bytes.size();
  const std::shared_ptr<Mappings> mappings = live_mappings();
  const std::scoped_lock lock(mappings->mutex);
  // Any other memory would come back as zeros.
  const auto mapping = mappings->sizes.lower_bound(start);
  if (mapping != mappings->sizes.end() && end <= mapping->first + mapping->second) {
    const std::uintptr_t page = start - start % getpagesize();
    madvise(std::bit_cast<void*>(page), end - page, MADV_DONTNEED);
  }
}

AtomicFile::AtomicFile(std::filesystem::path target, bool is_private) : target_(std::move(target)) {
  struct stat status{};
  const bool exists = !is_private && stat(target_.c_str(), &status) == 0;
  if (exists && !S_ISREG(status.st_mode)) {
    descriptor_ = open(target_.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    if (exists) {
      // Replace the file that a link names, not the link.
      target_ = std::filesystem::canonical(target_);
    }
    temporary_ = target_.parent_path() / fmt::format(".tenon-{:08x}.part", std::random_device{}());
    const mode_t fresh = is_private ? 0600 : 0666;
    const mode_t mode = exists ? status.st_mode & 0777 : fresh;
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
  }
  if (descriptor_ < 0) {
    fail();
  }
}

AtomicFile::~AtomicFile() {
  close(descriptor_);
  if (!temporary_.empty()) {
    unlink(temporary_.c_str());
  }
}

void AtomicFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_, bytes.data(), bytes.size());
    if (written >= 0) {
      bytes = bytes.subspan(static_cast<std::size_t>(written));
    } else if (errno != EINTR) {
      fail();
    }
  }
}

void AtomicFile::flush() {
  if (!temporary_.empty() && fsync(descriptor_) != 0) {
    fail();
  }
}

void AtomicFile::commit() {
  if (!temporary_.empty() && rename(temporary_.c_str(), target_.c_str()) != 0) {
    fail();
  }
  temporary_.clear();
}

void AtomicFile::fail() const {
  throw error("cannot write it: {}", last_failure()).in(target_.string());
}

}  // namespace tenon
