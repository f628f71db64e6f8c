#pragma once

#include <string>
#include <string_view>

#include "backends/cuda/launch.h"

namespace tenon::cuda {

/// The C++ name of the type that stores `type`.
std::string_view type_name(DataType type);
/// The same, where the elements are floats: a byte then holds a level.
std::string_view real_type_name(DataType type);
/// A C++ expression for `value` in the compute type of `type`.
std::string literal(double value, DataType type);

/// Sizes in the specialised kernels' configurations are ints, with room to spare.
constexpr int64_t max_config_size = int64_t{1} << 28;
bool fits_in_int(const Sweep& sweep);
/// An initialiser of the device's SweepAxis.
std::string axis_text(const SweepAxis& axis);

/// The widest pack, a power of two up to `limit`, that divides a program's last axis.
int widest_pack(const Program& program, int limit);

/// How a kernel is started.
struct Grid {
  int64_t blocks;
  int threads;
  int shared_bytes = 0;
  /// Blocks in a cluster.
  int cluster = 1;
  /// Blocks that should fit on a multiprocessor together, which caps their registers.
  int resident_blocks = 1;
  /// By default each cluster is a band.
  std::optional<Bands> bands;
};

/// Collects the generated part of one kernel: its fused programs and the call of its template.
class KernelSource {
 public:
  explicit KernelSource(const Job& job) : schedule_(job.schedule), factors_(job.kernel.factors) {}

  /// Defines the struct `name` for a program, as kernels/basics.cuh describes it. The last axis is
  /// padded with zeros to whole packs. The struct is direct if it only loads packs of `copied`.
  void add_program(std::string_view name, const Program& program, int width,
                   std::optional<DataType> copied = std::nullopt);
  /// The same for a program that only loads from a constant, which is first packed densely.
  void add_packed_program(std::string_view name, const Packing& packing, int width);
  /// Returns the argument's number.
  int add_packed(const Packing& packing);
  /// Defines the struct `Combine`, with `identity` and `apply`.
  void add_combine(ScalarFunction combine, DataType type);
  /// Gives the kernel `parameters.tensor_map`.
  void set_tensor_map(TensorMap map) { tensor_map_ = std::move(map); }
  void add_definition(std::string_view text) { definitions_ += text; }

  /// `call` is a statement that may use `parameters`; `header` is a file of the kernels folder.
  Launch finish(std::string_view header, std::string_view call, const Grid& grid);

 private:
  int argument_for(int buffer, int64_t byte_offset);

  const Schedule& schedule_;
  DataType factors_;
  std::vector<Argument> arguments_;
  std::optional<TensorMap> tensor_map_;
  std::string definitions_;
  /// A bound on every offset and count in the kernel.
  int64_t largest_index_ = 0;
};

}  // namespace tenon::cuda
