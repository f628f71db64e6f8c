// Between floats and levels, which are stored in bytes.

/// Adding this rounds a small float to a whole number, and leaves that in the lowest bits.
constexpr float level_shift = 0x1.8p23F;

/// The nearest whole number within the limits, plus `level_shift`. NaN gives `low`.
template <typename V>
HWY_INLINE V shifted_level(V x, V low, V high) {
#if HWY_TARGET <= HWY_AVX2
  // The instruction gives its second operand if either is NaN.
  const V above = hn::Max(x, low);
#else
  const V above = hn::IfThenElse(hn::Gt(x, low), x, low);
#endif
  return hn::Add(hn::Min(above, high), hn::Set(hn::DFromV<V>(), level_shift));
}

struct Level {
  template <typename V>
  HWY_INLINE V operator()(V x) const {
    const hn::DFromV<V> tag;
    return hn::Sub(shifted_level(x, hn::Zero(tag), hn::Set(tag, 255)), hn::Set(tag, level_shift));
  }
};

template <typename V>
HWY_INLINE void store_low_bytes(V values, std::uint8_t* target) {
  const hn::Rebind<std::uint8_t, hn::DFromV<V>> bytes;
  hn::StoreU(hn::TruncateTo(bytes, values), bytes, target);
}

/// From floats, bytes or integers of 32 bits.
template <typename Tag, typename Element>
HWY_INLINE hn::Vec<Tag> load_floats(Tag tag, const Element* source) {
  const auto values = hn::LoadU(hn::Rebind<Element, Tag>(), source);
  if constexpr (std::is_same_v<Element, float>) {
    return values;
  } else if constexpr (sizeof(Element) == 1) {
    return hn::ConvertTo(tag, hn::PromoteTo(hn::RebindToSigned<Tag>(), values));
  } else {
    return hn::ConvertTo(tag, values);
  }
}
