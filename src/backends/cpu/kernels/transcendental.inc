// Transcendental functions on vectors of any length, where libm takes an element at a time. All are
// within a few units in the last place, over the whole range, and pass NaN on. The polynomials are
// least-squares fits, in relative error.

/// The coefficients start with the highest.
template <typename V, typename... Rest>
HWY_INLINE V polynomial(V x, float highest, Rest... rest) {
  const hn::DFromV<V> tag;
  V value = hn::Set(tag, highest);
  ((value = hn::MulAdd(value, x, hn::Set(tag, rest))), ...);
  return value;
}

/// NaN stays.
template <typename V>
HWY_INLINE V clamped(V x, V low, V high) {
#if HWY_TARGET <= HWY_AVX2
  // These instructions give their second operand if either is NaN.
  return hn::Min(high, hn::Max(low, x));
#else
  return hn::IfThenElse(hn::Lt(x, low), low, hn::IfThenElse(hn::Gt(x, high), high, x));
#endif
}

/// Adding this rounds to an integer, and leaves that integer's biased exponent in the lowest bits.
constexpr float rounding_shift = 0x1.8p23F + 127;

/// ln 2 in two parts, the first so short that its product with an exponent is exact.
constexpr float ln2_high = 355.0F / 512;
constexpr float ln2_low = -2.12194440e-4F;

/// 2 to the power of `shifted - rounding_shift`, from -127, which gives 0, to 128, which gives
/// infinity.
template <typename V>
HWY_INLINE V power_of_two(V shifted) {
  const hn::RebindToSigned<hn::DFromV<V>> integers;
  return hn::BitCast(hn::DFromV<V>(), hn::ShiftLeft<23>(hn::BitCast(integers, shifted)));
}

/// Splits the exponential of `x`, once clamped, into `power_of_two(shifted)` times 1 + the result.
template <typename V>
HWY_INLINE V exp_fraction(V x, float lowest, float highest, V& shifted) {
  const hn::DFromV<V> tag;
  const V bounded = clamped(x, hn::Set(tag, lowest), hn::Set(tag, highest));
  const V shift = hn::Set(tag, rounding_shift);
  shifted = hn::MulAdd(bounded, hn::Set(tag, std::numbers::log2e_v<float>), shift);
  const V whole = hn::Sub(shifted, shift);
  V rest = hn::NegMulAdd(whole, hn::Set(tag, ln2_high), bounded);
  rest = hn::NegMulAdd(whole, hn::Set(tag, ln2_low), rest);
  const V series = polynomial(rest, 0.00138814247F, 0.00836905185F, 0.0416672491F, 0.166665062F,
                              0.49999997F, 1.0F);
  return hn::Mul(series, rest);
}

struct Exp {
  template <typename V>
  HWY_INLINE V operator()(V x) const {
    const hn::DFromV<V> tag;
    V shifted;
    const V mantissa = hn::Add(exp_fraction(x, -105, 89, shifted), hn::Set(tag, 1));
    // The power is applied in two steps, since it may have no float of its own.
    const V shift = hn::Set(tag, rounding_shift);
    const V whole = hn::Sub(shifted, shift);
    const V half = hn::MulAdd(whole, hn::Set(tag, 0.5F), shift);
    const V other = hn::Add(hn::Sub(whole, hn::Sub(half, shift)), shift);
    return hn::Mul(hn::Mul(mantissa, power_of_two(half)), power_of_two(other));
  }
};

/// For `x` up to 0. It gives 0 below the least normal float.
template <typename V>
HWY_INLINE V exp_up_to_one(V x) {
  V shifted;
  const V fraction = exp_fraction(x, -88, 0, shifted);
  const V power = power_of_two(shifted);
  return hn::MulAdd(fraction, power, power);
}

