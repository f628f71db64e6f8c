// Convolutions and matrix products of bytes or bfloats. A task gathers the windows of some rows
// into a matrix of words, and multiplies that by one strip of packed weights after another.
#include "backends/cpu/narrow_product.h"

#include <algorithm>
#include <cstring>

#include "backends/cpu/kernels/extensions.h"
#include "backends/cpu/linear_ending.h"
#include "backends/cpu/panels.h"
#include "backends/cpu/pixel_table.h"

namespace tenon::cpu {
namespace {

constexpr int64_t word_size = sizeof(Word);
/// So many words of weights stay in the second-level cache from one task to the next.
constexpr int64_t max_near_words = 100'000;

/// The sizes of a product as one multiplier sees it.
struct Layout {
  Layout(const Multiplier& multiplier, const Contraction& problem)
      : depth(problem.sweep.taps() * problem.channels),
        words(round_up(ceil_div(depth, factors_in_word(multiplier.packing)), multiplier.step)),
        panels(ceil_div(problem.features, multiplier.width)),
        panel_words((words + (multiplier.packing == Packing::signed_bytes ? 1 : 0)) *
                    multiplier.width) {}

  bool has_far_weights() const { return panels * panel_words > max_near_words; }

  int64_t depth;
  int64_t words;
  /// Of each group.
  int64_t panels;
  int64_t panel_words;
};

/// From rows of `width` factors to rows of as many words.
template <typename Factor>
void interleave(const Factor* source, int64_t depth, int64_t width, Word* panel) {
  constexpr int64_t count = word_size / sizeof(Factor);
  for (int64_t row = 0; row < depth; ++row) {
    Word* const target = panel + row / count * width;
    const int64_t shift = row % count * (32 / count);
    for (int64_t column = 0; column < width; ++column) {
      target[column] |= Word{source[row * width + column]} << shift;
    }
  }
}

Tensor pack_words(const Tensor& factors, const Multiplier& multiplier, const Layout& layout) {
  const int64_t width = multiplier.width;
  const int64_t panels = factors.size() / (layout.depth * width);
  Tensor packed = filled(DataType::i32, {panels, layout.panel_words}, 0);
  for (int64_t number = 0; number < panels; ++number) {
    Word* const panel = reinterpret_cast<Word*>(packed.data()) + number * layout.panel_words;
    const int64_t first = number * layout.depth * width;
    if (factors.type() == DataType::i8) {
      interleave(reinterpret_cast<const std::uint8_t*>(factors.data()) + first, layout.depth, width,
                 panel);
    } else {
      interleave(reinterpret_cast<const std::uint16_t*>(factors.data()) + first, layout.depth,
                 width, panel);
    }
    if (multiplier.packing == Packing::signed_bytes) {
      Word* const starts = panel + layout.words * width;
      for (int64_t place = 0; place < layout.words * width; ++place) {
        Word& start = starts[place % width];
        start = add_products(Packing::bytes, start, 0x80808080, panel[place]);
      }
    }
  }
  return packed;
}

Packed packed_weights(const Job& job, const Multiplier& multiplier, const Layout& layout) {
  constexpr std::array types{DataType::i8, DataType::i8, DataType::i16, DataType::bf16};
  const auto packing = static_cast<std::size_t>(multiplier.packing);
  const Program panels = as_panels(job.kernel.operands[1], multiplier.width);
  const Tensor& constant = job.schedule.constant_behind(job.kernel.operands[1])->data;
  const auto pack = [&] {
    return pack_words(load_everywhere(constant, panels, types.at(packing)), multiplier, layout);
  };
  return job.pack(constant, panels, types.at(packing), pack,
                  fmt::format("{} words of packing {}", layout.words, packing));
}

/// `Pixel` is the type of the image's elements.
template <typename Pixel>
class NarrowRoutine : public Routine {
 public:
  NarrowRoutine(const Job& job, const Contraction& problem, const StridedOperand& image,
                const Multiplier& multiplier, int64_t max_rows)
      : multiplier_(multiplier),
        gather_(job.simd.narrow_loops().gather),
        convert_start_(job.simd.convert_start),
        layout_(multiplier, problem),
        rows_(problem.sweep.rows()),
        features_(problem.features),
        table_(PixelTableOf<Pixel>::joining(problem.sweep, image, problem.channels)),
        packed_(hold(packed_weights(job, multiplier, layout_))),
        ending_(LinearEnding::of(job.simd, job.schedule, job.kernel.result,
                                 has_whole_sums ? DataType::i32 : DataType::f32)),
        result_(job.compile(job.kernel.result)),
        row_stride_(without_conflicts(layout_.words)) {
    // A shallow product spends much of its time on its result, which is quickest in long rows.
    const int64_t wanted_columns = layout_.words <= 32 ? 128 : 64;
    strip_panels_ = std::clamp<int64_t>(wanted_columns / multiplier.width, 1, layout_.panels);
    strips_ = ceil_div(layout_.panels, strip_panels_);
    part_blocks_ = max_tile_elements / strip_columns() / multiplier.rows();
    tile_rows_ = round_up(ceil_div(rows_, ceil_div(rows_, max_rows)), multiplier.rows());
    row_tiles_ = ceil_div(rows_, tile_rows_);
    // Tasks that share their rows each gather them, so there are only as many as the threads need.
    const int64_t wanted_tasks = job.threads == 1 ? 1 : int64_t{2} * job.threads;
    pieces_ = std::min(strips_, ceil_div(wanted_tasks, problem.groups * row_tiles_));
    set_ordered_tasks(problem.groups * row_tiles_ * pieces_, pieces_);

    reserve(result_.scratch_bytes());
    pixels_ = reserve(table_.bytes_for(tile_rows_));
    matrix_ = reserve(tile_rows_ * row_stride_ * word_size);
    sums_ = reserve(max_tile_elements * word_size);
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    const int64_t first_row = task / pieces_ % row_tiles_ * tile_rows_;
    const Tile tile{{task / pieces_ / row_tiles_, first_row},
                    std::min(tile_rows_, rows_ - first_row)};
    gather(tile, buffers, scratch);
    multiplier_.acquire();
    const int64_t piece = task % pieces_;
    for (int64_t strip = piece * strips_ / pieces_; strip < (piece + 1) * strips_ / pieces_;
         ++strip) {
      multiply_strip(tile, strip, buffers, scratch);
    }
    multiplier_.release();
  }

