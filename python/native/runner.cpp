#include "runner.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nanobind/stl/string.h>

#include <algorithm>
#include <bit>

#include "interpreter.h"

namespace tenon::python {
namespace {

constexpr std::uintptr_t gpu_alignment = 16;
/// This one handle of CUDA's means another stream on each thread.
constexpr std::uintptr_t per_thread_stream = 2;

bool is_aligned(const Array& array) {
  return reinterpret_cast<std::uintptr_t>(array.data) % gpu_alignment == 0;
}

bool overlap(const Array& one, const Array& other) {
  const auto first = reinterpret_cast<std::uintptr_t>(one.data);
  const auto second = reinterpret_cast<std::uintptr_t>(other.data);
  return std::max(first, second) < std::min(first + one.bytes(), second + other.bytes());
}

template <typename Pointer>
std::vector<Pointer> addresses_of(const std::vector<Array>& arrays) {
  std::vector<Pointer> addresses(arrays.size());
  std::ranges::transform(arrays, addresses.begin(), &Array::data);
  return addresses;
}

/// A view of the first elements along each axis.
nb::object corner_of(const nb::object& array, const Extents& shape) {
  nb::list slices;
  for (const std::int64_t extent : shape) {
    slices.append(nb::slice(extent));
  }
  return array[nb::tuple(slices)];
}

}  // namespace

struct Runner::Call {
  /// The caller's objects, in the engine's order. They are held, since another thread may change
  /// the dictionaries. A target is null where Tenon makes the output, and all may be left out.
  std::vector<nb::object> given;
  std::vector<nb::object> targets;
  /// The input whose kind and place the outputs get.
  nb::handle like = nb::none();
  bool is_on_gpu = false;

  std::vector<Array> inputs;
  /// Inputs that have been replaced, and that queued copies may still read.
  std::vector<Array> sources;
  std::vector<Array> outputs;
  /// Those of the outputs, if they depend on the data.
  std::vector<Extents> real_shapes;

  void* stream = nullptr;
  bool is_torch_stream = false;
  /// Whether all memory stays untouched until the stream has passed this run.
  bool may_return_early = false;

  void choose_stream(std::optional<std::uintptr_t> wanted) {
    std::optional<void*> current;
    for (const std::vector<nb::object>* const objects : {&given, &targets}) {
      for (const nb::object& object : *objects) {
        if (!current && object.is_valid()) {
          current = torch_stream_of(object);
        }
      }
    }
    stream = current.value_or(std::bit_cast<void*>(wanted.value_or(0)));
    if (wanted && stream != std::bit_cast<void*>(*wanted)) {
      throw Error("PyTorch's tensors are run on its current stream, and `stream` is another")
          .hint("call the engine within `with torch.cuda.stream(...)`");
    }
    is_torch_stream = current.has_value();
    // A lane must be one stream, or two threads' runs would share a context at the same time.
    may_return_early =
        (current || wanted) && std::bit_cast<std::uintptr_t>(stream) != per_thread_stream;
  }

