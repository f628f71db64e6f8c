// Scalar functions over planes of floats. The compiler vectorises base/scalar_math.h, except for
// the functions of transcendental.inc.

constexpr hn::CappedTag<float, 1> one_float;

/// Calls `body(tag, column)` for whole vectors, and then for each element that is left.
template <typename Body>
HWY_INLINE void for_each_vector(int64_t columns, const Body& body) {
  int64_t column = 0;
  for (; column + lanes <= columns; column += lanes) {
    body(floats, column);
  }
  for (; column < columns; ++column) {
    body(one_float, column);
  }
}

template <typename Function>
HWY_INLINE void transform_line(const float* source, float* target, int64_t length) {
  for_each_vector(length, [&](auto tag, int64_t column) HWY_ATTR {
    hn::StoreU(Function{}(hn::LoadU(tag, source + column)), tag, target + column);
  });
}

template <typename Element = float>
HWY_INLINE Element* row_of(Plane plane, int64_t row) {
  return static_cast<Element*>(plane.data) + row * plane.stride;
}

template <typename Function>
HWY_FLATTEN void vector_planes(const Plane* operands, Plane result, int64_t rows, int64_t columns) {
  const bool dense = operands[0].stride == columns && result.stride == columns;
  for (int64_t row = 0; row < (dense ? 1 : rows); ++row) {
    transform_line<Function>(row_of(operands[0], row), row_of(result, row),
                             dense ? rows * columns : columns);
  }
}

/// A truth value is a byte, since the compiler makes no vectors of `bool`.
template <auto function, int arity, typename Element = float, typename Result = Element>
void scalar_planes(const Plane* operands, Plane result, int64_t rows, int64_t columns) {
  const Plane left = operands[0];
  const Plane right = operands[arity - 1];
  for (int64_t row = 0; row < rows; ++row) {
    const auto* const first = row_of<Element>(left, row);
    const auto* const second = row_of<Element>(right, row);
    auto* const target = row_of<Result>(result, row);
#pragma GCC ivdep
    for (int64_t column = 0; column < columns; ++column) {
      if constexpr (arity == 1) {
        target[column] = function(first[column]);
      } else {
        target[column] = function(first[column], second[column]);
      }
    }
  }
}

template <typename Element>
void select_planes(const Plane* operands, Plane result, int64_t rows, int64_t columns) {
  for (int64_t row = 0; row < rows; ++row) {
    const auto* const conditions = row_of<std::uint8_t>(operands[0], row);
    const auto* const first = row_of<Element>(operands[1], row);
    const auto* const second = row_of<Element>(operands[2], row);
    auto* const target = row_of<Element>(result, row);
#pragma GCC ivdep
    for (int64_t column = 0; column < columns; ++column) {
      target[column] = scalar::select(conditions[column] != 0, first[column], second[column]);
    }
  }
}

template <auto comparison>
void choose_planes(const Plane* operands, Plane result, int64_t rows, int64_t columns) {
  using Word [[gnu::may_alias]] = std::uint32_t;
  for (int64_t row = 0; row < rows; ++row) {
    const float* const left = row_of(operands[0], row);
    const float* const right = row_of(operands[1], row);
    const Word* const first = row_of<std::uint32_t>(operands[2], row);
    const Word* const second = row_of<std::uint32_t>(operands[3], row);
    Word* const target = row_of<std::uint32_t>(result, row);
#pragma GCC ivdep
    for (int64_t column = 0; column < columns; ++column) {
      target[column] = scalar::select<std::uint32_t>(comparison(left[column], right[column]),
                                                     first[column], second[column]);
    }
  }
}

PlaneLoop choice_loop(ScalarFunction comparison) {
  switch (comparison) {
    case ScalarFunction::equal:
      return choose_planes<&scalar::equal<float>>;
    case ScalarFunction::not_equal:
      return choose_planes<&scalar::not_equal<float>>;
    case ScalarFunction::less:
      return choose_planes<&scalar::less<float>>;
    case ScalarFunction::less_equal:
      return choose_planes<&scalar::less_equal<float>>;
    default:
      return nullptr;
  }
}

