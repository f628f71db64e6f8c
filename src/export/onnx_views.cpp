// A view as the ops that a model's author would have written, or failing that as a gather.
#include <algorithm>
#include <bit>

#include "compose/views.h"
#include "export/onnx_writer.h"

namespace tenon {
namespace {

/// How one axis of the source is read.
struct AxisUse {
  /// The result's axis that it follows, or -1.
  int axis = -1;
  Expr count = 1;
  Expr first;
  /// Empty unless the positions are evenly spaced.
  std::optional<int64_t> step;
};

AxisUse use_of(const Expr& coordinate, const Shape& shape) {
  if (coordinate.axes() == 0) {
    return {.first = coordinate, .step = 1};
  }
  AxisUse use{.axis = std::countr_zero(coordinate.axes())};
  use.count = shape[use.axis];
  use.first = at_position(coordinate, Shape(shape.size()));
  const Expr moving = coordinate - use.first;
  if (moving.terms().size() == 1) {
    const int64_t step = moving.terms().front().coefficient;
    if (moving == Expr::index(use.axis, use.count) * step) {
      use.step = step;
    }
  }
  return use;
}

class ViewWriter {
 public:
  ViewWriter(OnnxWriter& writer, const View& view, const Compact& source)
      : writer_(writer), map_(view.map), fill_(view.fill), source_(source) {
    for (const Expr& coordinate : map_.source) {
      uses_.push_back(use_of(coordinate, map_.shape));
    }
  }

  Compact write() {
    const Expr count = element_count(map_.shape);
    if (count == 0 || element_count(source_.shape) == 0) {
      return {writer_.scalar(source_.tensor.type, fill_), {}};
    }
    const bool keeps_order = map_.guards.empty() &&
                             linearize(map_.source, source_.shape) == row_major_offset(map_.shape);
    // The map alone cannot tell a reshape from a prefix or a repetition of one.
    if (writer_.are_equal(element_count(source_.shape), count) &&
        (keeps_order || map_ == IndexMap::reshape(source_.shape, map_.shape))) {
      return {writer_.reshape(source_.tensor, map_.shape), map_.shape};
    }
    if (is_separable() && (map_.guards.empty() || only_pads())) {
      return arranged(read_each_axis());
    }
    if (keeps_order) {
      const OnnxTensor flat = writer_.reshape(source_.tensor, {element_count(source_.shape)});
      return {writer_.reshape(writer_.slice(flat, 0, 0, count), map_.shape), map_.shape};
    }
    return {gathered(), map_.shape};
  }

 private:
  /// Whether each axis of the source follows at most one of the result's, and has it to itself.
  bool is_separable() const {
    std::uint64_t seen = 0;
    return std::ranges::all_of(map_.source, [&](const Expr& coordinate) {
      const std::uint64_t axes = coordinate.axes();
      return std::popcount(axes) <= 1 && (std::exchange(seen, seen | axes) & axes) == 0;
    });
  }

  bool only_pads() const {
    IndexMap padding{map_.shape, map_.source};
    padding.require_within(source_.shape);
    return std::ranges::is_permutation(padding.guards, map_.guards) &&
           std::ranges::all_of(uses_, [](const AxisUse& use) { return use.step == 1; });
  }

  /// Whether an extent that may turn out to be 1 is broadcast. Padding with the edge reads alike.
  bool may_stretch(int axis) const {
    const AxisUse& use = uses_[axis];
    const Expr& extent = source_.shape[axis];
    return use.axis >= 0 && writer_.are_equal(broadcast_misfit(extent, use.count), 0) &&
           map_.source[axis] == min(Expr::index(use.axis, use.count), extent - 1);
  }

  /// Whether a source's axis may lack the one position that is read. The result is then empty, so
  /// one of its extents must follow the same symbols.
  bool may_lack_position(int axis) const {
    const AxisUse& use = uses_[axis];
    const Expr room = min(use.first, source_.shape[axis] - 1 - use.first);
    if (use.axis >= 0 || provably_nonnegative(room)) {
      return false;
    }
    Symbols deciding;
    Symbols of_result;
    collect_symbols(room, deciding);
    collect_symbols(element_count(map_.shape), of_result);
    return std::ranges::any_of(deciding,
                               [&](const std::string& name) { return of_result.contains(name); });
  }

  /// The slice at the one position that is read, or a stand-in where there is none.
  OnnxTensor slice_or_fill(const OnnxTensor& tensor, int axis) {
    const Expr& position = uses_[axis].first;
    Shape after(uses_.size());
    after[axis] = 1;
    const OnnxTensor found = writer_.slice(tensor, axis, position, position + 1);
    return writer_.slice(writer_.pad(found, Shape(after.size()), after, fill_), axis, 0, 1);
  }

