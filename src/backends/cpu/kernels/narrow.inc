// Products of bytes and of bfloats. Only the `Dot` types differ between processors. They are
// assembly, since Highway 1.0 lacks these instructions, and each is used where its target does not
// promise it.

using Words = hn::RebindToUnsigned<Floats>;
using WordVector = hn::Vec<Words>;
constexpr Words words;

#if HWY_TARGET <= HWY_AVX2
struct ByteDot {
  static constexpr Packing packing = Packing::bytes;
  static HWY_INLINE void add(WordVector& sums, WordVector pixel, WordVector weights) {
#if HWY_TARGET == HWY_AVX2
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums.raw) : "x"(pixel.raw), "x"(weights.raw));
#else
    asm("vpdpbusd %2, %1, %0" : "+v"(sums.raw) : "v"(pixel.raw), "v"(weights.raw));
#endif
  }
};

/// AVX2's own product of bytes saturates.
struct ShortDot {
  static constexpr Packing packing = Packing::shorts;
  static HWY_INLINE void add(WordVector& sums, WordVector pixel, WordVector weights) {
    WordVector products;
    asm("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0"
        : "+v"(sums.raw), "=&v"(products.raw)
        : "v"(pixel.raw), "v"(weights.raw));
  }
};

struct BFloatDot {
  static constexpr Packing packing = Packing::bfloats;
  static HWY_INLINE void add(WordVector& sums, WordVector pixel, WordVector weights) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sums.raw) : "v"(pixel.raw), "v"(weights.raw));
  }
};
#elif HWY_TARGET == HWY_NEON
struct SignedByteDot {
  static constexpr Packing packing = Packing::signed_bytes;
  static HWY_INLINE void add(WordVector& sums, WordVector pixel, WordVector weights) {
    asm(".arch armv8.2-a+crypto+dotprod\n sdot %0.4s, %1.16b, %2.16b"
        : "+w"(sums.raw)
        : "w"(pixel.raw), "w"(weights.raw));
  }
};
#else
template <Packing own>
struct PortableDot {
  static constexpr Packing packing = own;
  static void add(WordVector& sums, WordVector pixel, WordVector weights) {
    std::array<Word, lanes> totals{};
    std::array<Word, lanes> factors{};
    hn::StoreU(sums, words, totals.data());
    hn::StoreU(weights, words, factors.data());
    for (int lane = 0; lane < lanes; ++lane) {
      totals[lane] = add_products(own, totals[lane], hn::GetLane(pixel), factors[lane]);
    }
    sums = hn::LoadU(words, totals.data());
  }
};
#endif

template <typename Dot, int rows, int vectors>
HWY_FLATTEN void multiply_words(const NarrowBlock& block) {
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): vectors are no template arguments
  WordVector sums[rows][vectors];
  const auto for_each_sum = [&](const auto& body) HWY_ATTR {
#pragma GCC unroll 8
    for (int row = 0; row < rows; ++row) {
#pragma GCC unroll 4
      for (int part = 0; part < vectors; ++part) {
        body(sums[row][part], row, part * lanes);
      }
    }
  };
  const NarrowBlock own = block;
  const Word* weights = own.weights;
  const Word* upcoming = own.upcoming;
  for_each_sum([&](WordVector& sum, int /*row*/, int column) HWY_ATTR {
    sum = Dot::packing == Packing::signed_bytes
              ? hn::Load(words, weights + own.words * vectors * lanes + column)
              : hn::Zero(words);
  });
  const Word* pixels = own.rows;
  do {
    __builtin_prefetch(upcoming, 0, 2);
    upcoming += own.upcoming_step;
    for_each_sum([&](WordVector& sum, int row, int column) HWY_ATTR {
      Dot::add(sum, hn::Set(words, pixels[row * own.row_stride]),
               hn::Load(words, weights + column));
    });
    weights += std::ptrdiff_t{vectors} * lanes;
  } while (++pixels != own.rows + own.words);
  for_each_sum([&](WordVector& sum, int row, int column)
                   HWY_ATTR { hn::StoreU(sum, words, own.sums + row * own.sums_stride + column); });
}