/// Models spell squares and cubes as powers.
void power_planes(const Plane* operands, Plane result, int64_t rows, int64_t columns) {
  const float* const exponents = row_of(operands[1], 0);
  const bool is_same =
      operands[1].stride == 0 && std::count(exponents, exponents + columns, *exponents) == columns;
  if (is_same && *exponents == 2) {
    scalar_planes<[](float x) { return x * x; }, 1>(operands, result, rows, columns);
  } else if (is_same && *exponents == 3) {
    scalar_planes<[](float x) { return x * x * x; }, 1>(operands, result, rows, columns);
  } else {
    scalar_planes<&scalar::pow<float>, 2>(operands, result, rows, columns);
  }
}

PlaneLoop float_loop(ScalarFunction function) {
  constexpr std::array<std::pair<ScalarFunction, PlaneLoop>, 13> vector_loops{{
      {ScalarFunction::select, select_planes<float>},
      {ScalarFunction::pow, power_planes},
      {ScalarFunction::expm1, vector_planes<Expm1>},
      {ScalarFunction::log1p, vector_planes<Log1p>},
      {ScalarFunction::sin, vector_planes<Wave<false>>},
      {ScalarFunction::cos, vector_planes<Wave<true>>},
      {ScalarFunction::exp, vector_planes<Exp>},
      {ScalarFunction::sigmoid, vector_planes<Sigmoid>},
      {ScalarFunction::tanh, vector_planes<Tanh>},
      {ScalarFunction::erf, vector_planes<Erf>},
      {ScalarFunction::erfc, vector_planes<Erfc>},
      {ScalarFunction::log, vector_planes<Log>},
      {ScalarFunction::level, vector_planes<Level>},
  }};
  for (const auto& [own, loop] : vector_loops) {
    if (own == function) {
      return loop;
    }
  }
  const auto pick = [&]<typename T>(T) -> PlaneLoop {
    switch (function) {
#define TENON_PLANE_LOOP(name, arity, domain, predicate)                      \
  case ScalarFunction::name:                                                  \
    if constexpr ((arity) < 3) {                                              \
      return scalar_planes<&scalar::name<T>, arity, T,                        \
                           std::conditional_t<(predicate), std::uint8_t, T>>; \
    }                                                                         \
    break;
      TENON_SCALAR_FUNCTIONS(TENON_PLANE_LOOP)
#undef TENON_PLANE_LOOP
    }
    return nullptr;
  };
  return pick(float{});
}

/// What positions and counts go through.
PlaneLoop integer_loop(ScalarFunction function) {
  using Integer = std::int32_t;
  switch (function) {
    case ScalarFunction::select:
      return select_planes<Integer>;
    case ScalarFunction::min:
      return scalar_planes<&scalar::min<Integer>, 2, Integer>;
    case ScalarFunction::max:
      return scalar_planes<&scalar::max<Integer>, 2, Integer>;
    case ScalarFunction::mul:
      return scalar_planes<&scalar::mul<Integer>, 2, Integer>;
    default:
      return nullptr;
  }
}

PlaneLoop plane_loop(ScalarFunction function, DataType type) {
  if (type == DataType::f32) {
    return float_loop(function);
  }
  return type == DataType::i32 ? integer_loop(function) : nullptr;
}

