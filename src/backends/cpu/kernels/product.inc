// The register-blocked heart of convolutions and matrix products.

constexpr int registers = HWY_TARGET <= HWY_AVX3 || HWY_ARCH_ARM_A64 ? 32 : 16;

template <int rows, int vectors>
HWY_INLINE void fetch_block(Plane plane, int64_t first_row) {
  constexpr int line = 16;
#pragma GCC unroll 8
  for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 4
    for (int column = 0; column < vectors * lanes; column += line) {
      __builtin_prefetch(row_of(plane, first_row + row) + std::min(column + line, vectors * lanes) -
                         1);
    }
  }
}

template <int rows, int vectors>
HWY_FLATTEN void multiply_block(const ProductBlock& block) {
  constexpr int64_t width = int64_t{vectors} * lanes;
  Vector sums[rows]
             [vectors];  // NOLINT(modernize-avoid-c-arrays): vectors are no template arguments
#pragma GCC unroll 8
  for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 4
    for (int part = 0; part < vectors; ++part) {
      sums[row][part] = hn::Zero(floats);
    }
  }
  // The ending's memory arrives while the sums are made. A residual is the last addend.
  if (const Ending& ending = *block.ending; ending.is_far) {
    fetch_block<rows, vectors>(ending.result, block.first_row);
    if (ending.addend_count > 0 && ending.addends[ending.addend_count - 1].stride != 0) {
      fetch_block<rows, vectors>(ending.addends[ending.addend_count - 1], block.first_row);
    }
  }
  const float* weights = block.weights;
  const float* upcoming = block.upcoming;
  const int64_t upcoming_step = block.upcoming_step;
  const int64_t channels = block.channels;
  for (int64_t tap = 0; tap < block.taps; ++tap) {
    std::array<const float*, rows> pixels{};
#pragma GCC unroll 8
    for (int row = 0; row < rows; ++row) {
      pixels[row] = block.pixels[tap * block.pixel_stride + row] + block.first_channel;
    }
    for (int64_t channel = 0; channel < channels; ++channel) {
      __builtin_prefetch(upcoming, 0, 2);
      upcoming += upcoming_step;
#pragma GCC unroll 8
      for (int row = 0; row < rows; ++row) {
        const Vector pixel = hn::Set(floats, pixels[row][channel]);
#pragma GCC unroll 4
        for (int part = 0; part < vectors; ++part) {
          const Vector weight =
              hn::Load(floats, weights + static_cast<std::ptrdiff_t>(part) * lanes);
          sums[row][part] = hn::MulAdd(pixel, weight, sums[row][part]);
        }
      }
      weights += width;
    }
  }
  if (block.resumes) {
#pragma GCC unroll 8
    for (int row = 0; row < rows; ++row) {
      const float* const earlier = row_of(block.ending->result, block.first_row + row);
#pragma GCC unroll 4
      for (std::ptrdiff_t part = 0; part < vectors; ++part) {
        sums[row][part] = hn::Add(sums[row][part], hn::LoadU(floats, earlier + part * lanes));
      }
    }
  }
  end_block(sums, *block.ending, block.first_row, 0);
}

/// The loop for a block whose sums, weights and one pixel fit in registers.
template <int number>
constexpr ProductLoop numbered_loop() {
  constexpr int rows = number / max_block_vectors + 1;
  constexpr int vectors = number % max_block_vectors + 1;
  if constexpr ((rows + 1) * vectors < registers) {
    return multiply_block<rows, vectors>;
  } else {
    return nullptr;
  }
}

ProductLoop product_loop(int rows, int vectors) {
  constexpr auto loops = []<int... number>(std::integer_sequence<int, number...>) {
    return std::array{numbered_loop<number>()...};
  }(std::make_integer_sequence<int, max_block_rows * max_block_vectors>{});
  return loops.at((rows - 1) * max_block_vectors + vectors - 1);
}
