// Every instruction that C++ cannot spell. No other kernel header holds assembly, so the tests can
// run all of them on the CPU by replacing this one.
#pragma once

namespace tenon::ptx {

inline char* shared_memory() {
  extern __shared__ __align__(1024) char block_memory[];
  return block_memory;
}

inline unsigned shared_address(const void* pointer) {
  return static_cast<unsigned>(__cvta_generic_to_shared(pointer));
}

inline float widen_half(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

/// Two halves in a word, the first in the low bits.
inline unsigned narrow_to_halves(float first, float second) {
  unsigned pair;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
#else
  asm("{.reg .f16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(pair)
      : "f"(first), "f"(second));
#endif
  return pair;
}

/// The same for bfloat16, from sm_80 on.
inline unsigned narrow_to_bfloats(float first, float second) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(first), "f"(second));
  return pair;
}

/// Four levels in a word, the first in the low bits.
inline unsigned narrow_to_levels(float first, float second, float third, float fourth) {
  unsigned word;
  asm("{.reg .s32 a, b, c, d; .reg .b32 high; cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; "
      "cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4; cvt.pack.sat.u8.s32.b32 high, d, c, 0; "
      "cvt.pack.sat.u8.s32.b32 %0, b, a, high;}"
      : "=r"(word)
      : "f"(first), "f"(second), "f"(third), "f"(fourth));
  return word;
}

/// As the last digits of 2^23, a byte needs no conversion, which has an eighth of the rate.
inline float widen_level(unsigned word, int place) {
  return __uint_as_float(__byte_perm(word, 0x4b000000U, 0x7440U + place)) - 0x1p23F;
}

inline float approximate_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float approximate_reciprocal(float x) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float approximate_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

inline float maximum_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a > b || a != a ? a : b;
#endif
}

inline float minimum_or_nan(float a, float b) {
#if __CUDA_ARCH__ >= 800
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
#else
  return a < b || a != a ? a : b;
#endif
}

/// The value that another lane of the warp holds. All 32 must call it.
template <typename T>
T from_lane(T value, int lane_mask) {
  return static_cast<T>(__shfl_xor_sync(0xffffffffU, value + 0, lane_mask));
}

/// The warp's place in its block, in a way that tells the compiler that all lanes agree.
inline int warp_number() { return __shfl_sync(0xffffffffU, static_cast<int>(threadIdx.x / 32), 0); }

/// Loads two words of a constant that no other thread of the block needs.
inline void load_streaming(unsigned (&words)[2], const unsigned* address) {
  asm volatile("ld.global.nc.L1::no_allocate.v2.u32 {%0, %1}, [%2];"
               : "=r"(words[0]), "=r"(words[1])
               : "l"(address));
}

inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

/// Lets the next kernel start its prologue, once every block has called this.
inline void launch_dependents() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

/// Returns when the previous kernel has finished and its writes can be seen.
inline void wait_for_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/// Starts copying 16 bytes to shared memory, or zeros if not `wanted`.
inline void copy_async(void* target, const void* source, bool wanted) {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(target)),
               "l"(source), "r"(wanted ? 16 : 0));
#else
  *static_cast<uint4*>(target) = wanted ? *static_cast<const uint4*>(source) : uint4{};
#endif
}

inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

/// Waits until at most `pending` of this thread's committed groups are still under way.
template <int pending>
void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(pending) : "memory");
#endif
}

/// Loads four matrices of 8 rows of 16 bytes. Lane `i` names row `i % 8` of matrix `i / 8`.
inline void load_matrices(unsigned (&fragment)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
               : "r"(shared_address(row)));
}

/// The same, with each matrix of halves transposed.
inline void load_matrices_transposed(unsigned (&fragment)[4], const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
               : "r"(shared_address(row)));
}

/// Adds a 16x16 by 16x8 product of halves.
inline void multiply_halves(float (&sums)[4], const unsigned (&left)[4],
                            const unsigned (&right)[2]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
#else
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
        "{%0, %1, %2, %3};"
        : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
        : "r"(left[2 * half]), "r"(left[2 * half + 1]), "r"(right[half]));
  }
#endif
}

/// The same for bfloat16, from sm_80 on.
inline void multiply_bfloats(float (&sums)[4], const unsigned (&left)[4],
                             const unsigned (&right)[2]) {
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

/// Adds a 16x32 by 32x8 product of unsigned bytes and signed ones. From sm_80 on.
inline void multiply_bytes(int (&sums)[4], const unsigned (&left)[4], const unsigned (&right)[2]) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.u8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

/// Adds a 16x8 by 8x8 product of floats, of which only the upper 19 bits count. From sm_80 on.
inline void multiply_tf32(float (&sums)[4], const unsigned (&left)[4], const unsigned (&right)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, "
      "{%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]));
}

// The rest is for sm_90 alone.

/// A barrier for all blocks of a cluster, which also orders their shared memory.
inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

/// The same place in the shared memory of another block of the cluster.
inline unsigned address_in_block(int rank, const void* place) {
  unsigned remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;"
      : "=r"(remote)
      : "r"(shared_address(place)), "r"(rank));
  return remote;
}

