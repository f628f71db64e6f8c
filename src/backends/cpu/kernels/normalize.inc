// Reductions of one line, and its softmax and standardisation in place.

/// Combines `term(tag, place)` over a line, in several partial results whose additions overlap.
template <StencilKind kind, typename Term>
HWY_INLINE float combine_line(int64_t length, const Term& term) {
  constexpr float identity = kind == StencilKind::maximum ? -INFINITY : 0;
  constexpr int64_t count = std::max(32 / lanes, 4);
  const auto add = [](auto total, auto value)
                       HWY_ATTR { return combined<kind>(total, value, value); };
  Vector partial[count];  // NOLINT(modernize-avoid-c-arrays): vectors are no template arguments
  for (Vector& part : partial) {
    part = hn::Set(floats, identity);
  }
  int64_t done = 0;
  for (; done + count * lanes <= length; done += count * lanes) {
#pragma GCC unroll 4
    for (int64_t part = 0; part < count; ++part) {
      partial[part] = add(partial[part], term(floats, done + part * lanes));
    }
  }
  for (; done + lanes <= length; done += lanes) {
    partial[0] = add(partial[0], term(floats, done));
  }
  for (int64_t part = 1; part < count; ++part) {
    partial[0] = add(partial[0], partial[part]);
  }
  std::array<float, lanes> each{};
  hn::StoreU(partial[0], floats, each.data());
  auto total = hn::Set(one_float, identity);
  for (const float part : each) {
    total = add(total, hn::Set(one_float, part));
  }
  for (; done < length; ++done) {
    total = add(total, term(one_float, done));
  }
  return hn::GetLane(total);
}

template <StencilKind kind>
HWY_FLATTEN float reduce_line(const float* line, int64_t length) {
  return combine_line<kind>(
      length, [&](auto tag, int64_t at) HWY_ATTR { return hn::LoadU(tag, line + at); });
}

HWY_FLATTEN void normalize(NormalizeKind kind, float epsilon, float* line, int64_t length) {
  constexpr StencilKind sum = StencilKind::sum;
  const auto count = static_cast<float>(length);
  const float centre = kind == NormalizeKind::standardize
                           ? reduce_line<sum>(line, length) / count
                           : reduce_line<StencilKind::maximum>(line, length);
  const auto centred = [&](auto tag, int64_t at) HWY_ATTR {
    return hn::Sub(hn::LoadU(tag, line + at), hn::Set(tag, centre));
  };
  if (kind == NormalizeKind::standardize) {
    const float squares = combine_line<sum>(length, [&](auto tag, int64_t at) HWY_ATTR {
      return hn::Mul(centred(tag, at), centred(tag, at));
    });
    const float scale = 1 / std::sqrt(squares / count + epsilon);
    std::transform(line, line + length, line,
                   [=](float value) { return (value - centre) * scale; });
  } else if (kind == NormalizeKind::softmax) {
    const float scale = 1 / combine_line<sum>(length, [&](auto tag, int64_t at) HWY_ATTR {
                          const auto power = Exp{}(centred(tag, at));
                          hn::StoreU(power, tag, line + at);
                          return power;
                        });
    std::transform(line, line + length, line, [=](float value) { return value * scale; });
  } else {
    const float shift = std::log(combine_line<sum>(
        length, [&](auto tag, int64_t at) HWY_ATTR { return Exp{}(centred(tag, at)); }));
    std::transform(line, line + length, line, [=](float value) { return value - centre - shift; });
  }
}
