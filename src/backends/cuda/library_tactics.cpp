// Large contractions as calls of cuBLASLt and cuDNN. The library takes the scale, the bias and the
// residual at the start of the result program; a pointwise kernel runs any rest of it in place.
#include <algorithm>

#include "backends/cuda/contraction.h"
#include "backends/cuda/library.h"
#include "ir/result_chain.h"

namespace tenon::cuda {
namespace {

using Kind = Instruction::Kind;

/// Below this, for each multiprocessor, a library cannot make up for not overlapping with others.
constexpr double min_operations = 3e7;
constexpr int cublas_algorithms = 2;

/// A load or a store whose last axis is contiguous, with every line aligned to a chunk.
struct PlainAccess {
  Argument argument;
  Extents strides;

  /// An axis of one element has no stride of its own, but libraries want one.
  static Extents with_all_strides(Extents strides, const Extents& shape) {
    strides.back() = 1;
    for (int axis = count_of(shape) - 2; axis >= 0; --axis) {
      strides[axis] = shape[axis] == 1 ? strides[axis + 1] * shape[axis + 1] : strides[axis];
    }
    return strides;
  }

  static std::optional<PlainAccess> of(const Job& job, const Program& program, DataType element) {
    const std::optional<Extents> found = program.strides_in_place();
    if (!found) {
      return std::nullopt;
    }
    const Instruction& load = *program.as_load();
    const Extents strides = with_all_strides(*found, program.shape);
    const auto size = static_cast<int64_t>(size_of(element));
    const auto is_aligned = [&](int64_t elements) { return elements * size % chunk_bytes == 0; };
    const auto is_line_apart = [&](int64_t stride) {
      return stride >= program.shape.back() && is_aligned(stride);
    };
    if (job.schedule.buffers[load.buffer].type != element || !is_aligned(load.offset.constant()) ||
        !std::all_of(strides.begin(), strides.end() - 1, is_line_apart)) {
      return std::nullopt;
    }
    return PlainAccess{{load.buffer, load.offset.constant() * size}, strides};
  }

  MatrixStrides matrix() const { return {strides[0], strides[1]}; }
};

Argument packed(const Program& load, DataType element) {
  return {.buffer = load.as_load()->buffer, .packing = Packing{load, element}};
}

/// The result program, divided between a library and a pointwise kernel.
class SplitResult {
 public:
  SplitResult(const Job& job, DataType element) : job_(job), element_(element) {
    const Program& result = job.kernel.result;
    for (const Instruction& step : result.instructions) {
      if (step.kind == Kind::store && !target_) {
        reload_ = {Kind::load, step.type, {}, {}, {}, step.buffer, step.offset};
        target_ = plain(reload_);
      }
    }
    if (!target_) {
      return;
    }
    ResultChain chain(job.schedule, result);
    epilogue_.scale = static_cast<float>(chain.take_factor());
    bias_ = chain.take_per_column(ScalarFunction::add);
    const Instruction* const residual =
        chain.take(ScalarFunction::add, [&](const Instruction& step) {
          const std::optional<PlainAccess> access = plain(step);
          return access && access->strides == target_->strides;
        });
    residual_ = residual != nullptr ? plain(*residual) : std::nullopt;
    epilogue_.adds_bias = bias_.has_value();
    epilogue_.adds_residual = residual_.has_value();
    taken_ = chain.position();
    is_whole_ = chain.is_at_end();
  }

  bool is_possible() const { return target_ && taken_ >= 0; }
  bool is_whole() const { return is_whole_; }
  const LibraryEpilogue& epilogue() const { return epilogue_; }
  MatrixStrides strides() const { return target_.value().matrix(); }

  Launch launch(const Argument& image, const Argument& filter, LibraryPart::Open open) const {
    Launch launch = is_whole_ ? Launch{} : rest();
    launch.library = {count_of(launch.arguments), std::move(open)};
    const Argument& target = target_.value().argument;
    launch.arguments.insert(launch.arguments.end(),
                            {image, filter, target, bias_ ? packed(*bias_, element_) : target,
                             residual_ ? residual_->argument : target});
    return launch;
  }

 private:
  std::optional<PlainAccess> plain(const Instruction& load) const {
    return PlainAccess::of(job_, {job_.kernel.result.shape, {load}}, element_);
  }

  Launch rest() const {
    Kernel kernel{
        .problem = Pointwise{}, .result = job_.kernel.result, .factors = job_.kernel.factors};
    kernel.result.instructions[taken_] = reload_;
    kernel.result.keep_only([](const Instruction& step) { return step.kind == Kind::store; });
    return list_tactics({job_.target, job_.schedule, kernel}).front().make();
  }