template <bool scales, int addends, Chain::End end>
HWY_FLATTEN void run_chain(const Chain& chain, const Plane* operands, Plane result, int64_t rows,
                           int64_t columns) {
  constexpr int first_addend = scales ? 2 : 1;
  constexpr int first_factor = first_addend + addends;
  const int last_factors = chain.last_factors;
  std::array<Plane, first_factor + 2> planes{};
  std::copy_n(operands, first_factor + last_factors, planes.begin());
  const float low = chain.low;
  const float high = chain.high;
  const float slope = chain.slope;
  const float shift = chain.shift;
  const float gain = chain.gain;
  // An operand with one value in each row is read from a vector of that value.
  std::array<std::array<float, lanes>, planes.size()> repeated{};
  std::array<int64_t, planes.size()> masks{};
  for (std::size_t number = 0; number < planes.size(); ++number) {
    masks[number] = chain.is_by_row[number] ? 0 : -1;
  }
  for (int64_t row = 0; row < rows; ++row) {
    std::array<const float*, planes.size()> lines{};
#pragma GCC unroll 6
    for (std::size_t number = 0; number < planes.size(); ++number) {
      lines[number] = row_of(planes[number], row);
      if (masks[number] == 0) {
        hn::StoreU(hn::Set(floats, *lines[number]), floats, repeated[number].data());
        lines[number] = repeated[number].data();
      }
    }
    for_each_vector(columns, [&](auto tag, int64_t column) HWY_ATTR {
      const auto operand = [&](int number) HWY_ATTR {
        return hn::LoadU(tag, lines[number] + (column & masks[number]));
      };
      auto value = operand(0);
      if constexpr (scales && addends > 0) {
        value = hn::MulAdd(value, operand(1), operand(2));
      } else if constexpr (scales) {
        value = hn::Mul(value, operand(1));
      } else if constexpr (addends > 0) {
        value = hn::Add(value, operand(1));
      }
      if constexpr (addends > 1) {
        value = hn::Add(value, operand(first_addend + 1));
      }
      if constexpr (end == Chain::End::clamp) {
        value = clamped(value, hn::Set(tag, low), hn::Set(tag, high));
      } else if constexpr (end == Chain::End::swish) {
        value = times_logistic(value, value);
      } else if constexpr (end == Chain::End::leak) {
        value = hn::Max(value, hn::Mul(value, hn::Set(tag, slope)));
      } else if constexpr (end == Chain::End::gate) {
        const auto line = hn::MulAdd(value, hn::Set(tag, slope), hn::Set(tag, shift));
        const auto share = clamped(line, hn::Set(tag, low), hn::Set(tag, high));
        value = hn::Mul(value, hn::Mul(share, hn::Set(tag, gain)));
      } else if constexpr (end == Chain::End::gelu) {
        const auto share = erfc_of_rounded(hn::Mul(value, hn::Set(tag, slope)));
        value = hn::Mul(value, hn::Mul(share, hn::Set(tag, gain)));
      }
      value = last_factors > 0 ? hn::Mul(value, operand(first_factor)) : value;
      value = last_factors > 1 ? hn::Mul(value, operand(first_factor + 1)) : value;
      hn::StoreU(value, tag, row_of(result, row) + column);
    });
  }
}

// NOLINTBEGIN(modernize-avoid-c-arrays): vectors are no template arguments

/// Ends a block of sums that is in registers.
template <typename V, int rows, int vectors>
HWY_INLINE void end_block(V (&sums)[rows][vectors], const Ending& ending, int64_t first_row,
                          int64_t column) {
  const hn::DFromV<V> tag;
  const auto for_each_sum = [&](Plane plane, const auto& body) HWY_ATTR {
    float* line = row_of(plane, first_row) + column;
#pragma GCC unroll 8
    for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 4
      for (std::ptrdiff_t part = 0; part < vectors; ++part) {
        body(sums[row][part], line + part * lanes);
      }
      line += plane.stride;
    }
  };
  for (int number = 0; number < ending.addend_count; ++number) {
    for_each_sum(ending.addends[number],
                 [&](V& sum, float* place) HWY_ATTR { sum = hn::Add(sum, hn::LoadU(tag, place)); });
  }
  const V low = hn::Set(tag, ending.low);
  const V high = hn::Set(tag, ending.high);
  for_each_sum(ending.result, [&](V& sum, float* place)
                                  HWY_ATTR { hn::StoreU(clamped(sum, low, high), tag, place); });
}

// NOLINTEND(modernize-avoid-c-arrays)

void chain(const Chain& chain, const Plane* operands, Plane result, int64_t rows, int64_t columns) {
  constexpr int ends = static_cast<int>(Chain::End::gelu) + 1;
  static constexpr auto loops = []<int... number>(std::integer_sequence<int, number...>) {
    return std::array{
        run_chain<number / ends / 3 != 0, number / ends % 3, Chain::End{number % ends}>...};
  }(std::make_integer_sequence<int, 2 * 3 * ends>{});
  const int number = ((chain.scales ? 3 : 0) + chain.addends) * ends + static_cast<int>(chain.end);
  loops[number](chain, operands, result, rows, columns);
}