 private:
  static constexpr bool has_whole_sums = std::is_integral_v<Pixel>;

  int64_t strip_columns() const { return strip_panels_ * multiplier_.width; }

  void gather(const Tile& tile, Addresses buffers, std::byte* scratch) const {
    auto* const matrix = reinterpret_cast<Word*>(scratch + matrix_);
    // The weights beyond the depth are zeros, but they could meet a NaN that was left there.
    const int64_t full_words = layout_.depth / factors_in_word(multiplier_.packing);
    for (int64_t row = 0; !has_whole_sums && full_words < layout_.words && row < tile.rows; ++row) {
      std::fill_n(matrix + row * row_stride_ + full_words, layout_.words - full_words, 0);
    }
    table_.fill(tile, buffers, reinterpret_cast<const Pixel**>(scratch + pixels_));
    gather_(multiplier_.packing,
            {reinterpret_cast<const void* const*>(scratch + pixels_), table_.taps(), tile.rows,
             table_.channels(), matrix, row_stride_});
  }

  /// Goes down the tile in parts whose sums stay in the first-level cache.
  void multiply_strip(const Tile& tile, int64_t strip, Addresses buffers,
                      std::byte* scratch) const {
    const int64_t first_panel = strip * strip_panels_;
    const int64_t panels = std::min(strip_panels_, layout_.panels - first_panel);
    const Word* const weights =
        static_cast<const Word*>(packed_) +
        (tile.origin[0] * layout_.panels + first_panel) * layout_.panel_words;
    auto* const sums = reinterpret_cast<Word*>(scratch + sums_);
    // Blocks are of nearly equal height, since a low one would leave the multipliers idle.
    const auto steps = static_cast<int>(ceil_div(tile.rows, multiplier_.step));
    const auto blocks = static_cast<int>(ceil_div(steps, count_of(multiplier_.loops)));
    const int height = steps / blocks;
    const int taller = steps % blocks;
    const auto row_of_block = [&](int64_t block) {
      return (block * height + std::min<int64_t>(block, taller)) * multiplier_.step;
    };
    // The next strip's weights are fetched meanwhile.
    const bool fetches = layout_.has_far_weights() || tile.origin[1] == 0;
    NarrowBlock block{.row_stride = row_stride_,
                      .words = layout_.words,
                      .sums_stride = strip_columns(),
                      .upcoming_step = fetches ? ceil_div(multiplier_.width, blocks) : 0};
    // As in PanelProduct, nothing is fetched from beyond the weights.
    const int64_t fetched = block.upcoming_step * block.words;
    const int64_t last_start = end_of_weights<Word>() - weights - fetched;
    int64_t start = fetches ? panels * layout_.panel_words : 0;
    for (int64_t first = 0; first < blocks; first += part_blocks_) {
      const int64_t end = std::min<int64_t>(first + part_blocks_, blocks);
      const int64_t first_row = row_of_block(first);
      for (int64_t panel = 0; panel < panels; ++panel) {
        block.weights = weights + panel * layout_.panel_words;
        for (int64_t number = first; number < end; ++number) {
          const int64_t row = row_of_block(number);
          block.rows = reinterpret_cast<const Word*>(scratch + matrix_) + row * row_stride_;
          block.sums = sums + (row - first_row) * block.sums_stride + panel * multiplier_.width;
          block.upcoming = weights + std::min(start, last_start);
          multiplier_.loops[number < taller ? height : height - 1](block);
          start += fetched;
        }
      }
      const int64_t column = first_panel * multiplier_.width;
      finish({{tile.origin[0], tile.origin[1] + first_row, column},
              std::min(row_of_block(end), tile.rows) - first_row,
              std::min(strip_columns(), features_ - column)},
             {sums, block.sums_stride}, buffers, scratch);
    }
  }

