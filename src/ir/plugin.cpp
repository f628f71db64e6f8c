#include "ir/plugin.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory_resource>
#include <mutex>

namespace tenon {
namespace {

static_assert(static_cast<int>(DataType::f16) == TENON_F16 &&
              static_cast<int>(DataType::i8) == TENON_I8 &&
              static_cast<int>(DataType::boolean) == TENON_BOOL);

struct Registry {
  std::mutex mutex;
  std::map<std::pair<std::string, std::string>, PluginDefinition> entries;
};

/// Never destroyed, since a plugin's interpreter may be gone by then.
Registry& registry() {
  static auto* const only = new Registry;
  return *only;
}

/// Tenon's part in one call of a shape function.
class Inference {
 public:
  TenonDim encode(const Expr& extent) {
    if (extent.is_constant()) {
      return {extent.constant(), 0};
    }
    symbolic_.push_back(extent);
    return {count_of(symbolic_) - 1, 1};
  }

  static TenonDim combine(void* host, int32_t operation, TenonDim left, TenonDim right) noexcept {
    auto& self = *static_cast<Inference*>(host);
    TenonDim result{};
    self.noting_failure(
        [&] { result = self.encode(apply(operation, self.decode(left), self.decode(right))); });
    return result;
  }

  static void add_output(void* host, const TenonTensorType* output) noexcept {
    auto& self = *static_cast<Inference*>(host);
    self.noting_failure([&] { self.outputs_.push_back(self.decode(*output)); });
  }

  Types finish() {
    if (failure_) {
      std::rethrow_exception(failure_);
    }
    if (outputs_.empty()) {
      throw error("its shape function gives no output");
    }
    return std::move(outputs_);
  }

 private:
  /// An exception must not pass through the plugin's frames.
  template <typename Action>
  void noting_failure(const Action& action) noexcept {
    try {
      action();
    } catch (...) {
      failure_ = failure_ ? failure_ : std::current_exception();
    }
  }

  static Expr apply(int32_t operation, const Expr& left, const Expr& right) {
    if ((operation == TENON_DIM_DIVIDE || operation == TENON_DIM_MODULO) &&
        right.bounds().high <= 0) {
      throw error("its shape function divides by {}", right);
    }
    switch (operation) {
      case TENON_DIM_ADD:
        return left + right;
      case TENON_DIM_SUBTRACT:
        return left - right;
      case TENON_DIM_MULTIPLY:
        return left * right;
      case TENON_DIM_DIVIDE:
        return left / right;
      case TENON_DIM_MODULO:
        return left % right;
      case TENON_DIM_MIN:
        return min(left, right);
      case TENON_DIM_MAX:
        return max(left, right);
      default:
        throw error("its shape function asks for the unknown operation {}", operation);
    }
  }

  Expr decode(TenonDim dim) const {
    if (dim.is_symbolic == 0) {
      return dim.value;
    }
    if (dim.value < 0 || dim.value >= count_of(symbolic_)) {
      throw error("its shape function uses an extent from another call");
    }
    return symbolic_[dim.value];
  }

  TensorType decode(const TenonTensorType& output) const {
    if (output.type < 0 || output.type > TENON_BOOL || output.rank < 0 || output.rank > max_rank) {
      throw error("its shape function gives the type {} and the rank {}", output.type, output.rank);
    }
    TensorType type{static_cast<DataType>(output.type)};
    for (const TenonDim dim : std::span(output.shape, output.rank)) {
      if (type.shape.emplace_back(decode(dim)).bounds().high < 0) {
        throw error("its shape function gives the extent {}", type.shape.back());
      }
    }
    return type;
  }