  /// The elements that are read, with their axes still in the source's order.
  Compact read_each_axis() {
    Compact result = source_;
    Shape before(uses_.size());
    Shape after(uses_.size());
    for (int axis = 0; axis < count_of(uses_); ++axis) {
      const auto& [target, count, first, step] = uses_[axis];
      const Expr& extent = source_.shape[axis];
      if ((step == 1 && first == 0 && count == extent) || may_stretch(axis)) {
        continue;
      }
      result.shape[axis] = count;
      if (!map_.guards.empty()) {
        before[axis] = -first;
        after[axis] = first + count - extent;
      } else if (may_lack_position(axis)) {
        result.tensor = slice_or_fill(result.tensor, axis);
      } else if (step > 0) {
        result.tensor = writer_.slice(result.tensor, axis, first, first + count * *step, *step);
      } else if (step && (provably_nonnegative(first) || first == extent - 1)) {
        // Only from the end can the place before the first element be named.
        result.tensor =
            writer_.slice(result.tensor, axis, first, first + count * *step - extent, *step);
      } else {
        result.tensor =
            writer_.add("Gather", {result.tensor, writer_.evaluate(map_.source[axis], target + 1)},
                        {{"axis", axis}});
      }
    }
    result.tensor = writer_.pad(result.tensor, before, after, fill_);
    return result;
  }

  /// Puts the axes in the result's places, and leaves the other places to be broadcast.
  Compact arranged(Compact parts) {
    const int rank = count_of(map_.shape);
    std::vector<int> sources(rank, -1);
    for (int axis = 0; axis < count_of(uses_); ++axis) {
      if (uses_[axis].axis >= 0) {
        sources[uses_[axis].axis] = axis;
      }
    }
    // An axis of one element takes the place of another such, if there is one.
    Extents dropped;
    int free = 0;
    for (int axis = 0; axis < count_of(uses_); ++axis) {
      while (free < rank && (sources[free] >= 0 || map_.shape[free] != 1)) {
        ++free;
      }
      if (uses_[axis].axis < 0 && free < rank) {
        sources[free] = axis;
      } else if (uses_[axis].axis < 0) {
        dropped.push_back(axis);
      }
    }
    AxisOrder order;
    Extents added;
    Shape shape;
    for (const int source : sources) {
      if (source >= 0) {
        const auto dropped_before = std::ranges::lower_bound(dropped, source) - dropped.begin();
        order.push_back(source - static_cast<int>(dropped_before));
        shape.push_back(parts.shape[source]);
      } else if (!shape.empty()) {
        added.push_back(count_of(shape));
        shape.emplace_back(1);
      }
    }
    if (!dropped.empty()) {
      parts.tensor = writer_.add("Squeeze", {parts.tensor, writer_.list(to_shape(dropped))});
    }
    return {writer_.unsqueeze(writer_.transpose(parts.tensor, order), added), shape};
  }

  /// Whether an axis of the source is one of the result as it is, and nothing else follows that.
  bool passes_through(int axis, int target) const {
    const auto follows = [&](const Expr& value) { return value.depends_on(target); };
    return source_.shape[axis] == map_.shape[target] &&
           map_.source[axis] == Expr::index(target, map_.shape[target]) &&
           std::ranges::count_if(map_.source, follows) <= 1 &&
           std::ranges::none_of(map_.guards, follows);
  }

  /// The axes at either end that pass through stay out of it, which keeps the offsets few.
  OnnxTensor gathered() {
    int first = 0;
    int source_end = count_of(source_.shape);
    int end = count_of(map_.shape);
    while (first < std::min(source_end, end) && passes_through(first, first)) {
      ++first;
    }
    while (first < std::min(source_end, end) && passes_through(source_end - 1, end - 1)) {
      --source_end;
      --end;
    }
    const auto run = [&](const Shape& all) {
      return std::span(all).subspan(first, source_end - first);
    };
    Shape shape(source_.shape.begin(), source_.shape.begin() + first);
    shape.push_back(element_count(run(source_.shape)));
    shape.insert(shape.end(), source_.shape.begin() + source_end, source_.shape.end());
    const Compact table{writer_.reshape(source_.tensor, shape), shape};
    const Shape places(map_.shape.begin() + first, map_.shape.begin() + end);
    const OnnxTensor offsets = writer_.expand(
        {writer_.evaluate(linearize(run(map_.source), run(source_.shape)), end), {-1}}, places);
    if (map_.guards.empty()) {
      return writer_.add("Gather", {table.tensor, offsets}, {{"axis", first}});
    }
    OnnxTensor inside = writer_.scalar(DataType::boolean, 1);
    for (const Expr& guard : map_.guards) {
      const OnnxTensor holds =
          writer_.test("GreaterOrEqual", {writer_.evaluate(guard, end), writer_.evaluate(0)});
      inside = &guard == map_.guards.data() ? holds : writer_.test("And", {inside, holds});
    }
    return writer_.gather_or(table, first, offsets, inside, fill_);
  }

  OnnxWriter& writer_;
  const IndexMap& map_;
  double fill_;
  const Compact& source_;
  std::vector<AxisUse> uses_;
};

}  // namespace

Compact write_view(OnnxWriter& writer, const View& view, const Compact& source) {
  return ViewWriter(writer, view, source).write();
}

}  // namespace tenon
