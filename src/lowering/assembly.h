#pragma once

#include <vector>

#include "ir/schedule.h"

namespace tenon {

struct BufferCopy {
  int from;
  int to;
};

/// Joins schedules, copies and loops into one schedule. Each thing runs after those before it.
class Assembly {
 public:
  /// Starts with the graph's inputs and outputs as its buffers.
  Assembly(const Graph& graph, const LoweringTarget& target);

  int add_buffer(const TensorType& type, Buffer::Role role = Buffer::Role::activation);
  int add_constant(const Tensor& value);
  bool is_output(int buffer) const {
    return schedule_.buffers[buffer].role == Buffer::Role::output;
  }
  int kernel_count() const { return count_of(schedule_.kernels); }

  /// Appends a schedule whose inputs and outputs are the buffers `edges`.
  void append(Schedule piece, std::vector<int> edges);
  /// Writes the buffer `slice` into `array`, at the 64-bit position that a third buffer holds.
  void write_slice(int array, int position, int slice, const Sources& sources);
  void call_plugin(const Node& node, const std::vector<int>& operands, std::vector<int> results);
  /// Empties buffers that nothing will read again into others. Where no kernel from `first_kernel`
  /// on could tell, their writers write there in the first place.
  void move(const std::vector<BufferCopy>& moves, int first_kernel, const Sources& sources);

  /// Returns the number to close it with, once its kernels are appended.
  int open_repeat(int flag);
  void close_repeat(int number) { schedule_.repeats[number].end = kernel_count(); }

  Schedule finish() { return std::move(schedule_); }

 private:
  int next_stage() const;
  int append_load(Program& program, int buffer, const Expr& offset) const;

  Schedule schedule_;
  bool runs_side_by_side_;
};

}  // namespace tenon
