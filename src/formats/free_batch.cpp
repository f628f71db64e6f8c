#include "formats/free_batch.h"

#include <algorithm>
#include <set>

#include "formats/edit.h"

namespace tenon {
namespace {

/// Stands for an element of a shape that is computed.
constexpr int64_t computed = -2;

/// A shape, or a slice's ends, with the batch, or a multiple of it, as a number.
struct FixedShape {
  int node;
  int operand;
  Extents elements;
  /// Negative if the batch is in there, but no one can tell where.
  int axis;
  DataType type = DataType::i32;
  /// An input that has the batch.
  int input;
};

/// Follows the batch axis from the inputs through the graph.
class BatchTracker {
 public:
  BatchTracker(const ModelGraph& model, int64_t batch)
      : model_(model), index_(model), batch_(batch), places_(model.nodes.size()) {}

  std::vector<FixedShape> run() {
    const std::vector<std::vector<int>> readers = readers_of(model_, index_);
    std::vector<int> reached;
    for (int number = 0; number < count_of(model_.nodes); ++number) {
      if (has_batch(model_.nodes[number], batch_)) {
        places_[number] = {0, number};
        reached.push_back(number);
      }
    }
    for (std::size_t next = 0; next < reached.size(); ++next) {
      const int source = reached[next];
      for (const int reader : readers[source]) {
        if (!places_[reader] && carries(model_.nodes[reader], source)) {
          places_[reader] = {axis_after(reader, *places_[source]), places_[source]->input};
          reached.push_back(reader);
        }
      }
    }
    return std::move(fixed_);
  }

  static bool has_batch(const ModelNode& node, int64_t batch) {
    const Extents extents = declared_extents(node).value_or(Extents{-1});
    return node.op == "Placeholder" && !extents.empty() && (extents[0] == batch || extents[0] < 0);
  }

 private:
  struct Place {
    int axis;
    int input;
  };

  bool carries(const ModelNode& reader, int source) const {
    static const std::set<std::string_view> measures{"Shape", "ShapeN", "Size", "Rank"};
    static const std::set<std::string_view> views{"Reshape", "Slice", "StridedSlice"};
    const auto data = index_.find(reader.inputs.front());
    return !measures.contains(reader.op) &&
           (!views.contains(reader.op) || (data && data->node == source));
  }

  int axis_after(int number, Place place) {
    const ModelNode& node = model_.nodes[number];
    const auto* const given = node.find_attribute<int64_t>("axis");
    const int64_t axis = given != nullptr ? *given : 0;
    if (node.op == "Pack" && axis >= 0 && axis <= place.axis) {
      return place.axis + 1;
    }
    if (node.op == "Unpack" && axis >= 0 && axis < place.axis) {
      return place.axis - 1;
    }
    if (node.op == "Transpose") {
      const auto* const listed = node.find_attribute<Extents>("perm");
      const Extents order =
          listed != nullptr
              ? *listed
              : integers_behind(model_, index_, node.inputs.back()).value_or(Extents{place.axis});
      return static_cast<int>(std::ranges::find(order, place.axis) - order.begin());
    }
    if (node.op == "Reshape" && node.inputs.size() == 2) {
      note_shape(number, 1, place);
    } else if (node.op == "Conv2DBackpropInput" || node.op == "Conv3DBackpropInputV2") {
      note_shape(number, 0, place);
    } else if (model_.dialect == Dialect::tensorflow && node.inputs.size() > 2 &&
               (node.op == "Slice" || node.op == "StridedSlice")) {
      note_slice(number, place);
    }
    return place.axis;
  }

  /// Whether the input was written for any batch.
  bool was_open(Place place) const {
    return declared_extents(model_.nodes[place.input]).value_or(Extents{0})[0] < 0;
  }

  /// A slice that takes the whole batch by its size.
  void note_slice(int number, Place place) {
    const ModelNode& node = model_.nodes[number];
    const auto mask = [&](const char* name) { return attribute_or<int64_t>(node, name, 0); };
    const Extents begins = integers_behind(model_, index_, node.inputs[1]).value_or(Extents{});
    FixedShape ends{.node = number, .operand = 2, .axis = place.axis, .input = place.input};
    read_elements(node.inputs[2], ends);
    if (was_open(place) || place.axis >= std::min(count_of(begins), count_of(ends.elements))) {
      return;
    }
    const bool has_end = mask("ellipsis_mask") == 0 && mask("new_axis_mask") == 0 &&
                         ((mask("end_mask") | mask("shrink_axis_mask")) >> place.axis) % 2 == 0;
    if (has_end && begins[place.axis] == 0 && ends.elements[place.axis] == batch_) {
      fixed_.push_back(std::move(ends));
    }
  }

