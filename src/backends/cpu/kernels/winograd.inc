// Winograd's transforms. The points come in pairs of opposite sign, so each pair shares the even
// and the odd part of its polynomial.

// NOLINTBEGIN(modernize-avoid-c-arrays): vectors are no template arguments

/// The product of (x - point^2) over all positive points but one, lowest coefficient first.
template <int size>
constexpr std::array<float, 4> polynomial_without(int skipped) {
  std::array<double, 4> product{1};
  for (int pair = 0; pair < size / 2 - 1; ++pair) {
    const double point = winograd_point(size, pair);
    for (int power = 3; pair != skipped && power >= 0; --power) {
      product[power] = (power > 0 ? product[power - 1] : 0) - point * point * product[power];
    }
  }
  std::array<float, 4> rounded{};
  std::ranges::transform(product, rounded.begin(), [](double x) { return static_cast<float>(x); });
  return rounded;
}

/// Every second value from `values` on, times the coefficients of that polynomial.
template <int size, int skipped>
HWY_INLINE Vector combine_alternate(const Vector* values) {
  constexpr std::array coefficients = polynomial_without<size>(skipped);
  constexpr std::ptrdiff_t degree = size / 2 - (skipped < 0 ? 1 : 2);
  Vector sum = values[2 * degree];
  for (std::ptrdiff_t power = degree - 1; power >= 0; --power) {
    sum = hn::MulAdd(hn::Set(floats, coefficients[power]), values[2 * power], sum);
  }
  return sum;
}

/// From pixels to the points 0, each pair, and infinity.
template <int size>
HWY_INLINE void to_points(const Vector (&pixels)[size], Vector (&points)[size]) {
  if constexpr (size == 1) {
    points[0] = pixels[0];
  } else {
    points[0] = combine_alternate<size, -1>(pixels);
    points[size - 1] = combine_alternate<size, -1>(pixels + 1);
    const auto set_pair = [&]<int pair>(std::integral_constant<int, pair>) HWY_ATTR {
      if constexpr (pair < size / 2 - 1) {
        const Vector even = combine_alternate<size, pair>(pixels + 2);
        const Vector odd = combine_alternate<size, pair>(pixels + 1);
        const Vector point = hn::Set(floats, static_cast<float>(winograd_point(size, pair)));
        points[2 * pair + 1] = hn::MulAdd(point, odd, even);
        points[2 * pair + 2] = hn::NegMulAdd(point, odd, even);
      }
    };
    set_pair(std::integral_constant<int, 0>{});
    set_pair(std::integral_constant<int, 1>{});
    set_pair(std::integral_constant<int, 2>{});
  }
}

template <int size, int outputs>
HWY_INLINE void from_points(const Vector (&points)[size], Vector (&pixels)[outputs]) {
  pixels[0] = points[0];
  if constexpr (size > 1) {
    pixels[outputs - 1] = points[size - 1];
#pragma GCC unroll 3
    for (int pair = 0; pair < size / 2 - 1; ++pair) {
      const Vector sum = hn::Add(points[2 * pair + 1], points[2 * pair + 2]);
      const Vector difference = hn::Sub(points[2 * pair + 1], points[2 * pair + 2]);
      double power = 1;
#pragma GCC unroll 6
      for (int output = 0; output < outputs; ++output) {
        const Vector factor = hn::Set(floats, static_cast<float>(power));
        const Vector part = output % 2 == 0 ? sum : difference;
        const bool is_first = pair == 0 && output > 0 && output < outputs - 1;
        pixels[output] =
            is_first ? hn::Mul(factor, part) : hn::MulAdd(factor, part, pixels[output]);
        power *= winograd_point(size, pair);
      }
    }
  }
}

