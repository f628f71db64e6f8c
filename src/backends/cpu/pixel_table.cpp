#include "backends/cpu/pixel_table.h"

#include <algorithm>

namespace tenon::cpu {

std::optional<StridedOperand> StridedOperand::in_any_order(const Schedule& schedule,
                                                           const Program& program, DataType type) {
  const std::optional<Extents> strides = program.strides();
  if (!strides || schedule.buffers[program.as_load()->buffer].type != type) {
    return std::nullopt;
  }
  return StridedOperand{program.as_load()->buffer, program.as_load()->offset.constant(), *strides};
}

std::optional<StridedOperand> StridedOperand::of(const Schedule& schedule, const Program& program,
                                                 DataType type) {
  return program.strides_in_place() ? in_any_order(schedule, program, type) : std::nullopt;
}

template <typename Element>
PixelTableOf<Element>::PixelTableOf(const Sweep& sweep, StridedOperand image, int64_t channels,
                                    Element padding)
    : sweep_(sweep), image_(std::move(image)), padding_(channels, padding) {
  const auto& axes = sweep.axes;
  for_each_position({axes[0].size, axes[1].size, axes[2].size}, [&](const Extents& position) {
    Point& tap = taps_.emplace_back();
    for (int axis = 0; axis < count_of(axes); ++axis) {
      tap[axis] = position[axis] * axes[axis].dilation - axes[axis].padding;
    }
  });
}

template <typename Element>
PixelTableOf<Element> PixelTableOf<Element>::joining(Sweep sweep, const StridedOperand& image,
                                                     int64_t channels) {
  constexpr int64_t max_joined_channels = 12;
  const bool joins = channels <= max_joined_channels && sweep.axes[2].dilation == 1 &&
                     image.strides[x_axis] == channels;
  const int64_t joined = joins ? std::exchange(sweep.axes[2].size, 1) : 1;
  PixelTableOf table(sweep, image, joined * channels, 0);
  table.joined_ = joined;
  return table;
}

template <typename Element>
int64_t PixelTableOf<Element>::bytes_for(int64_t rows) const {
  const std::size_t copy = joined_ > 1 ? padding_.size() * sizeof(Element) : 0;
  return rows * taps() * static_cast<int64_t>(sizeof(Element*) + copy);
}

template <typename Element>
const Element* PixelTableOf<Element>::line_under(const Element* group, int64_t line,
                                                 const Point& tap) const {
  for (const int axis : {1, 0}) {
    const SweepAxis& own = sweep_.axes[axis];
    // Most have one layer, and many one line, and a division is slow.
    const int64_t place = own.output == 1 ? 0 : line % own.output;
    line = own.output == 1 ? line : line / own.output;
    const int64_t coordinate = place * own.stride + tap[axis];
    if (coordinate < 0 || coordinate >= own.input) {
      return nullptr;
    }
    group += (coordinate & image_.line_mask) * image_.strides[z_axis + axis];
  }
  return group + line * image_.strides[image_axis];
}

template <typename Element>
void PixelTableOf<Element>::fill_line(const Element* line, int64_t x, int64_t step,
                                      std::span<const Element*> pixels, Element*& spare) const {
  if (line == nullptr) {
    std::ranges::fill(pixels, padding_.data());
    return;
  }
  const int64_t stride = image_.strides[x_axis];
  const int64_t breadth = sweep_.axes[2].input;
  const int64_t last = breadth - joined_;
  const auto at_edge = [&](int64_t place) -> const Element* {
    if (place <= -joined_ || place >= breadth) {
      return padding_.data();
    }
    const int64_t first = std::max<int64_t>(place, 0);
    std::ranges::copy(padding_, spare);
    std::copy(line + first * stride, line + std::min(place + joined_, breadth) * stride,
              spare + (first - place) * stride);
    return std::exchange(spare, spare + channels());
  };
  int64_t first = 0;
  int64_t end = std::ssize(pixels);
  for (; first < end && x + first * step < 0; ++first) {
    pixels[first] = at_edge(x + first * step);
  }
  for (; first < end && x + (end - 1) * step > last; --end) {
    pixels[end - 1] = at_edge(x + (end - 1) * step);
  }
  for (int64_t number = first; number < end; ++number) {
    pixels[number] = line + (x + number * step) * stride;
  }
}

template <typename Element>
void PixelTableOf<Element>::fill(const Tile& tile, Addresses buffers,
                                 const Element** pixels) const {
  const SweepAxis& across = sweep_.axes[2];
  const Element* const group = image_.data<Element>(buffers) + tile.origin[0] * image_.strides[0];
  auto* spare = reinterpret_cast<Element*>(pixels + taps() * tile.rows);
  int64_t line = tile.origin[1] / across.output;
  int64_t x = tile.origin[1] % across.output;
  for (int64_t row = 0; row < tile.rows; ++line) {
    const int64_t count = std::min(tile.rows - row, across.output - x);
    const Element** entries = pixels + row;
    for (int64_t first = 0; first < taps(); first += across.size) {
      const Element* const under = line_under(group, line, taps_[first]);
      for (const Point& tap : std::span(taps_).subspan(first, across.size)) {
        fill_line(under, x * across.stride + tap[2], across.stride, {entries, entries + count},
                  spare);
        entries += tile.rows;
      }
    }
    row += count;
    x = 0;
  }
}

template <typename Element>
void PixelTableOf<Element>::fill_spans(int64_t line, int64_t blocks, int64_t rows,
                                       Addresses buffers, const Element** pixels) const {
  const SweepAxis& across = sweep_.axes[2];
  const int64_t span = across.extent_under(rows);
  const int64_t window_lines = taps() / across.size;
  Element* spare = nullptr;
  for (int64_t own = 0; own < window_lines; ++own) {
    const Element* const under =
        line_under(image_.data<Element>(buffers), line, taps_[own * across.size]);
    for (int64_t block = 0; block < blocks; ++block) {
      const Element** const entries = pixels + (block * window_lines + own) * span;
      fill_line(under, block * rows * across.stride - across.padding, 1, {entries, entries + span},
                spare);
    }
  }
}

template class PixelTableOf<float>;
template class PixelTableOf<std::uint8_t>;

}  // namespace tenon::cpu
