// What the tensor-core tactics share.
#pragma once

#include <optional>
#include <string>

#include "backends/cuda/cost.h"
#include "backends/cuda/kernel_source.h"

namespace tenon::cuda {

constexpr int chunk_bytes = 16;
constexpr int step_bytes = 32;
constexpr int slab_bytes = 128;

/// A program with one axis lengthened by zeros.
Program padded(const Program& program, int axis, int64_t extent);
/// The pixels that a single tap reads, in one line, so that tiles need not stop at the ends of
/// rows.
Program lined_up(const Program& image, const Sweep& sweep);

/// The fields of the device's RowNorm, or empty if the problem has none.
std::string row_norm_text(const Contraction& problem);

/// Whether the pixels of a single tap may be taken as one line.
enum class Pixels : std::uint8_t { lined_up, in_place };

/// A contraction as tensor cores take it.
struct TensorProblem {
  /// If the pixels are lined up, any stride or padding is in `image`.
  Sweep sweep;
  int64_t groups;
  /// Padded with zeros, in the image and the filter too.
  int64_t channels;
  int64_t features;
  /// What the tensor cores multiply: 16-bit reals, f32 in split form, or u8 for levels.
  DataType element;
  Program image;
  Program filter;
  /// Whether the image can be copied asynchronously, with nothing computed or converted.
  bool image_is_direct;
  /// From `row_norm_text`. With a norm, each block must see whole rows.
  std::string row_norm;

  /// Nothing if tensor cores cannot serve the kernel. A pixel is padded to whole `unit_bytes`.
  static std::optional<TensorProblem> of(const Job& job, const Contraction& problem, int unit_bytes,
                                         Pixels pixels = Pixels::lined_up);

  DataType weight_type() const { return element == DataType::u8 ? DataType::i8 : element; }
  int element_bytes() const { return static_cast<int>(size_of(element)); }
  int64_t pixel_bytes() const { return channels * element_bytes(); }
  int chunk_elements() const { return chunk_bytes / element_bytes(); }
  /// How many times longer a product of 32 bytes takes than one of halves.
  double product_cost() const { return element == DataType::f32 ? 4 : 1; }
  /// An initialiser of the device's ContractionShape.
  std::string shape_text() const;
};

/// Whether there is a warpgroup product of 64 rows by `columns`.
inline bool has_warpgroup_instruction(int columns, DataType element) {
  return columns % (element == DataType::u8 && columns > 24 ? 16 : 8) == 0;
}
/// The struct with that product.
std::string warpgroup_instruction(int columns, DataType element);

/// The shared memory of the device's Epilogue.
int64_t epilogue_bytes(int64_t rows, int columns, int warp_splits, int block_splits);

}  // namespace tenon::cuda
