// The routines that can make any band of their result's rows, and what is built on them.
#pragma once

#include "backends/cpu/pixel_table.h"
#include "backends/cpu/routine.h"

namespace tenon::cpu {

struct Band {
  int64_t group;
  int64_t first_row;
  int64_t end_row;
};

class BandRoutine : public Routine {
 public:
  virtual void run_band(const Band& band, Addresses buffers, std::byte* scratch) const = 0;
};

using BandTactic = TacticOf<BandRoutine>;

/// For a contraction.
std::vector<BandTactic> blocked_tactics(const Job& job);
/// For a stencil on `image`. Their bands are whole lines.
std::vector<BandTactic> window_tactics(const Job& job, const StridedOperand& image);

}  // namespace tenon::cpu
