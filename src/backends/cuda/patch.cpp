#include "backends/cuda/patch.h"

namespace tenon::cuda {
namespace {

/// With a single tap, a patch holds only the pixels that the stride reaches.
int64_t patch_extent(const SweepAxis& axis, int64_t tile) {
  return axis.size == 1 ? tile : axis.extent_under(tile);
}

}  // namespace

int64_t PatchConfig::steps(const TensorProblem& problem) const {
  return problem.sweep.taps() * problem.pixel_bytes() / block_splits / step_bytes;
}

int64_t PatchConfig::patch_bytes(const TensorProblem& problem) const {
  const auto& axes = problem.sweep.axes;
  const int64_t moment_bytes = problem.row_norm.empty() ? 0 : row_tiles() * 16 * 8 * threads() / 32;
  return moment_bytes + patch_extent(axes[1], tile_y) * patch_extent(axes[2], tile_x) *
                            (problem.pixel_bytes() / block_splits + chunk_bytes);
}

double PatchConfig::registers(const TensorProblem& problem) const {
  const int64_t per_tile = problem.element == DataType::f32 ? 8 : 4;
  return static_cast<double>(column_tiles() * (2 * warp_steps(problem) + per_tile * row_tiles()) +
                             (problem.row_norm.empty() ? 0 : 8 * row_tiles()) +
                             (problem.image_is_direct ? 32 : 56));
}

std::string PatchConfig::text(const TensorProblem& problem) const {
  return fmt::format(
      "{{.shape = {},\n    .tile_y = {}, .tile_x = {}, .columns = {}, .row_warps = {}, "
      ".column_warps = {}, "
      ".warp_splits = {}, .block_splits = {}}}",
      problem.shape_text(), tile_y, tile_x, columns, row_warps, column_warps, warp_splits,
      block_splits);
}

Packing pack_fragments(const TensorProblem& problem) {
  const int64_t per_word = 4 / problem.element_bytes();
  const int64_t per_step = step_bytes / problem.element_bytes();
  IndexMap map =
      IndexMap::identity({problem.groups, ceil_div(problem.features, 8), problem.sweep.taps(),
                          problem.channels / per_step, 8, 4, 2, per_word});
  const std::vector<Expr> at = map.source;
  map.source = {at[0], at[2], at[3] * per_step + (at[6] * 4 + at[5]) * per_word + at[7],
                at[1] * 8 + at[4]};
  map.require_within(to_shape(problem.filter.shape));
  return {problem.filter.reindexed(map), problem.weight_type()};
}

}  // namespace tenon::cuda
