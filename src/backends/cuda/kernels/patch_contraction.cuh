// A convolution for small batches, where time is latency rather than arithmetic: each block makes
// one PatchProduct, in a single round trip to memory.
#pragma once

#include "backends/cuda/kernels/epilogue.cuh"
#include "backends/cuda/kernels/patch_product.cuh"

namespace tenon {

template <PatchConfig config, typename Element, typename Image, typename Result>
void patch_contraction(const Parameters& parameters, const unsigned* weights) {
  using Product = PatchProduct<config, Element, Image>;
  constexpr SweepAxis y = config.shape.y;
  constexpr SweepAxis x = config.shape.x;
  auto block = static_cast<Index>(blockIdx.x);
  PatchPlace place;
  place.block_split = take_digit(block, config.block_splits);
  place.column =
      take_digit(block, divide_up(config.shape.features, config.columns)) * config.columns;
  place.x = take_digit(block, divide_up(x.output, config.tile_x)) * config.tile_x;
  place.y = take_digit(block, divide_up(y.output, config.tile_y)) * config.tile_y;
  place.image = take_digit(block, config.shape.images);
  place.group = config.shape.groups > 1 ? block : 0;

  Product product(parameters, place, weights);
  const auto result_row = [&](int pixel) {
    const int at_y = place.y + pixel / config.tile_x;
    const int at_x = place.x + pixel % config.tile_x;
    return at_y < y.output && at_x < x.output ? (place.image * y.output + at_y) * x.output + at_x
                                              : -1;
  };
  Epilogue<EpilogueConfig{Product::threads, Product::pixels, config.columns, config.shape.features,
                          config.warp_splits, config.block_splits},
           Result>
      output(parameters, reinterpret_cast<float*>(ptx::shared_memory() + Product::patch_bytes),
             place.group, place.column, place.block_split, result_row);
  if constexpr (config.block_splits > 1) {
    // A block's shared memory may be written only once it has started.
    ptx::sync_cluster();
  }
  await_operands(parameters);

  output.fetch(parameters);
  typename Product::Sums sums = {};
  product.run(parameters, sums);
#pragma unroll
  for (int row = 0; row < Product::row_tiles; ++row) {
#pragma unroll
    for (int column = 0; column < Product::column_tiles; ++column) {
      output.deposit(sums[row][column], product.warp_split(), product.first_row(row),
                     product.first_column(column));
    }
  }
  output.finish(parameters, [](int row, Pack<float, Result::width>& totals) {
    if constexpr (Product::measures_rows) {
      scale_pack(totals, Product::inverse_deviation_of(row));
    }
  });
}

}  // namespace tenon
