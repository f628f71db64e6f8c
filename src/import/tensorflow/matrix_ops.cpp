// TensorFlow's diagonals, and its cross product.
#include "compose/views.h"
#include "import/importers.h"

namespace tenon {
namespace {

/// Reads the source only where two coordinates are equal.
void require_same(IndexMap& map, const Expr& left, const Expr& right) {
  map.require(left - right);
  map.require(right - left);
}

Value import_diag(Builder& builder, const NodeReader& node) {
  const Value diagonal = node.input(0);
  IndexMap map{diagonal.shape()};
  map.shape.insert(map.shape.end(), diagonal.shape().begin(), diagonal.shape().end());
  const std::vector<Expr> at = index_variables(map.shape);
  for (int axis = 0; axis < diagonal.rank(); ++axis) {
    map.source.push_back(at[axis]);
    require_same(map, at[axis], at[diagonal.rank() + axis]);
  }
  return builder.view(diagonal, map);
}

Value import_diag_part(Builder& builder, const NodeReader& node) {
  const Value square = node.input(0);
  const int half = square.rank() / 2;
  IndexMap map = IndexMap::identity({square.shape().begin(), square.shape().begin() + half});
  for (int axis = 0; axis < half; ++axis) {
    builder.require_equal(map.shape[axis], square.shape()[half + axis],
                          [&] { return error("{} has no diagonal", square); });
    map.source.push_back(map.source[axis]);
  }
  return builder.view(square, map);
}

/// How far above the main diagonal the wanted one lies. The first versions have no such input.
int64_t read_offset(const NodeReader& node, int number) {
  const Extents band = node.has_input(number) ? node.integers(number) : Extents{0};
  if (band.empty() || band.front() != band.back()) {
    throw error("only one diagonal at a time is supported, not the band {}", band);
  }
  return band.front();
}

/// `matrices` with one diagonal replaced.
Formula with_diagonal(Builder& builder, Value matrices, Value diagonals, int64_t offset) {
  IndexMap map = IndexMap::identity(matrices.shape());
  const int rows = normalize_axis(-2, matrices.rank());
  const Expr row = map.source[rows];
  const Expr column = map.source[rows + 1];
  map.source.erase(map.source.begin() + rows + (offset >= 0 ? 1 : 0));
  require_same(map, row + offset, column);
  if (diagonals.rank() != rows + 1) {
    throw error("{} are no diagonals of {}", diagonals, matrices);
  }
  map.require_within(diagonals.shape());
  const Value is_on =
      builder.view(builder.scalar(DataType::boolean, 1), {map.shape, {}, map.guards});
  return where({builder, is_on}, builder.view(diagonals, map), matrices);
}

Formula import_matrix_diag(Builder& builder, const NodeReader& node) {
  const Value diagonals = node.input(0);
  const int64_t offset = read_offset(node, 1);
  const Expr length = diagonals.shape()[normalize_axis(-1, diagonals.rank())];
  const auto given = [&](int number) {
    return node.has_input(number) ? node.dimensions(number).at(0) : -1;
  };
  const bool is_square = given(2) == -1 && given(3) == -1;
  const auto extent = [&](int number, int64_t shift) {
    const Expr least = length + (is_square ? std::abs(offset) : std::max<int64_t>(shift, 0));
    return given(number) == -1 ? least : given(number);
  };
  Shape shape = diagonals.shape();
  shape.back() = extent(2, -offset);
  shape.push_back(extent(3, offset));
  const Value padding = node.has_input(4) ? node[4] : node[0].number(0);
  return with_diagonal(builder, broadcast_to(builder, padding, shape), diagonals, offset);
}

Formula import_set_diag(Builder& builder, const NodeReader& node) {
  return with_diagonal(builder, node.input(0), node.input(1), read_offset(node, 2));
}

Value import_matrix_diag_part(Builder& builder, const NodeReader& node) {
  Shape shape = node.input(0).shape();
  const int rows = normalize_axis(-2, count_of(shape));
  const int64_t offset = read_offset(node, 1);
  const int64_t first_row = std::max<int64_t>(-offset, 0);
  const int64_t first_column = std::max<int64_t>(offset, 0);
  shape[rows] = max(min(shape[rows] - first_row, shape.back() - first_column), 0);
  shape.pop_back();
  IndexMap map = IndexMap::identity(shape);
  map.source.push_back(map.source[rows] + first_column);
  map.source[rows] += first_row;
  return builder.view(node.input(0), map);
}

Formula import_cross(Builder& builder, const NodeReader& node) {
  const auto rotated = [&](int number, int steps) {
    const Value vectors = node.input(number);
    IndexMap map = IndexMap::identity(vectors.shape());
    const int last = normalize_axis(-1, vectors.rank());
    builder.require_equal(map.shape[last], 3, [&] {
      return error("the last axis of {} must have 3 elements", vectors);
    });
    map.source[last] = (map.source[last] + steps) % 3;
    return Formula(builder, builder.view(vectors, map));
  };
  const Formula forward = rotated(0, 1) * rotated(1, 2);
  return forward - rotated(0, 2) * rotated(1, 1);
}

}  // namespace

ImporterTable tensorflow_matrix_importers() {
  return {
      {"Cross", import_cross},
      {"Diag", import_diag},
      {"DiagPart", import_diag_part},
      {"MatrixDiag", import_matrix_diag},
      {"MatrixDiagPart", import_matrix_diag_part},
      {"MatrixDiagPartV2", import_matrix_diag_part},
      {"MatrixDiagPartV3", import_matrix_diag_part},
      {"MatrixDiagV2", import_matrix_diag},
      {"MatrixDiagV3", import_matrix_diag},
      {"MatrixSetDiag", import_set_diag},
      {"MatrixSetDiagV2", import_set_diag},
      {"MatrixSetDiagV3", import_set_diag},
  };
}

}  // namespace tenon