template <int height, int width, bool maps>
HWY_FLATTEN void transform_input(const WinogradInput& given) {
  const WinogradInput block = given;
  const Vector low = hn::Set(floats, block.map.low);
  const Vector high = hn::Set(floats, block.map.high);
  for (int64_t next = 0; next < block.channels; next += lanes) {
    // The last vector overlaps the one before it.
    const int64_t channel = std::min(next, block.channels - lanes);
    const int64_t offset = block.first_channel + channel;
    const Vector scale = maps ? hn::LoadU(floats, block.map.scales + channel) : hn::Zero(floats);
    const Vector shift = maps ? hn::LoadU(floats, block.map.shifts + channel) : hn::Zero(floats);
    Vector columns[width][height];
#pragma GCC unroll 8
    for (int y = 0; y < height; ++y) {
      Vector pixels[width];
      Vector points[width];
#pragma GCC unroll 8
      for (int x = 0; x < width; ++x) {
        const float* const pixel = block.pixels[(y * width + x) * block.pixel_stride];
        pixels[x] = hn::LoadU(floats, pixel + offset);
        if (maps && HWY_LIKELY(pixel != block.map.padding)) {
          pixels[x] = clamped(hn::MulAdd(pixels[x], scale, shift), low, high);
        }
        if (x >= std::min(width - 1, 2) && y >= std::min(height - 1, 2)) {
          __builtin_prefetch(pixel + offset + block.lead, 0, 2);
        }
      }
      to_points(pixels, points);
#pragma GCC unroll 8
      for (int x = 0; x < width; ++x) {
        columns[x][y] = points[x];
      }
    }
    float* target = block.points + channel;
#pragma GCC unroll 8
    for (int x = 0; x < width; ++x) {
      Vector points[height];
      to_points(columns[x], points);
#pragma GCC unroll 8
      for (int y = 0; y < height; ++y) {
        hn::StoreU(points[y], floats, target);
        target += block.point_stride;
      }
    }
  }
}

template <WinogradAxis down, WinogradAxis across>
HWY_FLATTEN float transform_output(const WinogradOutput& given) {
  const WinogradOutput block = given;
  const Ending ending = *block.ending;
  Vector total = hn::Zero(floats);
  for (int64_t column = 0; column < block.columns; column += lanes) {
    Vector lines[down.outputs][across.size];
    const float* source = block.points + column;
#pragma GCC unroll 8
    for (int x = 0; x < across.size; ++x) {
      Vector points[down.size];
      Vector pixels[down.outputs];
#pragma GCC unroll 8
      for (int y = 0; y < down.size; ++y) {
        points[y] = hn::Load(floats, source);
        source += block.columns;
      }
      from_points(points, pixels);
#pragma GCC unroll 8
      for (int y = 0; y < down.outputs; ++y) {
        lines[y][x] = pixels[y];
      }
    }
#pragma GCC unroll 8
    for (int y = 0; y < down.outputs; ++y) {
      Vector pixels[across.outputs];
      from_points(lines[y], pixels);
      Vector sums[across.outputs][1];
      Vector line_total = pixels[0];
#pragma GCC unroll 8
      for (int x = 0; x < across.outputs; ++x) {
        sums[x][0] = pixels[x];
        line_total = x > 0 ? hn::Add(line_total, pixels[x]) : line_total;
      }
      total = hn::Add(total, hn::Abs(line_total));
      end_block(sums, ending, block.first_row + y * block.line_rows, column);
    }
  }
  return hn::GetLane(hn::SumOfLanes(floats, total));
}

// NOLINTEND(modernize-avoid-c-arrays)

float greatest_size(const float* elements, int64_t count) {
  Vector greatest = hn::Abs(hn::LoadU(floats, elements + count - lanes));
  for (int64_t at = 0; at + lanes < count; at += lanes) {
    greatest = hn::Max(greatest, hn::Abs(hn::LoadU(floats, elements + at)));
  }
  return hn::GetLane(hn::MaxOfLanes(floats, greatest));
}

template <WinogradAxis down, WinogradAxis across>
constexpr WinogradForm form{down, across, transform_input<down.size, across.size, false>,
                            transform_input<down.size, across.size, true>,
                            transform_output<down, across>};

// Larger tiles than these would pass the error that FP32 promises.
constexpr std::array winograd_forms{
    form<WinogradAxis{6, 4}, WinogradAxis{6, 4}>, form<WinogradAxis{4, 2}, WinogradAxis{4, 2}>,
    form<WinogradAxis{4, 2}, WinogradAxis{6, 4}>, form<WinogradAxis{6, 2}, WinogradAxis{6, 2}>,
    form<WinogradAxis{1, 1}, WinogradAxis{6, 4}>, form<WinogradAxis{6, 4}, WinogradAxis{1, 1}>,
    form<WinogradAxis{1, 1}, WinogradAxis{8, 4}>, form<WinogradAxis{8, 4}, WinogradAxis{1, 1}>,
    form<WinogradAxis{1, 1}, WinogradAxis{8, 2}>, form<WinogradAxis{8, 2}, WinogradAxis{1, 1}>,
};