  /// Notes that the run uses `array`, which stands for the caller's `original` if there is one.
  void use(const Array& array, nb::handle original = {}) {
    // PyTorch keeps its memory in its stream's order. Otherwise only the caller keeps it.
    const bool is_kept = array.block == nullptr && (is_torch_stream ? is_torch_tensor(array.object)
                                                                    : array.object.is(original));
    may_return_early &= array.gpu && is_kept;
  }
};

Runner::Runner(Engine engine) : engine_(std::move(engine)), inputs_(engine_.inputs()) {
  for (const TensorInfo& output : engine_.outputs()) {
    output_names_.push_back(text_of(output.name));
  }
}

std::vector<nb::object> Runner::arrange_inputs(nb::handle inputs) const {
  std::vector<nb::object> arranged(inputs_.size());
  if (nb::isinstance<nb::dict>(inputs)) {
    for (const auto [name, array] : nb::borrow<nb::dict>(inputs)) {
      nb::object& place = arranged[engine_.find_input(name_from(name))];
      if (std::exchange(place, nb::borrow(array)).is_valid()) {
        throw Error(fmt::format("the input '{}' is given twice", name_from(name)));
      }
    }
  } else if (inputs_.size() == 1) {
    arranged.front() = nb::borrow(inputs);
  } else {
    throw Error(fmt::format("the engine has {} inputs, so they need their names", inputs_.size()));
  }
  for (std::size_t number = 0; number < arranged.size(); ++number) {
    if (!arranged[number].is_valid()) {
      throw Error(fmt::format("the input '{}' is not given", inputs_[number].name));
    }
  }
  return arranged;
}

std::vector<nb::object> Runner::arrange_targets(const nb::dict& out) const {
  std::vector<nb::object> arranged(output_names_.size());
  for (const auto entry : out) {
    const auto found =
        std::ranges::find_if(output_names_, [&](nb::handle own) { return own.equal(entry.first); });
    if (found == output_names_.end()) {
      throw Error(fmt::format("there is no output '{}'", name_from(entry.first)));
    }
    arranged[found - output_names_.begin()] = nb::borrow(entry.second);
  }
  return arranged;
}

void Runner::borrow_inputs(Call& call) const {
  const Device device = engine_.device();
  for (std::size_t number = 0; number < inputs_.size(); ++number) {
    const nb::handle given = call.given[number];
    const Array& input = call.inputs.emplace_back(
        within("input", inputs_[number].name, [&] { return borrow(given, call.stream); }));
    if (input.gpu && (device.kind != Device::Kind::cuda || *input.gpu != device.ordinal)) {
      throw Error(fmt::format("the input '{}' is on cuda:{}, but the engine is on {}",
                              inputs_[number].name, *input.gpu, device.name()));
    }
    if (number == 0 || (input.gpu && !call.is_on_gpu)) {
      call.like = given;
      call.is_on_gpu = input.gpu.has_value();
    }
    call.use(input, given);
  }
}

void Runner::fit_input(Call& call, std::size_t number) const {
  Array& input = call.inputs[number];
  const TensorInfo& wanted = inputs_[number];
  if (input.type != wanted.type && input.gpu) {
    throw Error(fmt::format("the input '{}' takes {}, not {}", wanted.name, numpy_name(wanted.type),
                            numpy_name(input.type)))
        .note("an array on a GPU is not converted");
  }
  if (input.type != wanted.type) {
    input = array_of(unlocked(
        [&] { return engine_.convert_input(static_cast<int>(number), input.as_tensor()); }));
  }
  if (call.is_on_gpu && (!input.gpu || !is_aligned(input))) {
    Array moved = allocate(call, input.type, input.shape);
    unlocked([&] { gpu_->copy(moved.data, input.data, input.bytes(), call.stream); });
    call.use(moved);
    call.sources.push_back(std::exchange(input, std::move(moved)));
  }
}

Array Runner::allocate(const Call& call, DataType type, const Extents& shape) const {
  if (!call.is_on_gpu) {
    std::optional<Array> small = allocate_small_like(call.like, type, shape);
    return small ? std::move(*small) : allocate_on_host(type, shape);
  }
  if (is_torch_tensor(call.like)) {
    return allocate_like(call.like, type, shape);
  }
  Array array{.type = type, .shape = shape, .gpu = engine_.device().ordinal};
  const std::shared_ptr<void> block = gpu_->allocate(array.bytes());
  array.data = block.get();
  array.block = block;
  return array;
}

Array Runner::borrow_target(const Call& call, nb::handle target, const TensorInfo& output) const {
  Array array = borrow_to_write(target, call.stream);
  if (array.type != output.type || array.shape != output.shape) {
    throw Error(fmt::format("it needs an array of {}{}, not {}{}", numpy_name(output.type),
                            output.shape, numpy_name(array.type), array.shape));
  }
  if (array.gpu != (call.is_on_gpu ? std::optional(engine_.device().ordinal) : std::nullopt)) {
    throw Error("it must be on the same device as the inputs");
  }
  if (array.gpu && !is_aligned(array)) {
    throw Error(fmt::format("on a GPU it must be aligned to {} bytes", gpu_alignment));
  }
  const auto overlaps = [&](const Array& other) { return overlap(array, other); };
  if (std::ranges::any_of(call.inputs, overlaps) || std::ranges::any_of(call.outputs, overlaps)) {
    throw Error("it shares memory with an input or with another output");
  }
  return array;
}

void Runner::make_outputs(Call& call, const PlanInfo& plan) const {
  call.outputs.clear();
  call.outputs.reserve(plan.outputs.size());
  for (const TensorInfo& output : plan.outputs) {
    const std::size_t number = call.outputs.size();
    const nb::handle target = number < call.targets.size() ? call.targets[number] : nb::handle();
    call.outputs.push_back(
        target ? within("output", output.name, [&] { return borrow_target(call, target, output); })
               : allocate(call, output.type, output.shape));
    call.use(call.outputs.back(), target);
  }
}

/// Returns the elements of the plan's further output, if sizes depend on the data.
std::vector<std::int64_t> Runner::execute(Context& context, const Call& call) const {
  const auto inputs = addresses_of<const void*>(call.inputs);
  const auto outputs = addresses_of<void*>(call.outputs);
  const bool has_sizes = outputs.size() > output_names_.size();
  std::vector<std::int64_t> sizes(has_sizes ? call.outputs.back().shape.front() : 0);
  if (!call.is_on_gpu) {
    context.run(inputs, outputs);
    std::copy_n(static_cast<const std::int64_t*>(outputs.back()), sizes.size(), sizes.begin());
    return sizes;
  }
  context.enqueue(inputs, outputs, call.stream);
  if (has_sizes) {
    gpu_->copy(sizes.data(), outputs.back(), call.outputs.back().bytes(), call.stream);
  }
  if (has_sizes || !call.may_return_early) {
    gpu_->synchronize(call.stream);
  }
  return sizes;
}

void Runner::run_in(Context& context, Call& call) const {
  std::vector<Extents> shapes(call.inputs.size());
  std::ranges::transform(call.inputs, shapes.begin(), &Array::shape);
  if (!context.is_ready_for(shapes)) {
    unlocked([&] { context.set_input_shapes(shapes); });
  }
  // A size that has no upper bound may outgrow its plan, and the run is then repeated.
  std::optional<std::vector<Extents>> real_shapes;
  while (!real_shapes) {
    make_outputs(call, context.plan());
    real_shapes = unlocked([&] {
      const std::vector<std::int64_t> sizes = execute(context, call);
      const bool is_static = call.outputs.size() == output_names_.size();
      return is_static ? std::vector<Extents>() : context.output_shapes(sizes);
    });
  }
  call.real_shapes = std::move(*real_shapes);
}

void Runner::run_in_lane(Call& call) {
  const Lane lane = call.is_on_gpu ? Lane(call.stream) : std::nullopt;
  std::list<Idle> taken;
  if (const auto found = std::ranges::find(idle_, lane, &Idle::lane); found != idle_.end()) {
    taken.splice(taken.begin(), idle_, found);
  } else {
    taken.push_back({lane, unlocked([&] { return engine_.make_context(); })});
  }
  const auto give_back = [&] {
    idle_.splice(idle_.begin(), taken);
    // Streams come and go, and the memory of their contexts must not pile up.
    constexpr std::size_t max_idle = 32;
    if (idle_.size() > max_idle) {
      taken.splice(taken.begin(), idle_, std::prev(idle_.end()));
    }
  };
  try {
    run_in(taken.front().context, call);
  } catch (const Error&) {
    give_back();
    throw;
  }
  give_back();
}

nb::dict Runner::run(nb::handle inputs, const std::optional<nb::dict>& out,
                     std::optional<std::uintptr_t> stream) {
  Call call{.given = arrange_inputs(inputs)};
  if (out) {
    call.targets = arrange_targets(*out);
  }
  if (engine_.device().kind == Device::Kind::cuda) {
    call.choose_stream(stream);
  }
  borrow_inputs(call);
  if (call.is_on_gpu && !gpu_) {
    gpu_.emplace(engine_.device().ordinal);
  }
  for (std::size_t number = 0; number < inputs_.size(); ++number) {
    fit_input(call, number);
  }
  run_in_lane(call);

  nb::dict results;
  for (std::size_t number = 0; number < output_names_.size(); ++number) {
    const Array& output = call.outputs[number];
    const nb::object array = output.block ? export_like(call.like, output) : output.object;
    const bool is_whole = call.real_shapes.empty() || call.real_shapes[number] == output.shape;
    results[output_names_[number]] = is_whole ? array : corner_of(array, call.real_shapes[number]);
  }
  return results;
}

}  // namespace tenon::python
