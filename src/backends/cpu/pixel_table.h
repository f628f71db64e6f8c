#pragma once

#include <optional>

#include "backends/cpu/tile_program.h"

namespace tenon::cpu {

/// An image's axes are (group, image, z, y, x, channel).
constexpr int image_axis = 1;
constexpr int z_axis = 2;
constexpr int y_axis = 3;
constexpr int x_axis = 4;
constexpr int channel_axis = 5;

/// A buffer that a program reads with fixed strides.
struct StridedOperand {
  int buffer;
  int64_t start = 0;
  Extents strides;
  /// If an image's lines lie in a ring, one less than their number, which is a power of two.
  int64_t line_mask = -1;

  static std::optional<StridedOperand> in_any_order(const Schedule& schedule,
                                                    const Program& program,
                                                    DataType type = DataType::f32);
  /// Only if its last axis is contiguous.
  static std::optional<StridedOperand> of(const Schedule& schedule, const Program& program,
                                          DataType type = DataType::f32);

  /// Whether each pixel of an image has the channels of all groups side by side.
  bool interleaves_groups(int64_t channels) const { return strides[0] == channels; }

  template <typename Element = float>
  const Element* data(Addresses buffers) const {
    return reinterpret_cast<const Element*>(buffers[buffer]) + start;
  }
};

/// Finds the pixel under each tap of each row, so that inner loops need no copy of the image and
/// know nothing of strides, dilation or padding.
template <typename Element>
class PixelTableOf {
 public:
  /// Taps in the padding get `channels` elements of `padding`.
  PixelTableOf(const Sweep& sweep, StridedOperand image, int64_t channels, Element padding);

  /// For a product with few channels. Neighbouring taps along x become one with all their channels,
  /// which shortens the table and lengthens the inner loop.
  static PixelTableOf joining(Sweep sweep, const StridedOperand& image, int64_t channels);

  int64_t taps() const { return count_of(taps_); }
  int64_t channels() const { return count_of(padding_); }

  /// The pixel that taps in the padding get.
  const Element* padding() const { return padding_.data(); }

  int64_t bytes_for(int64_t rows) const;
  /// Fills `pixels[tap * tile.rows + row]`.
  void fill(const Tile& tile, Addresses buffers, const Element** pixels) const;

  /// For one line of the result, cut into `blocks` of `rows`. Each block gets, for each line of the
  /// window, the pixels that lie under any of its rows.
  void fill_spans(int64_t line, int64_t blocks, int64_t rows, Addresses buffers,
                  const Element** pixels) const;

 private:
  using Point = std::array<int64_t, 3>;

  /// The start of the image's line under a tap of a line of the result; nothing in the padding.
  const Element* line_under(const Element* group, int64_t line, const Point& tap) const;
  /// The pixels from `x` on, `step` apart. A joined tap that lies partly in the padding is copied
  /// to `spare`.
  void fill_line(const Element* line, int64_t x, int64_t step, std::span<const Element*> pixels,
                 Element*& spare) const;

  Sweep sweep_;
  StridedOperand image_;
  /// Where each lies in the first window.
  std::vector<Point> taps_;
  int64_t joined_ = 1;
  std::vector<Element> padding_;
};

using PixelTable = PixelTableOf<float>;

}  // namespace tenon::cpu
