// TensorFlow's Split as a plugin. Its inputs are the axis, a constant, and the tensor to cut.
#include <tenon/plugin.h>

#include <cstring>

namespace plugin = tenon::plugin;

class Split {
 public:
  explicit Split(const plugin::Attributes& attributes) : parts_(attributes.get<int>("num_split")) {}

  std::vector<plugin::TensorType> infer(const std::vector<plugin::TensorType>& inputs) const {
    plugin::require(inputs.size() == 2 && inputs[0].type == tenon::DataType::i32 &&
                        inputs[0].shape.empty() && inputs[0].constant != nullptr,
                    "expected a constant axis and a tensor");
    plugin::TensorType part = inputs[1];
    const int axis = *static_cast<const int*>(inputs[0].constant);
    plugin::Dim& extent = part.shape.at(axis < 0 ? axis + part.shape.size() : axis);
    plugin::require_equal(extent % parts_, 0, "the axis does not divide evenly");
    extent = extent / parts_;
    return {static_cast<std::size_t>(parts_), part};
  }

  void run_cpu(const plugin::Call& call) const {
    const plugin::TensorView whole = call.input(1);
    const int axis = *call.input(0).data<int>();
    const std::int64_t run = call.output(0).size(axis < 0 ? axis + whole.shape().size() : axis);
    for (std::int64_t first = 0; first < whole.size(); first += run) {
      const std::int64_t piece = first / run;
      float* const part = call.output(static_cast<int>(piece % parts_)).data<float>();
      std::memcpy(part + piece / parts_ * run, whole.data<float>() + first, run * sizeof(float));
    }
  }

 private:
  int parts_;
};

TENON_EXPORT_PLUGINS(plugin::define<Split>("Split"))