  void finish(const Tile& part, Plane sums, Addresses buffers, std::byte* scratch) const {
    if (ending_) {
      ending_->run(part, sums, buffers);
      return;
    }
    if constexpr (has_whole_sums) {
      // Strips are whole vectors wide, so this leaves nothing over.
      convert_start_(DataType::i32, sums.data, DataType::f32, sums.data, part.rows * sums.stride);
    }
    result_.run(part, sums, buffers, scratch);
  }

  Multiplier multiplier_;
  decltype(NarrowLoops::gather) gather_;
  decltype(Simd::convert_start) convert_start_;
  Layout layout_;
  int64_t rows_;
  int64_t features_;
  PixelTableOf<Pixel> table_;
  const void* packed_;
  std::optional<LinearEnding> ending_;
  TileProgram result_;
  int64_t row_stride_;
  int64_t strip_panels_ = 0;
  int64_t strips_ = 0;
  int64_t part_blocks_ = 0;
  int64_t tile_rows_ = 0;
  int64_t row_tiles_ = 0;
  int64_t pieces_ = 0;
  int64_t pixels_ = 0;
  int64_t matrix_ = 0;
  int64_t sums_ = 0;
};

/// The cost model, for one group on one thread.
double narrow_microseconds(const Job& job, const Contraction& problem, const Multiplier& multiplier,
                           int64_t tile_rows) {
  const Layout layout(multiplier, problem);
  const auto rows = static_cast<double>(round_up(problem.sweep.rows(), multiplier.step));
  const auto words = static_cast<double>(layout.words);
  const auto columns = static_cast<double>(layout.panels * multiplier.width);
  // A small block loads more for each product.
  const double loads = 1 + 16 / static_cast<double>(multiplier.rows() * multiplier.width);
  const double cycles = rows * (words * columns * loads / multiplier.sums_per_cycle +
                                (2 * words + 3 * columns) / job.simd.lanes +
                                2 * static_cast<double>(problem.sweep.taps()));
  // A tall tile leaves the first-level cache, but has far weights read less often.
  const auto tiles = static_cast<double>(ceil_div(problem.sweep.rows(), tile_rows));
  const double readings = layout.has_far_weights() ? 1 + (tiles - 1) / 4 : 1 + 1 / tiles;
  return cycles / 3000 + readings * fetch_microseconds(layout.panels * layout.panel_words);
}

}  // namespace

std::vector<CpuTactic> narrow_tactics(const Job& job, const Contraction& problem) {
  const bool of_bytes = job.kernel.factors == DataType::u8;
  const std::vector<Program>& operands = job.kernel.operands;
  const auto image =
      StridedOperand::of(job.schedule, operands[0], of_bytes ? DataType::u8 : DataType::f32);
  if (job.kernel.factors == DataType::f32 || !image || problem.channels == 0 ||
      operands[1].type() != DataType::f32 || job.schedule.constant_behind(operands[1]) == nullptr) {
    return {};
  }
  std::vector<CpuTactic> tactics;
  for (const Multiplier& multiplier : multipliers_of(job.simd, job.kernel.factors)) {
    // The gathered rows are to stay in the second-level cache.
    const int64_t fitting_rows =
        std::max(max_near_words / Layout(multiplier, problem).words, multiplier.rows());
    for (const int64_t wanted_rows : {64, 256}) {
      const int64_t rows = std::min(wanted_rows, fitting_rows);
      const auto make = [=]() -> std::unique_ptr<Routine> {
        if (of_bytes) {
          return std::make_unique<NarrowRoutine<std::uint8_t>>(job, problem, *image, multiplier,
                                                               rows);
        }
        return std::make_unique<NarrowRoutine<float>>(job, problem, *image, multiplier, rows);
      };
      const double each = narrow_microseconds(job, problem, multiplier, rows);
      tactics.push_back({{fmt::format("{} rows {}", multiplier.name, rows),
                          each * static_cast<double>(problem.groups) / job.threads},
                         make});
      if (rows >= std::min(fitting_rows, problem.sweep.rows())) {
        break;
      }
    }
  }
  return tactics;
}

}  // namespace tenon::cpu