  Job job_;
  DataType element_;
  /// Where the library stores, and the load that reads it back.
  std::optional<PlainAccess> target_;
  Instruction reload_{};
  std::optional<Program> bias_;
  std::optional<PlainAccess> residual_;
  LibraryEpilogue epilogue_;
  /// The last instruction that the library covers.
  int taken_ = -1;
  bool is_whole_ = false;
};

std::vector<CudaTactic> cublas_tactics(const Job& job, const Contraction& problem, DataType element,
                                       const SplitResult& result, double microseconds) {
  const Extents image_shape{problem.groups, problem.sweep.rows(), problem.channels};
  const std::optional<PlainAccess> image = PlainAccess::of(
      job, lined_up(job.kernel.operands[0], problem.sweep).reshaped(image_shape), element);
  const Extents shape{problem.groups, problem.channels, problem.features};
  const Program by_depth = job.kernel.operands[1].reshaped(shape);
  const Program by_column = by_depth.reindexed(IndexMap::transpose(to_shape(shape), {0, 2, 1}));
  std::optional<PlainAccess> filter = PlainAccess::of(job, by_column, element);
  if (job.schedule.constant_behind(by_column) != nullptr) {
    filter = {packed(by_column, element), {problem.features * problem.channels, problem.channels}};
  }
  const bool transposed = filter.has_value();
  filter = transposed ? filter : PlainAccess::of(job, by_depth, element);
  if (!image || !filter) {
    return {};
  }
  const LibraryProduct product{.element = element,
                               .groups = problem.groups,
                               .rows = problem.sweep.rows(),
                               .depth = problem.channels,
                               .columns = problem.features,
                               .image = image->matrix(),
                               .filter = filter->matrix(),
                               .filter_is_transposed = transposed,
                               .result = result.strides(),
                               .epilogue = result.epilogue()};
  std::vector<CudaTactic> tactics;
  for (int rank = 0; rank < cublas_algorithms; ++rank) {
    const auto open = [=](const Device& device) { return plan_with_cublas(device, product, rank); };
    tactics.push_back({{fmt::format("cuBLASLt {}", rank), microseconds},
                       [=, left = image->argument, right = filter->argument] {
                         return result.launch(left, right, open);
                       }});
  }
  return tactics;
}

/// cuDNN pads both ends of an axis alike.
bool pads_evenly(const SweepAxis& axis) {
  const int64_t room = axis.input + 2 * axis.padding - axis.extent_under(1);
  return axis.padding >= 0 && room >= 0 && room / axis.stride + 1 == axis.output;
}

std::vector<CudaTactic> cudnn_tactics(const Job& job, const Contraction& problem, DataType element,
                                      const SplitResult& result, double microseconds) {
  const std::optional<PlainAccess> image = PlainAccess::of(job, job.kernel.operands[0], element);
  const Program& filter = job.kernel.operands[1];
  if (!image || problem.groups != 1 || !problem.sweep.is_planar() ||
      !std::ranges::all_of(problem.sweep.axes, pads_evenly) || !result.epilogue().adds_bias ||
      job.schedule.constant_behind(filter) == nullptr) {
    return {};
  }
  const LibraryConvolution convolution{element,
                                       problem,
                                       {image->strides[1], image->strides[3], image->strides[4]},
                                       result.strides().row,
                                       result.epilogue()};
  const Argument weights =
      packed(filter.reindexed(IndexMap::transpose(to_shape(filter.shape), {0, 3, 1, 2})), element);
  const auto open = [=](const Device& device) { return plan_with_cudnn(device, convolution); };
  return {{{"cuDNN", microseconds},
           [=, left = image->argument] { return result.launch(left, weights, open); }}};
}

}  // namespace

std::vector<CudaTactic> library_tactics(const Job& job, const Contraction& problem) {
  const double operations = operations_of(job.kernel);
  const Instruction* const load = job.kernel.operands[0].as_load();
  if (operations < min_operations * job.target.multiprocessors || load == nullptr ||
      problem.row_epsilon || job.kernel.follows_batch) {
    return {};
  }
  // Sums that are stored in FP32 are also multiplied in it, without tensor cores.
  const DataType element = job.schedule.buffers[load->buffer].type;
  const bool of_bfloats = element == DataType::bf16 && problem.sweep.taps() == 1;
  if (element != DataType::f16 && element != DataType::f32 &&
      !(of_bfloats && job.kernel.factors == element)) {
    return {};
  }
  const SplitResult result(job, element);
  if (!result.is_possible()) {
    return {};
  }
  constexpr double float_operations_per_cycle = 256;
  const double per_cycle = element != DataType::f32 ? job.target.half_operations_per_cycle()
                                                    : float_operations_per_cycle;
  const double multiplying = operations / (0.8 * per_cycle * job.target.multiprocessors);
  const double moving = memory_cycles(job);
  // Nothing overlaps with a library's kernel, and the rest of the program is one more pass.
  constexpr double starting = 4000;
  constexpr double starting_rest = 2000;
  const double cycles = soft_maximum({multiplying, moving}) + starting +
                        (result.is_whole() ? 0 : starting_rest + moving);
  const auto tactics = problem.sweep.taps() == 1 ? cublas_tactics : cudnn_tactics;
  return tactics(job, problem, element, result, cycles_to_microseconds(cycles));
}

}  // namespace tenon::cuda
