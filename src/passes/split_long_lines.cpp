// A GPU's blocks cannot wait for each other, so one kernel scans a line with one block, and sorts
// it with blocks that each read all of it. A long line is better cut into pieces, which further
// kernels join.
#include <numeric>

#include "compose/indexing.h"
#include "compose/math.h"
#include "compose/selection.h"
#include "compose/views.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace tenon {
namespace {

constexpr int64_t max_whole_length = 1 << 14;
/// What one block sorts, and what it scans in a few rounds.
constexpr int64_t sorted_piece = 2048;
constexpr int64_t scanned_piece = 8192;
/// Each element of a merge searches every run.
constexpr int64_t max_merged_runs = 16;

/// Applies `transform` to a matrix whose rows are the lines along `axis`.
Value along_lines(Builder& builder, Value input, int axis,
                  const std::function<Value(Value)>& transform) {
  Extents order(input.rank());
  std::ranges::iota(order, 0);
  std::swap(order[axis], order.back());
  const Value swapped = transpose(builder, input, order);
  const Value lines = transform(reshape(builder, swapped, {-1, swapped.shape().back()}));
  Shape shape = swapped.shape();
  shape.back() = lines.shape().back();
  return transpose(builder, reshape(builder, lines, shape), order);
}

/// [line, piece, place], with `fill` at the end of the last piece.
Value in_pieces(Builder& builder, Value lines, int64_t pieces, double fill) {
  const Expr length = ceil_div(lines.shape()[1], pieces);
  const Value padded =
      pad(builder, lines, {0, 0}, {0, pieces * length - lines.shape()[1]}, PadMode::constant, fill);
  return reshape(builder, padded, {lines.shape()[0], pieces, length});
}

Value sort_in_pieces(Builder& builder, Value lines, bool descending, int64_t count) {
  const int64_t length = lines.shape()[1].constant();
  const int64_t longest = lines.element() == DataType::boolean ? max_whole_length : sorted_piece;
  if (length <= longest) {
    return builder.add(Sort{1, descending, count}, {lines});
  }
  const int64_t pieces = std::min(ceil_div(length, longest), max_merged_runs);
  const Value keys = in_pieces(builder, lines, pieces, last_in_order(lines.element(), descending));
  const int64_t piece_length = keys.shape()[2].constant();
  const int64_t run = std::min(count, piece_length);
  const Value order =
      sort_in_pieces(builder, reshape(builder, keys, {-1, piece_length}), descending, run);
  const Value starts =
      builder.add(Iota{{{pieces * run}, {Expr::index(0, pieces * run) / run * piece_length}}});
  const Value positions = Formula(builder, reshape(builder, order, {-1, pieces * run})) +
                          cast(builder, starts, DataType::i32);
  const Value runs =
      gather_elements(builder, reshape(builder, keys, {-1, pieces * piece_length}), positions, 1);
  return gather_elements(builder, positions, builder.add(Sort{1, descending, count, run}, {runs}),
                         1);
}

bool is_long(Value operand, int axis) {
  return is_static(operand.shape()) && element_count(operand.shape()) != 0 &&
         operand.shape()[axis].constant() > max_whole_length;
}

std::optional<Value> split_sort(Builder& builder, const Node& node) {
  const auto* const op = node.as<Sort>();
  if (op == nullptr || op->run > 1 || op->count == 0 || !is_long(node.operands[0], op->axis)) {
    return std::nullopt;
  }
  return along_lines(builder, node.operands[0], op->axis, [&](Value lines) {
    return sort_in_pieces(builder, lines, op->descending, op->count.constant());
  });
}

std::optional<Value> split_scan(Builder& builder, const Node& node) {
  const auto* const op = node.as<Scan>();
  // Totals that are stored in 16 bits would be rounded twice.
  if (op == nullptr || !is_long(node.operands[0], op->axis) ||
      compute_type(node.type().element) != node.type().element) {
    return std::nullopt;
  }
  return along_lines(builder, node.operands[0], op->axis, [&](Value lines) {
    const Expr length = lines.shape()[1];
    const Value pieces = in_pieces(builder, lines, ceil_div(length.constant(), scanned_piece),
                                   identity_of(op->combine, lines.element()));
    const Formula within(builder, scan(builder, op->combine, pieces, 2));
    const Value totals = reduce(builder, op->combine, pieces, {2}, true);
    const Value joined =
        within.call(op->combine, scan(builder, op->combine, totals, 1, {.exclusive = true}));
    return slice(builder, reshape(builder, joined, {lines.shape()[0], -1}), 1, {0, length});
  });
}

}  // namespace

void split_long_lines(Graph& graph) { rewrite(graph, {split_sort, split_scan}); }

}  // namespace tenon
