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

template <typename Action>
decltype(auto) within(const char* role, const std::string& name, Action&& action) {
  try {
    return std::forward<Action>(action)();
  } catch (Error& failure) {
    failure.in(fmt::format("{} '{}'", role, name));
    throw;
  }
}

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
  std::vector<Array> inputs;
  std::vector<Array> outputs;
  /// Those of the outputs, if they depend on the data.
  std::vector<Extents> real_shapes;
  /// The input whose kind and place the outputs get.
  nb::handle like = nb::none();
  bool is_on_gpu = false;
  void* stream = nullptr;
  /// Whether all memory is the caller's, and stays untouched until the stream has passed this run.
  bool may_return_early = false;
  /// Arrays that have been replaced, and that queued copies may still read.
  std::vector<Array> sources;
};

Runner::Runner(Engine engine) : engine_(std::move(engine)), inputs_(engine_.inputs()) {
  for (const TensorInfo& output : engine_.outputs()) {
    output_names_.push_back(text_of(output.name));
  }
}

std::vector<nb::handle> Runner::arrange(nb::handle inputs) const {
  std::vector<nb::handle> arranged(inputs_.size());
  if (nb::isinstance<nb::dict>(inputs)) {
    for (const auto [name, array] : nb::borrow<nb::dict>(inputs)) {
      nb::handle& place = arranged[engine_.find_input(name_from(name))];
      if (std::exchange(place, array)) {
        throw Error(fmt::format("the input '{}' is given twice", name_from(name)));
      }
    }
  } else if (inputs_.size() == 1) {
    arranged.front() = inputs;
  } else {
    throw Error(fmt::format("the engine has {} inputs, so they need their names", inputs_.size()));
  }
  for (std::size_t number = 0; number < arranged.size(); ++number) {
    if (!arranged[number]) {
      throw Error(fmt::format("the input '{}' is not given", inputs_[number].name));
    }
  }
  return arranged;
}

Runner::Call Runner::start(nb::handle inputs, std::optional<std::uintptr_t> stream) const {
  const std::vector<nb::handle> given = arrange(inputs);
  const Device device = engine_.device();
  Call call{.stream = std::bit_cast<void*>(stream.value_or(0))};
  const auto borrow_input = [&](std::size_t number) {
    return within("input", inputs_[number].name,
                  [&] { return borrow(given[number], call.stream); });
  };
  // PyTorch's tensors come first, since they decide the stream that the others must be ready on.
  call.inputs.resize(given.size());
  for (std::size_t number = 0; number < given.size(); ++number) {
    if (!is_torch_tensor(given[number])) {
      continue;
    }
    call.inputs[number] = borrow_input(number);
    if (const std::optional<int> gpu = call.inputs[number].gpu) {
      call.stream = current_stream(*gpu);
      call.may_return_early = true;
    }
  }
  if (stream && call.stream != std::bit_cast<void*>(*stream)) {
    throw Error("PyTorch's tensors are run on its current stream, and `stream` is another")
        .hint("call the engine within `with torch.cuda.stream(...)`");
  }
  const bool has_torch_stream = call.may_return_early;
  call.may_return_early |= stream.has_value();
  for (std::size_t number = 0; number < given.size(); ++number) {
    Array& input = call.inputs[number];
    if (!input.object.is_valid()) {
      input = borrow_input(number);
      call.may_return_early &= !has_torch_stream;
    }
    if (input.gpu && (device.kind != Device::Kind::cuda || *input.gpu != device.ordinal)) {
      throw Error(fmt::format("the input '{}' is on cuda:{}, but the engine is on {}",
                              inputs_[number].name, *input.gpu, device.name()));
    }
    if (number == 0 || (input.gpu && !call.is_on_gpu)) {
      call.like = given[number];
      call.is_on_gpu = input.gpu.has_value();
    }
    // Another library's copy is freed as soon as this call returns.
    call.may_return_early &= has_torch_stream || input.object.is(given[number]);
  }
  return call;
}