/// Adds the shapes of block that fill the registers.
template <typename Dot>
void add_multipliers(std::vector<Multiplier>& all, const std::string& name, double dots_per_cycle,
                     bool beats_floats = true) {
  const auto add = [&]<int vectors, int... row>(std::integer_sequence<int, row...>) {
    all.push_back({name + ' ' + std::to_string(sizeof...(row)) + 'x' + std::to_string(vectors),
                   Dot::packing,
                   int64_t{vectors} * lanes,
                   {multiply_words<Dot, row + 1, vectors>...},
                   dots_per_cycle * lanes,
                   beats_floats});
  };
  if constexpr (registers == 32) {
    add.template operator()<4>(std::make_integer_sequence<int, 6>{});
    add.template operator()<3>(std::make_integer_sequence<int, 8>{});
    add.template operator()<2>(std::make_integer_sequence<int, 8>{});
  } else {
    add.template operator()<2>(std::make_integer_sequence<int, 6>{});
  }
}

std::vector<Multiplier> list_multipliers() {
  std::vector<Multiplier> all;
#if HWY_TARGET <= HWY_AVX2
  if (has_extension(HWY_TARGET == HWY_AVX2 ? Extension::avx_vnni : Extension::avx512_vnni)) {
    add_multipliers<ByteDot>(all, "vnni", 2);
  } else {
    add_multipliers<ShortDot>(all, "shorts", 1.5);
  }
#if HWY_TARGET != HWY_AVX2
  if (has_extension(Extension::avx512_bf16)) {
    // Intel's takes as long as four multiply-adds of floats.
    const bool is_fast = __builtin_cpu_is("amd");
    add_multipliers<BFloatDot>(all, "bfloats", is_fast ? 2 : 0.5, is_fast);
  }
#endif
#elif HWY_TARGET == HWY_NEON
  if (has_extension(Extension::arm_dot_product)) {
    add_multipliers<SignedByteDot>(all, "sdot", 2);
  }
#else
  if (imitates_extensions()) {
    add_multipliers<PortableDot<Packing::bytes>>(all, "portable bytes", 0.25);
    add_multipliers<PortableDot<Packing::signed_bytes>>(all, "portable signed bytes", 0.25);
    add_multipliers<PortableDot<Packing::bfloats>>(all, "portable bfloats", 0.25);
  }
#endif
  return all;
}

/// Rounds to the nearest, and ties to even.
template <typename V>
HWY_INLINE auto to_bfloats(V values) {
  const hn::RebindToUnsigned<hn::DFromV<V>> tag;
  const hn::Rebind<std::uint16_t, decltype(tag)> halves;
#if HWY_TARGET < HWY_AVX2
  if constexpr (sizeof(V) == sizeof(Vector)) {
    hn::Vec<decltype(halves)> rounded;
    asm("vcvtneps2bf16 %1, %0" : "=v"(rounded.raw) : "v"(values.raw));
    return rounded;
  }
#endif
  const auto bits = hn::BitCast(tag, values);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(tag, 1));
  const auto rounded = hn::ShiftRight<16>(hn::Add(hn::Add(bits, odd), hn::Set(tag, 0x7fff)));
  const auto is_nan = hn::RebindMask(tag, hn::IsNaN(values));
  return hn::TruncateTo(halves, hn::IfThenElse(is_nan, hn::Set(tag, 0x7fc0), rounded));
}

