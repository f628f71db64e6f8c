// Pools and depthwise convolutions.

// NOLINTBEGIN(modernize-avoid-c-arrays): vectors are no template arguments

template <StencilKind kind, typename V>
HWY_INLINE V combined(V total, V value, V weight) {
  if constexpr (kind == StencilKind::maximum) {
#if HWY_TARGET <= HWY_AVX2
    // The instruction keeps a total that is NaN, and a mask's bits are those of a NaN.
    return hn::Or(hn::Max(value, total), hn::VecFromMask(hn::DFromV<V>(), hn::IsNaN(value)));
#else
    return hn::IfThenElse(hn::Or(hn::Gt(value, total), hn::IsNaN(value)), value, total);
#endif
  } else if constexpr (kind == StencilKind::sum) {
    return hn::Add(total, value);
  } else {
    return hn::MulAdd(value, weight, total);
  }
}

template <StencilKind kind, typename Tag>
HWY_INLINE hn::Vec<Tag> weight_of(Tag tag, const StencilBlock& block, int64_t tap,
                                  int64_t channel) {
  if constexpr (kind == StencilKind::weighted_sum) {
    return hn::LoadU(tag, block.weights + tap * block.weight_stride + channel);
  } else {
    return hn::Zero(tag);
  }
}

/// One vector of channels for several rows, whose chains of additions overlap.
template <StencilKind kind, int rows, typename Tag>
HWY_INLINE void combine_taps(Tag tag, const StencilBlock& block, int64_t first_row,
                             int64_t column) {
  const int64_t channel = block.first_channel + column;
  hn::Vec<Tag> totals[rows][1];
  for (auto& [total] : totals) {
    total = hn::Set(tag, kind == StencilKind::maximum ? -INFINITY : 0);
  }
  for (int64_t tap = 0; tap < block.taps; ++tap) {
    const float* const* const pixels = block.pixels + tap * block.pixel_stride + first_row;
    for (int row = 0; row < rows; ++row) {
      totals[row][0] = combined<kind>(totals[row][0], hn::LoadU(tag, pixels[row] + channel),
                                      weight_of<kind>(tag, block, tap, channel));
    }
  }
  end_block(totals, block.ending, first_row, column);
}

template <StencilKind kind, int rows>
HWY_INLINE void combine_rows(const StencilBlock& block, int64_t first_row) {
  for_each_vector(block.channels, [&](auto tag, int64_t column) HWY_ATTR {
    combine_taps<kind, rows>(tag, block, first_row, column);
  });
}

template <StencilKind kind>
HWY_FLATTEN void combine_block(const StencilBlock& block) {
  constexpr int rows_at_once = 4;
  int64_t row = 0;
  for (; row + rows_at_once <= block.rows; row += rows_at_once) {
    combine_rows<kind, rows_at_once>(block, row);
  }
  for (; row < block.rows; ++row) {
    combine_rows<kind, 1>(block, row);
  }
}

StencilLoop stencil_loop(StencilKind kind) {
  constexpr std::array loops{combine_block<StencilKind::sum>,
                             combine_block<StencilKind::weighted_sum>,
                             combine_block<StencilKind::maximum>};
  return loops.at(static_cast<std::size_t>(kind));
}

template <StencilKind kind, int rows, int breadth, int stride>
HWY_FLATTEN void slide(const StencilBlock& given) {
  constexpr int span = (rows - 1) * stride + breadth;
  const StencilBlock block = given;
  for (int64_t next = 0; next < block.channels; next += lanes) {
    // The last vector overlaps the one before it.
    const int64_t column = std::min(next, block.channels - lanes);
    const int64_t channel = block.first_channel + column;
    Vector totals[rows][1];
    for (auto& [total] : totals) {
      total = hn::Set(floats, kind == StencilKind::maximum ? -INFINITY : 0);
    }
    const float* const* pixels = block.pixels;
    for (int64_t line = 0; line < block.taps; ++line) {
      Vector weights[breadth];
#pragma GCC unroll 8
      for (int tap = 0; tap < breadth; ++tap) {
        weights[tap] = weight_of<kind>(floats, block, line * breadth + tap, channel);
      }
#pragma GCC unroll 24
      for (int x = 0; x < span; ++x) {
        const Vector value = hn::LoadU(floats, pixels[x] + channel);
#pragma GCC unroll 8
        for (int row = 0; row < rows; ++row) {
          if (const int tap = x - row * stride; tap >= 0 && tap < breadth) {
            totals[row][0] = combined<kind>(totals[row][0], value, weights[tap]);
          }
        }
      }
      pixels += span;
    }
    end_block(totals, block.ending, 0, column);
  }
}

template <int vectors, typename Tag>
HWY_INLINE void sum_columns(Tag tag, Plane terms, float* totals, int64_t rows, int64_t column) {
  hn::Vec<Tag> sums[vectors];
  for (auto& sum : sums) {
    sum = hn::Zero(tag);
  }
  for (int64_t row = 0; row < rows; ++row) {
    for (std::ptrdiff_t part = 0; part < vectors; ++part) {
      sums[part] = hn::Add(sums[part], hn::LoadU(tag, row_of(terms, row) + column + part * lanes));
    }
  }
  for (std::ptrdiff_t part = 0; part < vectors; ++part) {
    hn::StoreU(sums[part], tag, totals + column + part * lanes);
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

HWY_FLATTEN void sum_rows(Plane terms, float* totals, int64_t rows, int64_t columns) {
  constexpr int64_t vectors = 4;
  int64_t first = 0;
  for (; first + vectors * lanes <= columns; first += vectors * lanes) {
    sum_columns<vectors>(floats, terms, totals, rows, first);
  }
  for_each_vector(columns - first, [&](auto tag, int64_t column) HWY_ATTR {
    sum_columns<1>(tag, terms, totals, rows, first + column);
  });
}

template <StencilKind kind, int... breadths>
StencilLoop sliding_among(int64_t rows, int64_t breadth, int64_t stride) {
  constexpr std::array loops{std::array{
      slide<kind, 6, breadths, 1>, slide<kind, 6, breadths, 2>, slide<kind, 7, breadths, 1>,
      slide<kind, 7, breadths, 2>, slide<kind, 8, breadths, 1>, slide<kind, 8, breadths, 2>}...};
  constexpr std::array known{breadths...};
  const auto* const found = std::ranges::find(known, breadth);
  return found == known.end() || stride > 2
             ? nullptr
             : loops[found - known.begin()].at(2 * (rows - 6) + stride - 1);
}

StencilLoop sliding_loop(StencilKind kind, int64_t rows, int64_t breadth, int64_t stride) {
  if (kind == StencilKind::weighted_sum) {
    return sliding_among<StencilKind::weighted_sum, 3, 5, 7>(rows, breadth, stride);
  }
  return kind == StencilKind::sum
             ? sliding_among<StencilKind::sum, 2, 3>(rows, breadth, stride)
             : sliding_among<StencilKind::maximum, 2, 3>(rows, breadth, stride);
}