/// `factor / (1 + exp(-x))`. The exponential is Pade's ratio of cubics, which shares that division.
template <typename V>
HWY_INLINE V times_logistic(V factor, V x) {
  const hn::DFromV<V> tag;
  const V bounded = clamped(x, hn::Set(tag, -89), hn::Set(tag, 87));
  const V shift = hn::Set(tag, rounding_shift);
  const V shifted = hn::MulAdd(bounded, hn::Set(tag, -std::numbers::log2e_v<float>), shift);
  const V whole = hn::Sub(shifted, shift);
  // The float nearest ln 2 is close enough, but only if its product is not rounded.
  const V rest = HWY_NATIVE_FMA
                     ? hn::MulAdd(whole, hn::Set(tag, std::numbers::ln2_v<float>), bounded)
                     : hn::MulAdd(whole, hn::Set(tag, ln2_low),
                                  hn::MulAdd(whole, hn::Set(tag, ln2_high), bounded));
  // Both cubics are halved, so that no product overflows.
  const V square = hn::Mul(rest, rest);
  const V even = polynomial(square, 1.0F / 20, 0.5F);
  const V slope = polynomial(square, 1.0F / 240, 0.25F);
  const V below = hn::MulAdd(slope, rest, even);
  const V above = hn::NegMulAdd(slope, rest, even);
  return hn::Div(hn::Mul(factor, below), hn::MulAdd(above, power_of_two(shifted), below));
}

struct Sigmoid {
  template <typename V>
  HWY_INLINE V operator()(V x) const {
    return times_logistic(hn::Set(hn::DFromV<V>(), 1), x);
  }
};

struct Tanh {
  template <typename V>
  HWY_INLINE V operator()(V x) const {
    const hn::DFromV<V> tag;
    // The ratio passes 1 before `x` reaches this.
    const V near = clamped(x, hn::Set(tag, -10), hn::Set(tag, 10));
    const V square = hn::Mul(near, near);
    const V odd = hn::Mul(near, polynomial(square, 1.34198004e-08F, 2.06612476e-05F, 0.00349899521F,
                                           0.133839801F, 1.0F));
    const V even =
        polynomial(square, 7.80472078e-07F, 0.000329103699F, 0.0258902032F, 0.46717301F, 1.0F);
    return clamped(hn::Div(odd, even), hn::Set(tag, -1), hn::Set(tag, 1));
  }
};

struct Erfc {
  template <typename V>
  HWY_INLINE V operator()(V x) const {
    const hn::DFromV<V> tag;
    const V two = hn::Set(tag, 2);
    const V size = clamped(hn::Abs(x), hn::Zero(tag), hn::Set(tag, 11));
    const V ratio = hn::Div(two, hn::Add(two, size));
    const V scaled =
        hn::Mul(ratio, polynomial(ratio, 0.010664166F, -0.114358529F, 0.40784955F, -0.64183104F,
                                  0.39790076F, -0.0859050974F, 0.221335977F, 0.239518344F,
                                  0.282756478F, 0.282069385F));
    // The exponential would magnify the square's rounding error, so that is taken back. The
    // products of these halves are exact, also where multiply-adds are not fused.
    const hn::RebindToSigned<decltype(tag)> integers;
    const V high = hn::And(size, hn::BitCast(tag, hn::Set(integers, -4096)));
    const V low = hn::Sub(size, high);
    const V square = hn::Mul(size, size);
    const V excess = hn::NegMulAdd(low, hn::Add(size, high), hn::NegMulAdd(high, high, square));
    const V corrected = hn::MulAdd(scaled, excess, scaled);
    const V tail = hn::Mul(Exp{}(hn::Neg(square)), corrected);
    return hn::IfThenElse(hn::Lt(x, hn::Zero(tag)), hn::Sub(two, tail), tail);
  }
};

/// For an argument that has been rounded already. Its relative error grows with the square of `x`,
/// as the effect of that rounding does. It gives 0 far below the least normal float, and anything
/// for NaN.
template <typename V>
HWY_INLINE V erfc_of_rounded(V x) {
  const hn::DFromV<V> tag;
  const V size = hn::Min(hn::Set(tag, 9.38F), hn::Abs(x));
  const V exponent = hn::Mul(hn::Mul(size, hn::Set(tag, -std::numbers::log2e_v<float>)), size);
  const V shift = hn::Set(tag, rounding_shift);
  const V shifted = hn::Add(exponent, shift);
  const V fraction = hn::Sub(exponent, hn::Sub(shifted, shift));
  // NOLINTBEGIN(modernize-use-std-numbers): the fit is only near ln 2
  const V mantissa = polynomial(fraction, 0.00132647273F, 0.00967151299F, 0.0555073358F,
                                0.240222424F, 0.693147004F, 1.0F);
  // NOLINTEND(modernize-use-std-numbers)
  const V ratio =
      hn::Div(polynomial(size, 0.0785314813F, 0.423680425F, 0.955731928F, 1.0F),
              polynomial(size, 0.139248595F, 0.74970597F, 1.77538955F, 2.08410883F, 1.0F));
  const V tail = hn::Mul(hn::Mul(ratio, power_of_two(shifted)), mantissa);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(tag)), hn::Sub(hn::Set(tag, 2), tail), tail);
}

