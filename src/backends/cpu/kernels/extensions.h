// Instructions for narrow products, which Highway's instruction sets do not imply.
#pragma once

#include <bit>

#include "backends/cpu/kernels/narrow.h"

namespace tenon::cpu {

enum class Extension : std::uint8_t {
  avx_vnni,
  avx512_vnni,
  avx512_bf16,
  amx_int8,
  amx_bf16,
  arm_dot_product,
};

bool has_extension(Extension extension);

/// Whether the portable loops were asked for by name. They then stand in for the extensions, so
/// that all the code around those can be tested on any processor.
bool imitates_extensions();

/// What the instructions do to one sum, for all packings but shorts.
inline Word add_products(Packing packing, Word sum, Word pixel, Word weights) {
  if (packing == Packing::bfloats) {
    const auto real = [](Word bits) { return std::bit_cast<float>(bits); };
    constexpr Word upper = 0xffff0000;
    return std::bit_cast<Word>(real(sum) + real(pixel & upper) * real(weights & upper) +
                               real(pixel << 16) * real(weights << 16));
  }
  for (int shift = 0; shift < 32; shift += 8) {
    const auto level = static_cast<std::uint8_t>(pixel >> shift);
    const int factor = packing == Packing::bytes ? level : (level ^ 0x80) - 0x80;
    sum += factor * static_cast<std::int8_t>(weights >> shift);
  }
  return sum;
}

/// The multipliers for u8 or bf16: the vector unit's, and AMX if the system allows it.
std::vector<Multiplier> multipliers_of(const Simd& simd, DataType factors);

}  // namespace tenon::cpu
