// Softmax and standardisation of one line, in place.

/// Combines `term` of each element, in several partial results so that it vectorises.
template <auto combine, typename Term>
HWY_INLINE float combine_line(const float* line, int64_t length, float identity, const Term& term) {
  constexpr int count = 16;
  std::array<float, count> partial{};
  partial.fill(identity);
  int64_t done = 0;
  for (; done + count <= length; done += count) {
#pragma GCC unroll 1
    for (int lane = 0; lane < count; ++lane) {
      partial[lane] = combine(partial[lane], term(line[done + lane]));
    }
  }
  float total = identity;
  for (; done < length; ++done) {
    total = combine(total, term(line[done]));
  }
  for (const float part : partial) {
    total = combine(total, part);
  }
  return total;
}

void normalize(NormalizeKind kind, float epsilon, float* line, int64_t length) {
  constexpr auto add = &scalar::add<float>;
  const auto itself = [](float value) { return value; };
  const auto count = static_cast<float>(length);
  const float centre = kind == NormalizeKind::standardize
                           ? combine_line<add>(line, length, 0, itself) / count
                           : combine_line<&scalar::max<float>>(line, length, -INFINITY, itself);
  std::transform(line, line + length, line, [centre](float value) { return value - centre; });

  float scale = 1;
  float shift = 0;
  if (kind == NormalizeKind::standardize) {
    const float squares = combine_line<add>(line, length, 0, [](float x) { return x * x; });
    scale = 1 / std::sqrt(squares / count + epsilon);
  } else if (kind == NormalizeKind::softmax) {
    transform_line<Exp>(line, line, length);
    scale = 1 / combine_line<add>(line, length, 0, itself);
  } else {
    shift = -std::log(combine_line<add>(line, length, 0, [](float x) { return std::exp(x); }));
  }
  std::transform(line, line + length, line, [=](float value) { return value * scale + shift; });
}