inline void store_to_block(int rank, float* place, const float (&values)[1]) {
  asm volatile("st.shared::cluster.f32 [%0], %1;" ::"r"(address_in_block(rank, place)),
               "f"(values[0])
               : "memory");
}

inline void store_to_block(int rank, float* place, const float (&values)[2]) {
  asm volatile("st.shared::cluster.v2.f32 [%0], {%1, %2};" ::"r"(address_in_block(rank, place)),
               "f"(values[0]), "f"(values[1])
               : "memory");
}

inline void store_to_block(int rank, float* place, const float (&values)[4]) {
  asm volatile(
      "st.shared::cluster.v4.f32 [%0], {%1, %2, %3, %4};" ::"r"(address_in_block(rank, place)),
      "f"(values[0]), "f"(values[1]), "f"(values[2]), "f"(values[3])
      : "memory");
}

// A barrier in shared memory completes a phase once `arrivals` have come and all expected bytes
// too.

inline void make_barrier(unsigned long long* barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(barrier)),
               "r"(arrivals)
               : "memory");
}

inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster; fence.proxy.async.shared::cta;" ::: "memory");
}

inline void arrive_at(unsigned long long* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(barrier))
               : "memory");
}

inline void arrive_in_block(int rank, unsigned long long* barrier) {
  asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(address_in_block(rank, barrier))
               : "memory");
}

/// Also counts as an arrival.
inline void expect_bytes(unsigned long long* barrier, int bytes) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(barrier)),
      "r"(bytes)
      : "memory");
}

/// Returns once the phase of this parity is complete. A new barrier has just completed an odd one.
inline void wait_at(unsigned long long* barrier, unsigned parity) {
  asm volatile(
      "{.reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @!done "
      "bra again;}" ::"r"(shared_address(barrier)),
      "r"(parity)
      : "memory");
}

// The copy engine's transfers to shared memory, which count their bytes at a barrier.

inline void copy_bulk(void* target, const void* source, int bytes, unsigned long long* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(target)),
      "l"(source), "r"(bytes), "r"(shared_address(barrier))
      : "memory");
}

/// To the same place in each block of the cluster that has a bit in `blocks`.
inline void copy_to_blocks(void* target, const void* source, int bytes, unsigned long long* barrier,
                           unsigned blocks) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster [%0], "
      "[%1], %2, [%3], %4;" ::"r"(shared_address(target)),
      "l"(source), "r"(bytes), "r"(shared_address(barrier)),
      "h"(static_cast<unsigned short>(blocks))
      : "memory");
}

inline void prefetch_tensor_map(const void* map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(map) : "memory");
}

inline void copy_rows(void* target, const void* map, unsigned long long* barrier, int column,
                      int row) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%3, "
      "%4}], [%2];" ::"r"(shared_address(target)),
      "l"(map), "r"(shared_address(barrier)), "r"(column), "r"(row)
      : "memory");
}

/// The pixel at one distance from the corner of each window, from the window at (x, y, image) on.
inline void copy_pixels(void* target, const void* map, unsigned long long* barrier, int channel,
                        int x, int y, int image, unsigned short distance_x,
                        unsigned short distance_y) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], "
      "[%1, {%3, %4, %5, %6}], [%2], {%7, %8};" ::"r"(shared_address(target)),
      "l"(map), "r"(shared_address(barrier)), "r"(channel), "r"(x), "r"(y), "r"(image),
      "h"(distance_x), "h"(distance_y)
      : "memory");
}

template <int count>
void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(count));
}

template <int count>
void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(count));
}

/// Makes this thread's writes to shared memory visible to warpgroup products.
inline void publish_to_warpgroups() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

inline void begin_warpgroup_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

inline void commit_warpgroup_products() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

template <int pending>
void wait_for_warpgroup_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}

/// Keeps the compiler from moving accesses to a register across the start or the end of a product.
inline void pin(float& value) { asm volatile("" : "+f"(value)::"memory"); }
inline void pin(unsigned& value) { asm volatile("" : "+r"(value)::"memory"); }
inline void pin_sum(int& value) { asm volatile("" : "+r"(value)::"memory"); }
inline void pin_sum(float& value) { pin(value); }
/// Keeps it from taking a number apart, or from working with it early.
inline void pin(int& value) { asm volatile("" : "+r"(value)); }
inline void pin(long long& value) { asm volatile("" : "+l"(value)); }

/// Describes rows of 128 bytes, swizzled in groups of 8, from a place in the first row on.
inline unsigned long long swizzled_matrix(const void* start) {
  constexpr unsigned long long group_bytes = 1024;
  constexpr unsigned long long format = 1ULL << 62 | (group_bytes >> 4) << 32 | 1ULL << 16;
  return format | (shared_address(start) & 0x3ffff) >> 4;
}

}  // namespace tenon::ptx

// A warpgroup product names each of its registers, so the host spells out the text and the list.
#define TENON_REGISTER_PRODUCT(text, adds, sums, left, right, ...) \
  asm volatile(text                                                \
               : __VA_ARGS__                                       \
               : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "l"(right), "n"(adds))
#define TENON_WARPGROUP_PRODUCT(text, sums, left, right, ...) \
  asm volatile(text : __VA_ARGS__ : "l"(left), "l"(right))
