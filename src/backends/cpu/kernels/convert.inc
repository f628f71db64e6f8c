// The conversions between element types that have vector instructions.

/// Calls `body(place)` for whole vectors for as long as it returns true, and returns where it
/// ended.
template <typename Body>
HWY_INLINE int64_t while_vectors(int64_t length, const Body& body) {
  int64_t done = 0;
  while (done + lanes <= length && body(done)) {
    done += lanes;
  }
  return done;
}

HWY_FLATTEN int64_t convert_start(DataType from, const void* source, DataType to, void* target,
                                  int64_t length) {
  const auto* const reals = static_cast<const float*>(source);
  const hn::RebindToSigned<Floats> integers;
  if (from == to) {
    // The C library's string instruction is five times slower on some of AMD's processors, when the
    // two addresses lie a few bytes apart within their pages.
    return while_vectors(size_of(from) == sizeof(float) ? length : 0, [&](int64_t at) HWY_ATTR {
      hn::StoreU(hn::LoadU(floats, reals + at), floats, static_cast<float*>(target) + at);
      return true;
    });
  }
  if (from == DataType::f32 && to == DataType::i32) {
    return while_vectors(length, [&](int64_t at) HWY_ATTR {
      const Vector values = hn::LoadU(floats, reals + at);
      hn::StoreU(hn::ConvertTo(integers, values), integers,
                 static_cast<std::int32_t*>(target) + at);
      // Other values wrap round, which the instruction does not do.
      return hn::AllTrue(floats, hn::Lt(hn::Abs(values), hn::Set(floats, 0x1p31F)));
    });
  }
  if (from == DataType::f32 && to == DataType::u8) {
    return while_vectors(length, [&](int64_t at) HWY_ATTR {
      const Vector values = hn::LoadU(floats, reals + at);
      const auto whole =
          hn::BitCast(hn::RebindToUnsigned<Floats>(), hn::ConvertTo(integers, values));
      store_low_bytes(whole, static_cast<std::uint8_t*>(target) + at);
      return hn::AllTrue(
          floats, hn::And(hn::Ge(values, hn::Zero(floats)), hn::Lt(values, hn::Set(floats, 256))));
    });
  }
  const auto to_floats = [&](const auto* elements) HWY_ATTR {
    return while_vectors(length, [&](int64_t at) HWY_ATTR {
      hn::StoreU(load_floats(floats, elements + at), floats, static_cast<float*>(target) + at);
      return true;
    });
  };
  if (from == DataType::u8 && to == DataType::f32) {
    return to_floats(static_cast<const std::uint8_t*>(source));
  }
  if (from == DataType::i32 && to == DataType::f32) {
    return to_floats(static_cast<const std::int32_t*>(source));
  }
  // Elsewhere, Highway's halves lack rounding and infinities.
#if HWY_TARGET <= HWY_AVX2
  const hn::Rebind<hwy::float16_t, Floats> halves;
  if (from == DataType::f32 && to == DataType::f16) {
    return while_vectors(length, [&](int64_t at) HWY_ATTR {
      hn::StoreU(hn::DemoteTo(halves, hn::LoadU(floats, reals + at)), halves,
                 static_cast<hwy::float16_t*>(target) + at);
      return true;
    });
  }
  if (from == DataType::f16 && to == DataType::f32) {
    return while_vectors(length, [&](int64_t at) HWY_ATTR {
      const auto values = hn::LoadU(halves, static_cast<const hwy::float16_t*>(source) + at);
      hn::StoreU(hn::PromoteTo(floats, values), floats, static_cast<float*>(target) + at);
      return true;
    });
  }
#endif
  return 0;
}
