// The start of every kernel's parameters. Host and device both compile it.
#pragma once

namespace tenon {

/// A run is one chain of kernels, each allowed to start before the last has finished. The first
/// kernel of a stage leads: it waits for the stage before. The others follow, side by side with it.
enum class LaunchRole : int {  // NOLINT(performance-enum-size): kernels compare it as a word
  /// Lets the next kernel start at once.
  early_leader,
  /// Lets the next kernel start only after its own wait, so that the last stage is then complete.
  late_leader,
  /// Comes after a late leader, so need not wait to start. It waits before it ends instead, so
  /// that waiting for it is waiting for its whole stage.
  follower,
};

/// CUtensorMap. A kernel that has one takes it ahead of the header.
struct alignas(64) OpaqueTensorMap {
  unsigned long long words[16];  // NOLINT(modernize-avoid-c-arrays): kernels have no library
};

struct LaunchHeader {
  /// A later kernel's weights, to bring into the L2 cache meanwhile.
  const void* upcoming;
  unsigned upcoming_bytes;
  LaunchRole role;
  /// How many of the launch's bands this run needs.
  unsigned long long bands;
};

}  // namespace tenon
