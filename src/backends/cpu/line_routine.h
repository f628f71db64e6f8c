#pragma once

#include "backends/cpu/routine.h"

namespace tenon::cpu {

/// Turns each whole row of the first operand into a row of the result, which may differ in length
/// and in type.
class LineRoutine : public Routine {
 public:
  void run(int64_t task, Addresses buffers, std::byte* scratch) const final;

 protected:
  struct Line {
    int64_t row;
    /// Holds the operand's row, and is to hold the result's.
    std::byte* elements;
    Addresses buffers;
    std::byte* scratch;

    template <typename T>
    std::span<T> operand(int64_t length) const {
      return {reinterpret_cast<T*>(elements), static_cast<std::size_t>(length)};
    }
  };

  explicit LineRoutine(const Job& job);
  /// `result_type` is that of the accumulator.
  LineRoutine(const Job& job, DataType result_type);

  /// The lengths of an operand's row and of a result's.
  int64_t length() const { return length_; }
  int64_t result_length() const { return result_length_; }

 private:
  virtual void transform(const Line& line) const = 0;

  TileProgram operand_;
  TileProgram result_;
  int64_t rows_;
  int64_t length_;
  int64_t result_length_;
  int64_t size_;
  int64_t result_size_;
  int64_t line_bytes_;
  int64_t rows_per_task_;
  int64_t lines_ = 0;
};

}  // namespace tenon::cpu