/// Takes up to `most` channels at a time. A pixel's last vector overlaps the one before it.
template <Packing packing, int most>
HWY_FLATTEN void gather_words(const Gathering& gathering) {
  using Source = std::conditional_t<packing == Packing::bfloats, float, std::uint8_t>;
  using Factor = std::conditional_t<factors_in_word(packing) == 4, std::uint8_t, std::uint16_t>;
  using Widest = std::conditional_t<packing == Packing::bfloats, float, Factor>;
  const hn::Rebind<Source, hn::CappedTag<Widest, most>> from;
  const hn::Rebind<Factor, decltype(from)> to;
  constexpr int64_t count = hn::MaxLanes(from);
  const Gathering own = gathering;
  if constexpr (count > 1) {
    if (own.channels < count) {
      gather_words<packing, (count > 16 ? 16 : (count + 3) / 4)>(own);
      return;
    }
  }
  const auto move = [&](const Source* source, Factor* target) HWY_ATTR {
    const auto values = hn::LoadU(from, source);
    if constexpr (packing == Packing::bytes) {
      hn::StoreU(values, to, target);
    } else if constexpr (packing == Packing::signed_bytes) {
      hn::StoreU(hn::Xor(values, hn::Set(to, 0x80)), to, target);
    } else if constexpr (packing == Packing::shorts) {
      hn::StoreU(hn::PromoteTo(to, values), to, target);
    } else {
      hn::StoreU(to_bfloats(values), to, target);
    }
  };
  const int64_t last = own.channels - count;
  for (int64_t row = 0; row < own.rows; ++row) {
    auto* target = reinterpret_cast<Factor*>(own.target + row * own.row_stride);
    for (int64_t tap = 0; tap < own.taps; ++tap, target += own.channels) {
      const auto* const source = static_cast<const Source*>(own.pixels[tap * own.rows + row]);
      for (int64_t channel = 0; channel < last; channel += count) {
        move(source + channel, target + channel);
      }
      move(source + last, target + last);
    }
  }
}

void gather(Packing packing, const Gathering& gathering) {
  constexpr std::array loops{gather_words<Packing::bytes, 64>,
                             gather_words<Packing::signed_bytes, 64>,
                             gather_words<Packing::shorts, 64>, gather_words<Packing::bfloats, 64>};
  loops.at(static_cast<std::size_t>(packing))(gathering);
}

template <typename Sum, typename Residual, typename Result>
HWY_FLATTEN void rescale(const Rescaling& rescaling, Plane sums, int64_t rows, int64_t columns) {
  const Rescaling own = rescaling;
  for (int64_t row = 0; row < rows; ++row) {
    const Sum* const line = row_of<Sum>(sums, row);
    const Residual* const residual = row_of<Residual>(own.residual, row);
    auto* const result = row_of<Result>(own.result, row);
    for_each_vector(columns, [&](auto tag, int64_t column) HWY_ATTR {
      auto value = hn::MulAdd(load_floats(tag, line + column), hn::LoadU(tag, own.scales + column),
                              hn::LoadU(tag, own.shifts + column));
      if (own.residual.data != nullptr) {
        value = hn::MulAdd(load_floats(tag, residual + column), hn::Set(tag, own.residual_factor),
                           value);
      }
      const auto low = hn::Set(tag, own.low);
      const auto high = hn::Set(tag, own.high);
      if constexpr (std::is_same_v<Result, float>) {
        hn::StoreU(clamped(value, low, high), tag, result + column);
      } else {
        const auto shifted = shifted_level(value, low, high);
        store_low_bytes(hn::BitCast(hn::RebindToUnsigned<decltype(tag)>(), shifted),
                        result + column);
      }
    });
  }
}

template <typename Sum>
RescalingLoop rescaling_loop_of(DataType residual, DataType result) {
  using Byte = std::uint8_t;
  if (residual == DataType::u8) {
    return result == DataType::u8 ? rescale<Sum, Byte, Byte> : rescale<Sum, Byte, float>;
  }
  return result == DataType::u8 ? rescale<Sum, float, Byte> : rescale<Sum, float, float>;
}

RescalingLoop rescaling_loop(DataType sums, DataType residual, DataType result) {
  if (sums == DataType::u8) {
    return rescaling_loop_of<std::uint8_t>(residual, result);
  }
  return sums == DataType::f32 ? rescaling_loop_of<float>(residual, result)
                               : rescaling_loop_of<std::int32_t>(residual, result);
}

const NarrowLoops& narrow_loops() {
  static const NarrowLoops loops{list_multipliers(), gather, rescaling_loop};
  return loops;
}
