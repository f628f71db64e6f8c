#include "backends/cpu/kernels/extensions.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <string_view>
#include <utility>

#ifdef __x86_64__
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#else
#include <sys/auxv.h>
#endif

namespace tenon::cpu {
namespace {

// AMX has eight registers, which it calls tiles, each of 16 rows of 16 words.
constexpr int64_t side = 16;

/// Registers 0 to 3 hold the sums, 4 and 5 the rows, and 6 and 7 the weights.
template <typename Unit, Packing packing, bool is_tall>
void multiply_squares(const NarrowBlock& block) {
  constexpr int64_t width = 2 * side;
  const NarrowBlock own = block;
  Unit::template clear<0>();
  Unit::template clear<1>();
  Unit::template clear<2>();
  Unit::template clear<3>();
  for (int64_t word = 0; word < own.words; word += side) {
    Unit::template load<4>(own.rows + word, own.row_stride);
    Unit::template load<6>(own.weights + word * width, width);
    Unit::template multiply<packing, 0, 4, 6>();
    Unit::template load<7>(own.weights + word * width + side, width);
    Unit::template multiply<packing, 1, 4, 7>();
    if constexpr (is_tall) {
      Unit::template load<5>(own.rows + side * own.row_stride + word, own.row_stride);
      Unit::template multiply<packing, 2, 5, 6>();
      Unit::template multiply<packing, 3, 5, 7>();
    }
    for (int64_t line = 0; line < own.upcoming_step; ++line) {
      __builtin_prefetch(own.upcoming + word * own.upcoming_step + line * side, 0, 2);
    }
  }
  Unit::template store<0>(own.sums, own.sums_stride);
  Unit::template store<1>(own.sums + side, own.sums_stride);
  if constexpr (is_tall) {
    Unit::template store<2>(own.sums + side * own.sums_stride, own.sums_stride);
    Unit::template store<3>(own.sums + side * own.sums_stride + side, own.sums_stride);
  }
}

/// It could make 256 sums a cycle, but its operands arrive at about half of that rate.
template <typename Unit, Packing packing>
Multiplier square_multiplier(const char* name, double sums_per_cycle = 128) {
  return {.name = name,
          .packing = packing,
          .width = 2 * side,
          .loops = {multiply_squares<Unit, packing, false>, multiply_squares<Unit, packing, true>},
          .sums_per_cycle = sums_per_cycle,
          .step = side,
          .acquire = Unit::acquire,
          .release = Unit::release};
}

template <typename Unit, typename... Rest>
Multiplier square_multiplier_of(DataType factors, const Rest&... rest) {
  return factors == DataType::u8 ? square_multiplier<Unit, Packing::bytes>(rest...)
                                 : square_multiplier<Unit, Packing::bfloats>(rest...);
}

struct PortableAmx {
  static inline thread_local std::array<std::array<std::array<Word, side>, side>, 8> registers;

  static void acquire() {}
  static void release() {}
  template <int number>
  static void clear() {
    registers[number] = {};
  }
  template <int number>
  static void load(const Word* source, int64_t stride) {
    for (int64_t row = 0; row < side; ++row) {
      std::copy_n(source + row * stride, side, registers[number][row].begin());
    }
  }
  template <int number>
  static void store(Word* target, int64_t stride) {
    for (int64_t row = 0; row < side; ++row) {
      std::ranges::copy(registers[number][row], target + row * stride);
    }
  }
  template <Packing packing, int sums, int rows, int weights>
  static void multiply() {
    auto& all = registers;
    for (int64_t row = 0; row < side; ++row) {
      for (int64_t word = 0; word < side; ++word) {
        for (int64_t column = 0; column < side; ++column) {
          Word& sum = all[sums][row][column];
          sum = add_products(packing, sum, all[rows][row][word], all[weights][word][column]);
        }
      }
    }
  }
};

#ifdef __x86_64__
/// GCC's intrinsics do not tell the compiler what memory they read.
struct Amx {
  /// Linux wants to be asked, since the registers enlarge each signal's frame.
  static bool is_allowed() {
    constexpr int tile_data = 18;
    static const bool allowed = syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, tile_data) == 0;
    return allowed;
  }
  static void acquire() {
    struct alignas(64) Configuration {
      std::uint8_t palette = 1;
      std::array<std::uint8_t, 15> reserved{};
      std::array<std::uint16_t, 16> row_bytes{64, 64, 64, 64, 64, 64, 64, 64};
      std::array<std::uint8_t, 16> rows{side, side, side, side, side, side, side, side};
    };
    static constexpr Configuration configuration;
    asm volatile("ldtilecfg %0" : : "m"(configuration));
  }
  static void release() { asm volatile("tilerelease"); }
  template <int number>
  static void clear() {
    asm volatile("tilezero %%tmm%c0" : : "i"(number));
  }
  template <int number>
  static void load(const Word* source, int64_t stride) {
    asm volatile("tileloadd (%0,%1,4), %%tmm%c2"
                 :
                 : "r"(source), "r"(stride), "i"(number)
                 : "memory");
  }
  template <int number>
  static void store(Word* target, int64_t stride) {  // NOLINT(readability-non-const-parameter)
    asm volatile("tilestored %%tmm%c2, (%0,%1,4)"
                 :
                 : "r"(target), "r"(stride), "i"(number)
                 : "memory");
  }
  template <Packing packing, int sums, int rows, int weights>
  static void multiply() {
    // NOLINTNEXTLINE(bugprone-branch-clone): it reads no assembly
    if constexpr (packing == Packing::bytes) {
      asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(rows), "i"(weights));
    } else {
      asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(sums), "i"(rows), "i"(weights));
    }
  }
};
#endif

}  // namespace

bool has_extension(Extension extension) {
#ifdef __x86_64__
  // Asking is slow in a virtual machine.
  static const auto present = [] {
    struct Leaf {
      unsigned eax, ebx, ecx, edx;
    };
    std::array<Leaf, 2> leaves{};
    for (unsigned number = 0; number < leaves.size(); ++number) {
      Leaf& leaf = leaves[number];
      __get_cpuid_count(7, number, &leaf.eax, &leaf.ebx, &leaf.ecx, &leaf.edx);
    }
    return std::array{leaves[1].eax & bit_AVXVNNI,    leaves[0].ecx & bit_AVX512VNNI,
                      leaves[1].eax & bit_AVX512BF16, leaves[0].edx >> 25 & 1,
                      leaves[0].edx >> 22 & 1,        0U};
  }();
  return present.at(std::to_underlying(extension)) != 0;
#else
  return extension == Extension::arm_dot_product && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
}

bool imitates_extensions() {
  const char* const wanted = secure_getenv("TENON_CPU_TARGET");
  return wanted != nullptr && std::string_view(wanted) == "SCALAR";
}

std::vector<Multiplier> multipliers_of(const Simd& simd, DataType factors) {
  std::vector<Multiplier> all = simd.narrow_loops().multipliers;
  std::erase_if(all, [&](const Multiplier& one) { return one.factors() != factors; });
  if (all.empty()) {
    return all;
  }
  if (imitates_extensions()) {
    all.push_back(square_multiplier_of<PortableAmx>(factors, "portable amx", 0.2));
  }
#ifdef __x86_64__
  const Extension amx = factors == DataType::u8 ? Extension::amx_int8 : Extension::amx_bf16;
  if (simd.lanes == side && has_extension(amx) && Amx::is_allowed()) {
    all.push_back(square_multiplier_of<Amx>(factors, "amx"));
  }
#endif
  return all;
}

}  // namespace tenon::cpu
