// src/backends/cuda/kernels/ptx.cuh in plain C++, with fragment layouts as the PTX manual has them.
#pragma once

namespace tenon::ptx {
namespace emulated {

using Word = unsigned long long;
using emulator::Deferred;
using emulator::Queue;

inline emulator::Thread& self() { return *emulated_kernel.current; }
inline unsigned lane() { return threadIdx.x % 32; }

inline void require(bool holds) {
  if (!holds) {
    __builtin_trap();
  }
}

inline void require_aligned(const void* address, Word bytes) {
  require(reinterpret_cast<Word>(address) % bytes == 0);
}

/// Shows `value` to the whole warp, and returns what each lane has shown.
template <typename T>
auto exchange(const T& value) {
  struct Shown {
    Word (*mailbox)[4];

    T operator[](unsigned from) const {
      T shown;
      __builtin_memcpy(&shown, mailbox[from], sizeof shown);
      return shown;
    }
  };
  const Shown shown{self().mailboxes[self().exchanges++ % 2]};
  __builtin_memcpy(shown.mailbox[lane()], &value, sizeof value);
  __syncwarp();
  return shown;
}

inline float half_value(unsigned bits) {
  const unsigned shifted = (bits & 0x7fff) << 13;
  const float magnitude = (bits & 0x7c00) == 0x7c00 ? __uint_as_float(shifted | 0x7f800000)
                                                    : __uint_as_float(shifted) * 0x1p112F;
  return (bits & 0x8000) != 0 ? -magnitude : magnitude;
}

inline unsigned half_bits(float value) {
  const unsigned sign = __float_as_uint(value) >> 16 & 0x8000;
  const float magnitude = fabs(value);
  if (!(magnitude < 65520)) {
    return sign | (value != value ? 0x7fff : 0x7c00);
  }
  const int exponent = magnitude < 0x1p-14F ? -14 : __builtin_ilogbf(magnitude);
  return sign | (((exponent + 14) << 10) +
                 static_cast<int>(rint(__builtin_ldexpf(magnitude, 10 - exponent))));
}

inline unsigned bfloat_bits(float value) {
  const unsigned bits = __float_as_uint(value);
  return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline unsigned level_bits(float value) {
  return value > 0 ? static_cast<unsigned>(rint(value < 255 ? value : 255)) : 0;
}

// The sum of the products of what two words hold.

inline double half_product(unsigned first, unsigned second) {
  return double{half_value(first & 0xffff)} * half_value(second & 0xffff) +
         double{half_value(first >> 16)} * half_value(second >> 16);
}

inline double bfloat_product(unsigned first, unsigned second) {
  return double{__uint_as_float(first << 16)} * __uint_as_float(second << 16) +
         double{__uint_as_float(first & 0xffff0000)} * __uint_as_float(second & 0xffff0000);
}

inline double byte_product(unsigned first, unsigned second) {
  int sum = 0;
  for (int shift = 0; shift < 32; shift += 8) {
    sum += static_cast<unsigned char>(first >> shift) * static_cast<signed char>(second >> shift);
  }
  return sum;
}

/// Tensor cores round their sums toward zero.
inline float truncated(double sum) {
  const auto nearest = static_cast<float>(sum);
  const bool overshoots = nearest - nearest == 0 && fabs(static_cast<double>(nearest)) > fabs(sum);
  return overshoots ? __uint_as_float(__float_as_uint(nearest) - 1) : nearest;
}

inline void assign(float& result, double sum) { result = truncated(sum); }
inline void assign(int& result, double sum) { result = static_cast<int>(sum); }

template <typename Sum, typename Product>
void multiply(Sum (&sums)[4], const unsigned (&left)[4], const unsigned (&right)[2],
              const Product& product) {
  struct Fragments {
    unsigned left[4];
    unsigned right[2];
  };
  const auto lanes =
      exchange(Fragments{{left[0], left[1], left[2], left[3]}, {right[0], right[1]}});
  for (unsigned number = 0; number < 4; ++number) {
    double sum = sums[number];
    for (unsigned part = 0; part < 4; ++part) {
      const Fragments row = lanes[lane() / 4 * 4 + part];
      const Fragments column = lanes[(lane() % 4 * 2 + number % 2) * 4 + part];
      sum += product(row.left[number / 2], column.right[0]) +
             product(row.left[2 + number / 2], column.right[1]);
    }
    assign(sums[number], sum);
  }
}

template <typename T>
T* in_block(int rank, T* place) {
  return reinterpret_cast<T*>(self().cluster_shared[rank] +
                              (reinterpret_cast<char*>(place) - self().shared));
}

struct Barrier {
  int bytes;
  short missing;
  unsigned char arrivals;
  unsigned char parity;
};

inline void count_at(unsigned long long* place, int arrivals, int bytes) {
  Barrier& barrier = *reinterpret_cast<Barrier*>(place);
  barrier.missing -= arrivals;
  barrier.bytes += bytes;
  require(barrier.missing >= 0);
  if (barrier.missing == 0 && barrier.bytes == 0) {
    barrier.missing = barrier.arrivals;
    barrier.parity ^= 1;
  }
}

template <typename T>
T swizzled_element(Word first_chunk, unsigned row, unsigned element) {
  const Word address = first_chunk * 16 + row * 128 + element * sizeof(T);
  return *reinterpret_cast<const T*>(self().shared + (address ^ (address >> 7 & 7) << 4));
}

inline double tf32_product(unsigned first, unsigned second) {
  return double{__uint_as_float(first & ~0x1fffU)} * __uint_as_float(second & ~0x1fffU);
}

template <typename Sums, int tiles>
void register_product(bool adds, Sums (&sums)[tiles], const unsigned (&left)[4], Word right) {
  for (unsigned tile = 0; tile < tiles; ++tile) {
    if (!adds) {
      sums[tile] = {};
    }
    const auto weight = [&](unsigned element) {
      return swizzled_element<unsigned>(right, tile * 8 + lane() / 4, element);
    };
    multiply(sums[tile].value, left, {weight(lane() % 4), weight(lane() % 4 + 4)}, tf32_product);
  }
}

template <auto product, typename Sums, int tiles>
void warpgroup_product(Sums (&sums)[tiles], Word left, Word right) {
  const auto run = [](const Deferred& work) {
    for (unsigned number = 0; number < 4 * tiles; ++number) {
      const unsigned row = threadIdx.x / 32 % 4 * 16 + lane() / 4 + number / 2 % 2 * 8;
      const unsigned column = number / 4 * 8 + lane() % 4 * 2 + number % 2;
      auto& result = static_cast<Sums*>(work.target)[number / 4].value[number % 4];
      double sum = result;
      for (unsigned word = 0; word < 8; ++word) {
        sum += product(swizzled_element<unsigned>(work.first, row, word),
                       swizzled_element<unsigned>(work.second, column, word));
      }
      assign(result, sum);
    }
  };
  self().defer(Queue::products, {run, &sums, left, right});
}

/// For an instruction that ends in its operands' types, and then a space.
constexpr auto product_named(const char* text) {
  while (text[1] != ' ') {
    ++text;
  }
  return *text == '8' ? byte_product : (text[-3] == 'b' ? bfloat_product : half_product);
}

}  // namespace emulated

inline char* shared_memory() { return emulated::self().shared; }
inline float widen_half(unsigned short bits) { return emulated::half_value(bits); }
inline unsigned narrow_to_halves(float first, float second) {
  return emulated::half_bits(first) | emulated::half_bits(second) << 16;
}

inline unsigned narrow_to_bfloats(float first, float second) {
  return emulated::bfloat_bits(first) | emulated::bfloat_bits(second) << 16;
}

inline unsigned narrow_to_levels(float first, float second, float third, float fourth) {
  using emulated::level_bits;
  return level_bits(first) | level_bits(second) << 8 | level_bits(third) << 16 |
         level_bits(fourth) << 24;
}

inline float widen_level(unsigned word, int place) { return word >> 8 * place & 0xff; }

inline float approximate_exp2(float x) { return __builtin_exp2f(x); }
inline float approximate_reciprocal(float x) { return 1 / x; }
inline float approximate_rsqrt(float x) { return 1 / __builtin_sqrtf(x); }
inline float maximum_or_nan(float a, float b) { return a > b || a != a ? a : b; }
inline float minimum_or_nan(float a, float b) { return a < b || a != a ? a : b; }

template <typename T>
T from_lane(T value, int lane_mask) {
  return emulated::exchange(value)[emulated::lane() ^ lane_mask];
}

inline int warp_number() { return emulated::exchange(static_cast<int>(threadIdx.x / 32))[0]; }

inline void load_streaming(unsigned (&words)[2], const unsigned* address) {
  emulated::require_aligned(address, 8);
  words[0] = address[0];
  words[1] = address[1];
}

inline void prefetch_to_l2(const void* /*address*/) {}
inline void launch_dependents() {}
inline void wait_for_previous_kernel() {}

inline void copy_async(void* target, const void* source, bool wanted) {
  using namespace emulated;
  require_aligned(target, 16);
  require_aligned(source, 16);
  // The old contents may go at any time from now on.
  __builtin_memset(target, 0xff, 16);
  const auto run = [](const Deferred& work) {
    __builtin_memset(work.target, 0, 16);
    __builtin_memcpy(work.target, reinterpret_cast<const void*>(work.first), work.second);
  };
  self().defer(Queue::copies, {run, target, reinterpret_cast<Word>(source), wanted ? 16U : 0U});
}

inline void commit_copies() { emulated::self().commit(emulator::Queue::copies); }

template <int pending>
void wait_for_copies() {
  emulated::self().wait(emulator::Queue::copies, pending);
}

inline void load_matrices(unsigned (&fragment)[4], const void* row) {
  emulated::require_aligned(row, 16);
  const auto rows = emulated::exchange(static_cast<const unsigned*>(row));
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    fragment[matrix] = rows[matrix * 8 + emulated::lane() / 4][emulated::lane() % 4];
  }
}

inline void load_matrices_transposed(unsigned (&fragment)[4], const void* row) {
  emulated::require_aligned(row, 16);
  const auto rows = emulated::exchange(static_cast<const unsigned short*>(row));
  for (unsigned matrix = 0; matrix < 4; ++matrix) {
    const unsigned first = matrix * 8 + emulated::lane() % 4 * 2;
    fragment[matrix] = rows[first][emulated::lane() / 4] | rows[first + 1][emulated::lane() / 4]
                                                               << 16;
  }
}

inline void multiply_halves(float (&sums)[4], const unsigned (&left)[4],
                            const unsigned (&right)[2]) {
  emulated::multiply(sums, left, right, emulated::half_product);
}

inline void multiply_bfloats(float (&sums)[4], const unsigned (&left)[4],
                             const unsigned (&right)[2]) {
  emulated::multiply(sums, left, right, emulated::bfloat_product);
}

inline void multiply_bytes(int (&sums)[4], const unsigned (&left)[4], const unsigned (&right)[2]) {
  emulated::multiply(sums, left, right, emulated::byte_product);
}

inline void multiply_tf32(float (&sums)[4], const unsigned (&left)[4], const unsigned (&right)[2]) {
  emulated::multiply(sums, left, right, emulated::tf32_product);
}

inline void sync_cluster() { emulated::self().sync(emulator::Scope::cluster); }

template <int count>
void store_to_block(int rank, float* place, const float (&values)[count]) {
  emulated::require_aligned(place, sizeof values);
  __builtin_memcpy(emulated::in_block(rank, place), values, sizeof values);
}

inline void make_barrier(unsigned long long* barrier, int arrivals) {
  *reinterpret_cast<emulated::Barrier*>(barrier) = {0, static_cast<short>(arrivals),
                                                    static_cast<unsigned char>(arrivals), 0};
}

inline void publish_barriers() {}
inline void arrive_at(unsigned long long* barrier) { emulated::count_at(barrier, 1, 0); }
inline void arrive_in_block(int rank, unsigned long long* barrier) {
  arrive_at(emulated::in_block(rank, barrier));
}
inline void expect_bytes(unsigned long long* barrier, int bytes) {
  emulated::count_at(barrier, 1, -bytes);
}

inline void wait_at(unsigned long long* barrier, unsigned parity) {
  while (reinterpret_cast<volatile emulated::Barrier*>(barrier)->parity == parity) {
    emulated::self().yield();
  }
}

inline void copy_bulk(void* target, const void* source, int bytes, unsigned long long* barrier) {
  emulated::require_aligned(source, 16);
  __builtin_memcpy(target, source, bytes);
  emulated::count_at(barrier, 0, bytes);
}

inline void copy_to_blocks(void* target, const void* source, int bytes, unsigned long long* barrier,
                           unsigned blocks) {
  for (int rank = 0; blocks >> rank != 0; ++rank) {
    if ((blocks >> rank & 1) != 0) {
      copy_bulk(emulated::in_block(rank, target), source, bytes, emulated::in_block(rank, barrier));
    }
  }
}

inline void prefetch_tensor_map(const void* /*map*/) {}

inline void copy_pixels(void* target, const void* description, unsigned long long* barrier,
                        int channel, int x, int y, int image, int distance_x, int distance_y) {
  const auto& map = *static_cast<const emulator::TensorMap*>(description);
  const int bytes = map.element_bytes;
  for (int row = 0; row < map.rows; ++row) {
    const int position[3] = {x + distance_x, y + distance_y, image};
    const char* pixel = map.start;
    bool inside = true;
    for (int axis = 0; axis < 3; ++axis) {
      inside &= position[axis] >= 0 && position[axis] < map.extents[axis + 1];
      pixel += position[axis] * map.byte_strides[axis];
    }
    for (int byte = 0; byte < 128; ++byte) {
      const bool exists = inside && channel + byte / bytes < map.extents[0];
      static_cast<char*>(target)[row * 128 + (byte ^ row % 8 * 16)] =
          exists ? pixel[channel * bytes + byte] : 0;
    }
    if ((x += map.strides[0]) >= map.extents[1] + map.last[0]) {
      x = map.first[0];
      if ((y += map.strides[1]) >= map.extents[2] + map.last[1]) {
        y = map.first[1];
        ++image;
      }
    }
  }
  emulated::count_at(barrier, 0, map.rows * 128);
}

inline void copy_rows(void* target, const void* map, unsigned long long* barrier, int column,
                      int row) {
  copy_pixels(target, map, barrier, column, row, 0, 0, 0, 0);
}

template <int count>
void give_up_registers() {}
template <int count>
void take_registers() {}

inline void publish_to_warpgroups() {}
inline void begin_warpgroup_products() {}
inline void commit_warpgroup_products() { emulated::self().commit(emulator::Queue::products); }

template <int pending>
void wait_for_warpgroup_products() {
  emulated::self().wait(emulator::Queue::products, pending);
  __syncwarp();
}

template <typename T>
void pin(T& /*value*/) {}
template <typename T>
void pin_sum(T& /*value*/) {}

inline unsigned long long swizzled_matrix(const void* start) {
  const auto offset = static_cast<const char*>(start) - shared_memory();
  emulated::require(offset % 1024 < 128);
  return offset / 16;
}

}  // namespace tenon::ptx

#define TENON_REGISTER_PRODUCT(text, adds, sums, left, right, ...) \
  ptx::emulated::register_product(adds, sums, left, right)
#define TENON_WARPGROUP_PRODUCT(text, sums, left, right, ...) \
  ptx::emulated::warpgroup_product<ptx::emulated::product_named(text)>(sums, left, right)
