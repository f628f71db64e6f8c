#include "lowering/storage.h"

#include <ranges>

#include "ir/levels.h"
#include "ir/rearrange.h"

namespace tenon {

using Role = Buffer::Role;

Storage::Storage(const Graph& graph, const Grouping& grouping, const Layouts& layouts,
                 Schedule& schedule)
    : grouping_(grouping), schedule_(schedule), group_stores_(grouping.groups.size()) {
  for (const Value input : graph.inputs()) {
    homes_[input.node] = {add_buffer(Role::input, input.element(), *input.node),
                          row_major_offset(input.shape())};
    ++schedule.input_count;
  }
  for (const Value output : graph.output_values()) {
    schedule.output_shapes.push_back(to_extents(output.shape()));
    request(*output.node, {add_buffer(Role::output, output.element(), *output.node),
                           row_major_offset(output.shape())});
  }
  // Outermost first, so that a concatenation within another finds its place made.
  for (const Group& group : grouping.groups | std::views::reverse) {
    const Node& node = *group.leader;
    if (node.as<Concat>() == nullptr) {
      continue;
    }
    if (!homes_.contains(&node)) {
      homes_[&node] = {add_activation(node), dense_offset(node.shape(), layouts.at(&node))};
    }
    place_parts(node);
  }
}

Placement Storage::home(const Node& node) {
  if (const auto found = homes_.find(&node); found != homes_.end()) {
    return found->second;
  }
  if (const auto* const constant = node.as<Constant>()) {
    const int buffer = add_buffer(Role::constant, node.type().element, node, constant->value);
    return homes_[&node] = {buffer, row_major_offset(node.shape())};
  }
  const Placement placement{add_activation(node), grouping_.members.at(&node).natural_offset};
  request(node, placement);
  return placement;
}

Placement Storage::in_order(const Node& node, const AxisOrder& order, bool widens) {
  const Expr offset = dense_offset(node.shape(), order);
  const DataType type = widens ? DataType::f32 : node.type().element;
  const bool is_half = compute_type(node.type().element) != node.type().element && is_real(type);
  const auto suits = [&](const Placement& home) {
    const DataType stored = schedule_.buffers[home.buffer].type;
    return home.offset == offset &&
           (holds_levels(node) ? stored == DataType::u8 : !is_half || stored == type);
  };
  if (const auto found = homes_.find(&node); found != homes_.end() && suits(found->second)) {
    return found->second;
  }
  const auto [known, is_new] = ordered_.try_emplace({&node, order, widens}, Placement{-1, offset});
  if (!is_new) {
    return known->second;
  }
  if (const auto* const constant = node.as<Constant>()) {
    const Tensor data =
        rearrange(constant->value, IndexMap::transpose(node.shape(), order), 0, type);
    known->second.buffer = add_buffer(Role::constant, type, node, data);
  } else {
    known->second.buffer = widens ? add_buffer(Role::activation, type, node) : add_activation(node);
    request(node, known->second);
  }
  return known->second;
}

int Storage::add_buffer(Role role, DataType type, const Node& node, Tensor data) {
  schedule_.buffers.push_back(
      {role, type, element_count(node.shape()).constant(), std::move(data)});
  return count_of(schedule_.buffers) - 1;
}

int Storage::add_activation(const Node& node) {
  const DataType type = node.type().element;
  const DataType real = holds_levels(node) ? DataType::u8 : schedule_.real_storage;
  return add_buffer(Role::activation, type == DataType::f32 ? real : type, node);
}

void Storage::request(const Node& node, const Placement& placement) {
  const bool is_concat = node.as<Concat>() != nullptr;
  if (is_concat && homes_.try_emplace(&node, placement).second) {
    return;
  }
  const Membership* const member = grouping_.membership(&node);
  if (member == nullptr) {
    if (!request_repeats(node, placement)) {
      copies_.push_back({&node, placement});
    }
    return;
  }
  group_stores_[member->group].push_back({&node, placement});
  // Readers can share this copy if it suits them as well as one of their own would.
  const int rank = node.type().rank();
  const auto innermost = [&](const Expr& offset) {
    const std::optional<Extents> strides = linear_strides(offset, rank);
    return strides ? std::ranges::find(*strides, 1) - strides->begin() : -1;
  };
  const bool natural = placement.offset == member->natural_offset ||
                       (innermost(placement.offset) >= 0 &&
                        innermost(placement.offset) == innermost(member->natural_offset));
  const bool narrower_exists = schedule_.buffers[placement.buffer].role == Role::output &&
                               schedule_.real_storage != DataType::f32;
  if (natural && !narrower_exists) {
    homes_.try_emplace(&node, placement);
  }
}

bool Storage::request_repeats(const Node& node, const Placement& placement) {
  constexpr int64_t max_repeats = 16;
  const auto* const view = node.as<View>();
  const Node* const source = view != nullptr ? node.operands[0].node : nullptr;
  const Membership* const member = grouping_.membership(source);
  if (member == nullptr || source->type().rank() != node.type().rank() ||
      element_count(source->shape()) == 0) {
    return false;
  }
  IndexMap upsampling = IndexMap::identity(node.shape());
  Shape factors;
  for (int axis = 0; axis < node.type().rank(); ++axis) {
    const Expr& factor = factors.emplace_back(max(node.shape()[axis] / source->shape()[axis], 1));
    upsampling.source[axis] = upsampling.source[axis] / factor;
    upsampling.shape[axis] = source->shape()[axis] * factor;
  }
  const int64_t repeats = element_count(factors).constant();
  if (view->map != upsampling || repeats > max_repeats) {
    return false;
  }
  for (int64_t repeat = 0; repeat < repeats; ++repeat) {
    std::vector<Expr> position = delinearize(repeat, factors);
    for (int axis = 0; axis < node.type().rank(); ++axis) {
      position[axis] += Expr::index(axis, source->shape()[axis]) * factors[axis];
    }
    group_stores_[member->group].push_back(
        {source, {placement.buffer, at_position(placement.offset, position)}});
  }
  return true;
}

void Storage::place_parts(const Node& concat) {
  const int axis = concat.as<Concat>()->axis;
  const Placement whole = homes_.at(&concat);
  Expr start = 0;
  for (const Value part : concat.operands) {
    IndexMap within = IndexMap::identity(part.shape());
    within.source[axis] += start;
    request(*part.node, {whole.buffer, within.apply(whole.offset)});
    start += part.shape()[axis];
  }
}

}  // namespace tenon