  void note_shape(int number, int operand, Place place) {
    FixedShape shape{.node = number, .operand = operand, .axis = place.axis, .input = place.input};
    read_elements(model_.nodes[number].inputs[operand], shape);
    const Extents& elements = shape.elements;
    const int64_t extent = place.axis < count_of(elements) ? elements[place.axis] : 0;
    const bool is_spelled =
        extent > 0 && (place.axis == 0 ? extent % batch_ == 0 : extent == batch_);
    const bool is_rigid =
        std::ranges::all_of(elements, [](int64_t element) { return element > 0; });
    if (was_open(place) && !is_rigid && extent != 1) {
      return;
    }
    if (is_spelled || (is_rigid && place.axis > 0 && !elements.empty())) {
      shape.axis = is_spelled ? place.axis : -1;
      fixed_.push_back(std::move(shape));
    }
  }

  /// Keras packs a shape from scalars, of which some may be constants.
  void read_elements(const std::string& name, FixedShape& shape) const {
    const std::optional<TensorReference> origin = origin_of(model_, index_, name);
    const bool is_packed = origin && model_.nodes[origin->node].op == "Pack";
    const Names parts = is_packed ? model_.nodes[origin->node].inputs : Names{name};
    for (const std::string& part : parts) {
      const std::optional<Extents> known = integers_behind(model_, index_, part);
      shape.elements.append_range(known.value_or(Extents{computed}));
      shape.type = known ? constant_behind(model_, index_, part)->listed.type() : shape.type;
    }
  }

  const ModelGraph& model_;
  TensorIndex index_;
  int64_t batch_;
  std::vector<std::optional<Place>> places_;
  std::vector<FixedShape> fixed_;
};

/// That of the first input that declares one. A file that declares none was exported for 1.
int64_t declared_batch(const ModelGraph& model) {
  for (const ModelNode& node : model.nodes) {
    const Extents extents = declared_extents(node).value_or(Extents{});
    if (node.op == "Placeholder" && extents.size() > 1 && extents[0] > 0) {
      return extents[0];
    }
  }
  return 1;
}

std::string freed_shape(const ModelGraph& model, const FixedShape& shape, int64_t batch,
                        NodeMaker& maker) {
  const ModelNode& node = model.nodes[shape.node];
  const auto integers = [&](const Extents& values) {
    return maker.integers(node.name, values, shape.type);
  };
  Extents elements = shape.elements;
  const int64_t extent = std::exchange(elements[shape.axis], -1);
  if (node.op == "Reshape" &&
      std::ranges::count_if(elements, [](int64_t e) { return e < 0; }) == 1) {
    return integers(elements);
  }
  // The old shape, plus a multiple of the batch's growth at that one axis.
  Extents steps(elements.size(), 0);
  steps[shape.axis] = extent / batch;
  const std::string real =
      maker.extents(node.name, name_of(model, {shape.input, 0}), {0}, shape.type);
  const std::string growth = maker.add(node.name, "Sub", {real, integers({batch})});
  return maker.add(
      node.name, "Add",
      {node.inputs[shape.operand], maker.add(node.name, "Mul", {growth, integers(steps)})});
}

}  // namespace

const ModelNode* node_that_fixes_batch(const ModelGraph& model, int64_t batch) {
  const std::vector<FixedShape> shapes = BatchTracker(model, batch).run();
  return shapes.empty() ? nullptr : &model.nodes[shapes.front().node];
}

void free_batch(ModelGraph& model) {
  const int64_t batch = declared_batch(model);
  NodeMaker maker(model);
  const std::vector<FixedShape> shapes = BatchTracker(model, batch).run();
  for (const FixedShape& shape : shapes) {
    ModelNode& node = model.nodes[shape.node];
    if (shape.axis < 0) {
      throw error("cannot tell where the batch lies in the shape {}", shape.elements)
          .hint("give that node a shape with -1 in the batch's place")
          .in(location_of(node));
    }
    node.inputs[shape.operand] = freed_shape(model, shape, batch, maker);
  }
  const auto declares_batch = [&](const ModelNode& node) {
    return BatchTracker::has_batch(node, batch) &&
           declared_extents(node).value_or(Extents{0})[0] == batch;
  };
  const bool was_fixed = !shapes.empty() || std::ranges::any_of(model.nodes, declares_batch);
  for (ModelNode& node : model.nodes) {
    if (was_fixed && BatchTracker::has_batch(node, batch)) {
      node.attributes.try_emplace(exported_batch, batch);
    }
    if (declares_batch(node)) {
      std::get<DeclaredShape>(node.attributes.at("shape")).axes.front() = {};
    }
  }
  maker.finish();
}

}  // namespace tenon
