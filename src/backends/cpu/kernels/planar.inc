// Windows on planes, with neighbouring pixels in the lanes of a vector.

// NOLINTBEGIN(modernize-avoid-c-arrays): vectors are no template arguments

template <StencilKind kind, int features>
HWY_FLATTEN void combine_planes(const PlanarBlock& given) {
  constexpr int vectors = std::array{6, 4, 3, 3}[features - 1];
  const PlanarBlock block = given;
  int64_t line = 0;
  int64_t x = 0;
  while (line < block.lines) {
    // The vectors run on from line to line. Those past the end repeat the last one.
    std::array<const float*, vectors> sources{};
    std::array<int64_t, vectors> targets{};
#pragma GCC unroll 6
    for (int part = 0; part < vectors; ++part) {
      const bool is_spare = part > 0 && line == block.lines;
      sources[part] = is_spare ? sources[0] : block.planes + line * block.pitch + x;
      targets[part] = is_spare ? block.lines * block.length : line * block.length + x;
      x += is_spare ? 0 : lanes;
      line += x >= block.length ? 1 : 0;
      x = x >= block.length ? 0 : x;
    }
    Vector totals[features][vectors];
#pragma GCC unroll 24
    for (int number = 0; number < features * vectors; ++number) {
      totals[number / vectors][number % vectors] =
          hn::Set(floats, kind == StencilKind::maximum ? -INFINITY : 0);
    }
    const float* weights = block.weights;
    for (const int64_t term : block.terms) {
#pragma GCC unroll 4
      for (int feature = 0; feature < features; ++feature) {
        const Vector weight =
            hn::Set(floats, kind == StencilKind::weighted_sum ? weights[feature] : 0);
#pragma GCC unroll 6
        for (int part = 0; part < vectors; ++part) {
          totals[feature][part] = combined<kind>(totals[feature][part],
                                                 hn::LoadU(floats, sources[part] + term), weight);
        }
      }
      weights += block.weight_stride;
    }
#pragma GCC unroll 24
    for (int number = 0; number < features * vectors; ++number) {
      hn::StoreU(totals[number / vectors][number % vectors], floats,
                 row_of(block.result, number / vectors) + targets[number % vectors]);
    }
  }
}

// NOLINTEND(modernize-avoid-c-arrays)

PlanarLoop planar_loop(StencilKind kind, int features) {
  constexpr StencilKind weighted = StencilKind::weighted_sum;
  constexpr std::array<PlanarLoop, max_planar_features> products{
      combine_planes<weighted, 1>, combine_planes<weighted, 2>, combine_planes<weighted, 3>,
      combine_planes<weighted, 4>};
  if (kind == weighted) {
    return products.at(features - 1);
  }
  return kind == StencilKind::sum ? combine_planes<StencilKind::sum, 1>
                                  : combine_planes<StencilKind::maximum, 1>;
}