  std::vector<Expr> symbolic_;
  Types outputs_;
  std::exception_ptr failure_;
};

TenonTensor raw_tensor(DataType type, const Extents& shape, const void* data) {
  return {static_cast<int32_t>(type), count_of(shape), shape.data(), const_cast<void*>(data)};
}

std::string plugin_location(const PluginSpec& spec) {
  return fmt::format("the plugin '{}'", spec.name);
}

Types without_last(Types types) {
  types.pop_back();
  return types;
}

}  // namespace

RawFields::RawFields(const std::vector<PluginField>& fields) {
  for (const PluginField& field : fields) {
    std::vector<TenonTensor>& tensors = tensors_.emplace_back();
    for (const Tensor& tensor : field.tensors) {
      tensors.push_back(raw_tensor(tensor.type(), tensor.shape(), tensor.data()));
    }
    const std::size_t count = field.kind < TENON_ATTRIBUTE_REAL    ? field.integers.size()
                              : field.kind == TENON_ATTRIBUTE_REAL ? field.reals.size()  // NOLINT
                                                                   : tensors.size();
    attributes_.push_back({field.name.c_str(), field.kind, field.is_list ? 1 : 0,
                           static_cast<int64_t>(count), field.integers.data(), field.reals.data(),
                           tensors.data()});
  }
}

// What an entry held is released outside the lock, since that runs the plugin's code.
void add_plugin(PluginDefinition definition) {
  const std::scoped_lock lock(registry().mutex);
  std::swap(registry().entries[{definition.name, definition.version}], definition);
}

bool remove_plugin(const std::string& name, const std::string& version) {
  std::unique_lock lock(registry().mutex);
  const auto removed = registry().entries.extract({name, version});
  lock.unlock();
  return !removed.empty();
}

std::vector<PluginDefinition> all_plugins() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<PluginDefinition> definitions;
  definitions.reserve(registry().entries.size());
  for (const auto& entry : registry().entries) {
    definitions.push_back(entry.second);
  }
  return definitions;
}

MissingPlugin::MissingPlugin(const std::string& name, const std::string& version)
    : Error(fmt::format("it needs version {} of the plugin '{}', which is not loaded", version,
                        name)) {
  for (const PluginDefinition& other : all_plugins()) {
    if (other.name == name) {
      note(fmt::format("version {} is loaded{}", other.version,
                       other.expand ? ", as a subgraph" : ""));
    }
  }
  hint("load its library as a plugin (command line: --plugin)");
}

PluginDefinition find_plugin(const std::string& name, const std::string& version) {
  for (PluginDefinition& definition : all_plugins()) {
    if (definition.name == name && definition.version == version) {
      return std::move(definition);
    }
  }
  throw MissingPlugin(name, version);
}

PluginInstance::PluginInstance(PluginSpec spec)
    : spec_(std::move(spec)), functions_(find_plugin(spec_.name, spec_.version).functions) {
  if (functions_ == nullptr) {
    throw MissingPlugin(spec_.name, spec_.version);
  }
  const RawFields fields(spec_.fields);
  check(functions_->create(functions_->user, fields.all().data(), count_of(fields.all()), &state_));
}

PluginInstance::~PluginInstance() { functions_->destroy(state_); }

Types PluginInstance::infer(const Types& operands) const {
  Inference host;
  std::vector<std::vector<TenonDim>> shapes;
  std::vector<TenonTensorType> inputs;
  for (const TensorType& operand : operands) {
    std::vector<TenonDim>& shape = shapes.emplace_back();
    for (const Expr& extent : operand.shape) {
      shape.push_back(host.encode(extent));
    }
    inputs.push_back({static_cast<int32_t>(operand.element), operand.rank(), shape.data()});
  }
  for (std::size_t number = 0; number < spec_.constants.size(); ++number) {
    inputs.at(spec_.constant_places.at(number)).constant = spec_.constants[number].data();
  }
  const TenonInference call{inputs.data(), count_of(inputs), &host, Inference::combine,
                            Inference::add_output};
  return located(fmt::format("with the inputs {}", fmt::join(operands, ", ")), [&] {
    check(functions_->infer(state_, &call));
    return located(plugin_location(spec_), [&] { return host.finish(); });
  });
}

int64_t PluginInstance::workspace_bytes(const TenonCall& call) const {
  int64_t bytes = 0;
  if (functions_->workspace_bytes != nullptr) {
    check(functions_->workspace_bytes(state_, &call, &bytes));
  }
  check(bytes < 0 ? "it asks for a workspace of less than nothing" : nullptr);
  return bytes;
}

