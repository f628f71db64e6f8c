// Reductions of one line, and its softmax and standardisation.

template <StencilKind kind>
HWY_INLINE float combine_lanes(Vector values) {
  if constexpr (kind == StencilKind::maximum) {
    return hn::AllFalse(floats, hn::IsNaN(values)) ? hn::GetLane(hn::MaxOfLanes(floats, values))
                                                   : NAN;
  } else {
    return hn::GetLane(hn::SumOfLanes(floats, values));
  }
}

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
  auto total = hn::Set(one_float, combine_lanes<kind>(partial[0]));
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

template <StencilKind kind>
void reduce_floats(Plane terms, void* totals, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    static_cast<float*>(totals)[row] = reduce_line<kind>(row_of(terms, row), columns);
  }
}

/// Their order does not matter, so the compiler makes vectors of them.
template <auto combine>
void reduce_integers(Plane terms, void* totals, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const auto* const line = row_of<std::int32_t>(terms, row);
    static_cast<std::int32_t*>(totals)[row] =
        std::accumulate(line, line + columns, *line,
                        [](std::int32_t total, std::int32_t term) { return combine(total, term); });
  }
}

LineLoop line_loop(ScalarFunction combine, DataType type) {
  if (type == DataType::f32 && combine == ScalarFunction::add) {
    return reduce_floats<StencilKind::sum>;
  }
  if (type == DataType::f32 && combine == ScalarFunction::max) {
    return reduce_floats<StencilKind::maximum>;
  }
  if (type == DataType::i32 && combine == ScalarFunction::max) {
    return reduce_integers<&scalar::max<std::int32_t>>;
  }
  if (type == DataType::i32 && combine == ScalarFunction::min) {
    return reduce_integers<&scalar::min<std::int32_t>>;
  }
  return nullptr;
}

template <NormalizeKind kind>
HWY_INLINE void normalize_line(float epsilon, const float* line, float* result, int64_t length) {
  constexpr StencilKind sum = StencilKind::sum;
  const auto count = static_cast<float>(length);
  const float centre = kind == NormalizeKind::standardize
                           ? reduce_line<sum>(line, length) / count
                           : reduce_line<StencilKind::maximum>(line, length);
  const auto centred = [&](auto tag, int64_t at) HWY_ATTR {
    return hn::Sub(hn::LoadU(tag, line + at), hn::Set(tag, centre));
  };
  const float total = combine_line<sum>(length, [&](auto tag, int64_t at) HWY_ATTR {
    if constexpr (kind == NormalizeKind::standardize) {
      return hn::Mul(centred(tag, at), centred(tag, at));
    } else {
      const auto power = exp_up_to_one(centred(tag, at));
      if constexpr (kind == NormalizeKind::softmax) {
        hn::StoreU(power, tag, result + at);
      }
      return power;
    }
  });
  if constexpr (kind == NormalizeKind::standardize) {
    const float scale = 1 / std::sqrt(total / count + epsilon);
    std::transform(line, line + length, result,
                   [=](float value) { return (value - centre) * scale; });
  } else if constexpr (kind == NormalizeKind::softmax) {
    const float scale = 1 / total;
    std::transform(result, result + length, result, [=](float value) { return value * scale; });
  } else {
    const float shift = std::log(total);
    std::transform(line, line + length, result,
                   [=](float value) { return value - centre - shift; });
  }
}

HWY_FLATTEN void normalize(NormalizeKind kind, float epsilon, Plane operand, Plane result,
                           int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const float* const line = row_of(operand, row);
    if (kind == NormalizeKind::standardize) {
      normalize_line<NormalizeKind::standardize>(epsilon, line, row_of(result, row), columns);
    } else if (kind == NormalizeKind::softmax) {
      normalize_line<NormalizeKind::softmax>(epsilon, line, row_of(result, row), columns);
    } else {
      normalize_line<NormalizeKind::log_softmax>(epsilon, line, row_of(result, row), columns);
    }
  }
}