struct Erf {
  template <typename V>
  HWY_INLINE V operator()(V x) const {
    const V one = hn::Set(hn::DFromV<V>(), 1);
    const V near =
        hn::Mul(x, polynomial(hn::Mul(x, x), 7.84725926e-05F, -0.000800818903F, 0.00518809911F,
                              -0.0268536918F, 0.112835824F, -0.37612626F, 1.12837911F));
    // The logarithm of what it lacks of 1. Beyond 4, that is too little for a float.
    const V beyond = hn::Sub(clamped(hn::Abs(x), one, hn::Set(hn::DFromV<V>(), 4)), one);
    V shifted;
    const V fraction =
        exp_fraction(polynomial(beyond, 0.000186551712F, -0.0018296357F, 0.009895253F,
                                -0.0415030532F, -0.843117774F, -2.6389668F, -1.84960556F),
                     -87, 0, shifted);
    const V far =
        hn::CopySign(hn::NegMulAdd(hn::Add(fraction, one), power_of_two(shifted), one), x);
    return hn::IfThenElse(hn::Lt(hn::Abs(x), one), near, far);
  }
};

struct Expm1 {
  template <typename V>
  HWY_INLINE V operator()(V x) const {
    const V one = hn::Set(hn::DFromV<V>(), 1);
    V shifted;
    const V fraction = exp_fraction(x, -30, 89, shifted);
    // Half the power, since the whole may have no float of its own.
    const V half = power_of_two(hn::Sub(shifted, one));
    const V excess = hn::MulAdd(fraction, half, hn::Sub(half, hn::Set(hn::DFromV<V>(), 0.5F)));
    return hn::IfThenElse(hn::Lt(hn::Abs(x), hn::Set(hn::DFromV<V>(), 1e-20F)), x,
                          hn::Add(excess, excess));
  }
};

/// Highway's own are for angles of moderate size.
template <bool is_cosine>
struct Wave {
  template <typename V>
  HWY_INLINE V operator()(V x) const {
    const hn::DFromV<V> tag;
    const auto is_moderate = hn::Lt(hn::Abs(x), hn::Set(tag, HWY_NATIVE_FMA ? 30'000 : 1));
    const V quick = is_cosine ? hn::Cos(tag, x) : hn::Sin(tag, x);
    if (hn::AllTrue(tag, is_moderate)) {
      return quick;
    }
    std::array<float, lanes> each{};
    hn::StoreU(x, tag, each.data());
    for (float& angle : each) {
      angle = is_cosine ? std::cos(angle) : std::sin(angle);
    }
    return hn::IfThenElse(is_moderate, quick, hn::LoadU(tag, each.data()));
  }
};

struct Log {
  template <typename V>
  HWY_INLINE V operator()(V x) const {
    const hn::DFromV<V> tag;
    // Highway's own is for positive, finite numbers.
    const V other = hn::IfThenElse(hn::Eq(x, hn::Zero(tag)), hn::Set(tag, -INFINITY), hn::Sqrt(x));
    return hn::IfThenElse(hn::And(hn::Gt(x, hn::Zero(tag)), hn::IsFinite(x)), hn::Log(tag, x),
                          other);
  }
};

struct Log1p {
  template <typename V>
  HWY_INLINE V operator()(V x) const {
    const V one = hn::Set(hn::DFromV<V>(), 1);
    const V sum = hn::Add(one, x);
    // The ratio undoes the sum's rounding.
    const V kept = hn::Sub(sum, one);
    const V ratio = hn::IfThenElse(hn::Eq(kept, x), one, hn::Div(x, kept));
    return hn::IfThenElse(hn::Eq(sum, one), x, hn::Mul(Log{}(sum), ratio));
  }
};