void PluginInstance::check(const char* failure) const {
  if (failure != nullptr) {
    throw Error(failure).in(plugin_location(spec_));
  }
}

Types Plugin::infer(const Types& operands) const {
  if (instance == nullptr) {
    throw error("no plugin is named");
  }
  return rooms.empty() ? instance->infer(operands) : rooms;
}

BoundPlugin::Layout::Layout(Types input_types, Types output_types)
    : inputs(std::move(input_types)), outputs(std::move(output_types)) {
  for (const Types* const types : {&inputs, &outputs}) {
    for (const TensorType& type : *types) {
      shapes.push_back(to_extents(type.shape));
    }
  }
}

BoundPlugin::BoundPlugin(const Plugin& op, Types operands, Types results, const Sources& sources)
    : instance_(op.instance),
      is_padded_(!op.rooms.empty()),
      rooms_(is_padded_ ? without_last(std::move(operands)) : std::move(operands),
             std::move(results)),
      location_(describe(sources)) {
  located(location_, [&] {
    call(rooms_, {}, [&](TenonCall& raw) { workspace_bytes_ = instance_->workspace_bytes(raw); });
  });
}

void BoundPlugin::run_cpu(std::span<void* const> addresses) const {
  run(addresses, addresses[rooms_.inputs.size()], [&](TenonCall& raw) { instance_->run_cpu(raw); });
}

void BoundPlugin::run_cuda(std::span<void* const> addresses, const void* extents,
                           void* stream) const {
  run(addresses, extents, [&](TenonCall& raw) {
    raw.stream = stream;
    instance_->run_cuda(raw);
  });
}

void BoundPlugin::run(std::span<void* const> addresses, const void* extents,
                      const std::function<void(TenonCall&)>& action) const {
  located(location_, [&] {
    if (!is_padded_) {
      call(rooms_, addresses, action);
      return;
    }
    call(real_layout(extents), addresses, [&](TenonCall& raw) {
      if (instance_->workspace_bytes(raw) > workspace_bytes_) {
        throw error("it needs more workspace than it did for larger shapes")
            .in(plugin_location(instance_->spec()));
      }
      action(raw);
    });
  });
}

BoundPlugin::Layout BoundPlugin::real_layout(const void* extents) const {
  const auto* next = static_cast<const int64_t*>(extents);
  Types inputs = rooms_.inputs;
  for (TensorType& input : inputs) {
    for (Expr& extent : input.shape) {
      // A size may have outgrown its capacity, in a run that will be repeated.
      extent = std::clamp<int64_t>(*next++, 0, extent.constant());
    }
  }
  Types outputs = instance_->infer(inputs);
  const auto fits = [](const TensorType& real, const TensorType& room) {
    return real.element == room.element &&
           std::ranges::equal(to_extents(real.shape), to_extents(room.shape), std::less_equal{});
  };
  if (!std::ranges::equal(outputs, rooms_.outputs, fits)) {
    throw error("it gives {}, but for symbolic extents it gave at most {}", outputs, rooms_.outputs)
        .in(plugin_location(instance_->spec()));
  }
  return {std::move(inputs), std::move(outputs)};
}

void BoundPlugin::call(const Layout& layout, std::span<void* const> addresses,
                       const std::function<void(TenonCall&)>& action) const {
  std::array<std::byte, 1024> nearby;
  std::pmr::monotonic_buffer_resource memory(nearby.data(), nearby.size());
  std::pmr::vector<TenonTensor> tensors(&memory);
  tensors.reserve(layout.shapes.size());
  const auto add = [&](const Types& types, std::size_t place) {
    for (const TensorType& type : types) {
      tensors.push_back(raw_tensor(type.element, layout.shapes[tensors.size()],
                                   addresses.empty() ? nullptr : addresses[place++]));
    }
  };
  add(layout.inputs, 0);
  add(layout.outputs, layout.inputs.size() + (is_padded_ ? 1 : 0));
  TenonCall raw{tensors.data(), tensors.data() + layout.inputs.size(), count_of(layout.inputs),
                count_of(layout.outputs), addresses.empty() ? nullptr : addresses.back()};
  action(raw);
}

}  // namespace tenon