Array Runner::allocate_on_gpu(DataType type, const Extents& shape) const {
  Array array{.type = type, .shape = shape, .gpu = engine_.device().ordinal};
  const std::shared_ptr<void> block = gpu_->allocate(array.bytes());
  array.data = block.get();
  array.block = block;
  return array;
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
    input = array_of(engine_.convert_input(static_cast<int>(number), input.as_tensor()));
  }
  if (call.is_on_gpu && (!input.gpu || !is_aligned(input))) {
    const bool is_torch = is_torch_tensor(call.like);
    Array moved = is_torch ? allocate_like(call.like, input.type, input.shape)
                           : allocate_on_gpu(input.type, input.shape);
    gpu_->copy(moved.data, input.data, input.bytes(), call.stream);
    call.may_return_early &= is_torch && input.gpu;
    call.sources.push_back(std::exchange(input, std::move(moved)));
  }
}

Array Runner::make_output(const Call& call, const TensorInfo& output, nb::handle out) const {
  const nb::object given = out.is_none() ? nb::none() : out.attr("get")(text_of(output.name));
  if (given.is_none()) {
    if (is_torch_tensor(call.like)) {
      return allocate_like(call.like, output.type, output.shape);
    }
    return call.is_on_gpu ? allocate_on_gpu(output.type, output.shape)
                          : allocate_on_host(output.type, output.shape);
  }
  return within("output", output.name, [&] {
    Array array = borrow_to_write(given, call.stream);
    if (array.type != output.type || array.shape != output.shape) {
      throw Error(fmt::format("it needs an array of {}{}, not {}{}", numpy_name(output.type),
                              output.shape, numpy_name(array.type), array.shape));
    }
    if (array.gpu != (call.is_on_gpu ? std::optional(engine_.device().ordinal) : std::nullopt)) {
      throw Error("it must be on the same device as the inputs");
    }
    const auto overlaps = [&](const Array& other) { return overlap(array, other); };
    if (std::ranges::any_of(call.inputs, overlaps) || std::ranges::any_of(call.outputs, overlaps)) {
      throw Error("it shares memory with an input or with another output");
    }
    return array;
  });
}

void Runner::run_in(Context& context, Call& call, nb::handle out) const {
  std::vector<Extents> shapes(call.inputs.size());
  std::ranges::transform(call.inputs, shapes.begin(), &Array::shape);
  if (!context.is_ready_for(shapes)) {
    unlocked([&] { context.set_input_shapes(shapes); });
  }
  const auto inputs = addresses_of<const void*>(call.inputs);
  // A size that has no upper bound may outgrow its plan, and the run is then repeated.
  for (bool fits = false; !fits;) {
    call.outputs.clear();
    for (const TensorInfo& output : context.plan().outputs) {
      const Array& made = call.outputs.emplace_back(make_output(call, output, out));
      call.may_return_early &= made.block == nullptr;
    }
    const auto outputs = addresses_of<void*>(call.outputs);
    const bool has_sizes = outputs.size() > output_names_.size();
    fits = unlocked([&] {
      std::vector<std::int64_t> sizes(has_sizes ? call.outputs.back().shape.front() : 0);
      const std::size_t size_bytes = sizes.size() * sizeof(std::int64_t);
      if (!call.is_on_gpu) {
        context.run(inputs, outputs);
        std::copy_n(static_cast<const std::int64_t*>(outputs.back()), sizes.size(), sizes.begin());
      } else {
        context.enqueue(inputs, outputs, call.stream);
        if (has_sizes) {
          gpu_->copy(sizes.data(), outputs.back(), size_bytes, call.stream);
        }
        if (has_sizes || !call.may_return_early) {
          gpu_->synchronize(call.stream);
        }
      }
      const auto real = has_sizes ? context.output_shapes(sizes) : call.real_shapes;
      call.real_shapes = real.value_or(call.real_shapes);
      return real.has_value();
    });
  }
}

nb::dict Runner::run(nb::handle inputs, nb::handle out, std::optional<std::uintptr_t> stream) {
  if (!out.is_none()) {
    for (const nb::handle name : out) {
      if (std::ranges::none_of(output_names_, [&](nb::handle own) { return own.equal(name); })) {
        throw Error(fmt::format("there is no output '{}'", name_from(name)));
      }
    }
  }
  Call call = start(inputs, stream);
  if (call.is_on_gpu && !gpu_) {
    gpu_.emplace(engine_.device().ordinal);
  }
  for (std::size_t number = 0; number < inputs_.size(); ++number) {
    fit_input(call, number);
  }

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
    run_in(taken.front().context, call, out);
  } catch (const Error&) {
    give_back();
    throw;
  }
  give_back();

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
