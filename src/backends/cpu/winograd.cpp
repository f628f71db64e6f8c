// Convolutions by Winograd's method. A tile of pixels and the filter are each evaluated at some
// points, where the convolution is a matrix product with 1.5 to 4 times fewer multiplications.
#include <algorithm>
#include <cmath>
#include <mutex>
#include <numeric>

#include "backends/cpu/neighbours.h"
#include "backends/cpu/panels.h"

namespace tenon::cpu {
namespace {

/// What each tap contributes to each point, `[point * taps + tap]`.
std::vector<double> filter_matrix(WinogradAxis axis) {
  std::vector<double> points;
  points.reserve(axis.size);
  for (int number = 0; number < axis.size - 1; ++number) {
    const double size = number == 0 ? 0 : winograd_point(axis.size, (number - 1) / 2);
    points.push_back(number % 2 == 1 ? size : -size);
  }
  std::vector<double> matrix;
  for (const double point : points) {
    double divisor = 1;
    for (const double other : points) {
      divisor *= other == point ? 1 : point - other;
    }
    for (int tap = 0; tap < axis.taps(); ++tap) {
      matrix.push_back(std::pow(point, tap) / divisor);
    }
  }
  // At infinity, only the last tap counts.
  matrix.resize(matrix.size() + axis.taps());
  matrix.back() = 1;
  return matrix;
}

/// `lines[point] = sum of matrix[point, tap] * values[tap]`, for lines of `length`.
template <typename From, typename To>
void apply_matrix(const std::vector<double>& matrix, WinogradAxis axis, const From* values,
                  int64_t value_stride, To* lines, int64_t line_stride, int64_t length) {
  constexpr int64_t piece = 256;
  std::array<double, piece> sums{};
  for (int64_t first = 0; first < length; first += piece) {
    const int64_t count = std::min(piece, length - first);
    for (int point = 0; point < axis.size; ++point) {
      sums.fill(0);
      for (int tap = 0; tap < axis.taps(); ++tap) {
        const double factor = matrix[point * axis.taps() + tap];
        const From* const line = values + tap * value_stride + first;
        for (int64_t at = 0; at < count; ++at) {
          sums[at] += factor * line[at];
        }
      }
      std::transform(sums.begin(), sums.begin() + count, lines + point * line_stride + first,
                     [](double sum) { return static_cast<To>(sum); });
    }
  }
}

/// From panels over (tap, channel, column) to panels over (point, channel, column). Points go down
/// first, and then across.
Tensor transform_filter(const Tensor& constant, const Program& panels, const WinogradForm& form) {
  const Tensor plain = pack_panels(constant, panels);
  const int64_t count = panels.shape[0] * panels.shape[1];
  const int64_t length = panels.shape[3] * panels.shape[4];
  Tensor points(DataType::f32, {count, form.points(), length});
  const std::vector<double> down = filter_matrix(form.down);
  const std::vector<double> across = filter_matrix(form.across);
  const int64_t taps_across = form.across.taps();
  std::vector<double> halfway(length * form.across.size * form.down.taps());
  for (int64_t panel = 0; panel < count; ++panel) {
    const float* const taps = plain.values<float>().data() + panel * panels.shape[2] * length;
    for (int64_t y = 0; y < form.down.taps(); ++y) {
      apply_matrix(across, form.across, taps + y * taps_across * length, length,
                   &halfway[y * length], form.down.taps() * length, length);
    }
    for (int64_t x = 0; x < form.across.size; ++x) {
      float* const target =
          &points.values<float>()[(panel * form.points() + x * form.down.size) * length];
      apply_matrix(down, form.down, &halfway[x * form.down.taps() * length], length, target, length,
                   length);
    }
  }
  return points;
}

/// The sweep whose windows are the tiles.
Sweep sweep_of_tiles(Sweep sweep, const WinogradForm& form) {
  for (const auto& [axis, own] : {std::pair(1, form.down), std::pair(2, form.across)}) {
    sweep.axes[axis].output = ceil_div(sweep.axes[axis].output, own.outputs);
    sweep.axes[axis].size = own.size;
    sweep.axes[axis].stride = own.outputs;
  }
  return sweep;
}

/// A task takes a run of tiles to the points, a group at a time, multiplies them there by some of
/// the panels, and brings the sums back to pixels, a strip of a few panels at a time.
class WinogradRoutine : public Routine {
 public:
  WinogradRoutine(const Job& job, const Contraction& problem, const StridedOperand& image,
                  const WinogradForm& form, const Blocking& blocking, int64_t run_tiles)
      : form_(form),
        problem_(problem),
        tiles_(sweep_of_tiles(problem.sweep, form)),
        table_(tiles_, image, problem.groups * problem.channels, 0),
        greatest_size_(job.simd.greatest_size),
        product_(job.simd, blocking, 1, problem.channels),
        result_(job.compile(job.kernel.result)),
        run_tiles_(run_tiles),
        lead_(lead_in(image)),
        columns_(round_up(std::min<int64_t>(problem.features, 48), product_.width())),
        point_stride_(without_conflicts(problem.channels)),
        plain_table_(problem.sweep, image, problem.channels, 0),
        plain_product_(job.simd, blocking, problem.sweep.taps(), problem.channels),
        panels_(as_panels(job.kernel.operands[1], product_.width())),
        filter_(job.schedule.constant_behind(panels_)->data) {
    const std::string variant = fmt::format("winograd {} {}", form.down.size, form.across.size);
    const auto transform = [&] { return transform_filter(filter_, panels_, form); };
    packed_ = hold(job.pack(filter_, panels_, DataType::f32, transform, variant));
    // Each piece of a run transforms its tiles again, so runs are cut only to occupy the threads.
    const int64_t runs = ceil_div(tiles_.rows(), run_tiles);
    pieces_ = runs >= int64_t{4} * job.threads
                  ? 1
                  : std::min(problem.groups * strips(),
                             job.threads / std::gcd<int64_t>(runs, job.threads));
    // The outermost axis of a result with groups is theirs, and every run reaches across that.
    set_ordered_tasks(runs * pieces_, problem.groups > 1 ? runs * pieces_ : pieces_);

    constexpr int64_t size = sizeof(float);
    reserve(result_.scratch_bytes());
    pixels_ = reserve(table_.bytes_for(run_tiles));
    plain_pixels_ = reserve(plain_table_.bytes_for(form.across.outputs));
    rows_ = reserve(run_tiles * int64_t{sizeof(float*)});
    points_ = reserve(run_tiles * form.points() * point_stride_ * size);
    sums_ = reserve(run_tiles * form.points() * product_.width() * size);
    places_ = reserve(run_tiles * int64_t{sizeof(Place)});
    results_ = reserve(form.down.outputs * line_rows() * columns_ * size);
  }

  void run(int64_t task, Addresses buffers, std::byte* scratch) const override {
    const int64_t first = task / pieces_ * run_tiles_;
    Run run{-1, first, std::min(run_tiles_, tiles_.rows() - first), buffers, scratch};
    table_.fill({{0, first}, run.count}, buffers, run.at<const float*>(pixels_));
    const int64_t all = problem_.groups * strips();
    const int64_t piece = task % pieces_;
    for (int64_t strip = piece * all / pieces_; strip < (piece + 1) * all / pieces_; ++strip) {
      if (run.group != strip / strips()) {
        run.group = strip / strips();
        transform_tiles(run);
      }
      const int64_t column = strip % strips() * columns_;
      make_columns(run, column, std::min(columns_, problem_.features - column));
    }
    if (sums_after_) {
      add_up_tiles(run, channel_of(piece * all / pieces_), channel_of((piece + 1) * all / pieces_));
    }
  }

  int64_t take_sums(const PartialSums& sums) override {
    const int64_t image_pixels = problem_.sweep.axes[1].output * breadth();
    if (sums.span % image_pixels != 0 || !fill_vacancy(sums_after_, sums)) {
      return 0;
    }
    line_sums_ = reserve(form_.down.outputs * sums.channels * int64_t{sizeof(float)});
    return tiles_.rows();
  }

  bool take_pool(const PatchPool& pool) override {
    const Sweep& windows = pool.sweep();
    const bool lines_up = problem_.groups == 1 && pool.follows(problem_.sweep) &&
                          form_.down.outputs % windows.axes[1].size == 0 &&
                          form_.across.outputs % windows.axes[2].size == 0;
    if (!lines_up || !fill_vacancy(pool_, pool)) {
      return false;
    }
    pool_scratch_ = reserve(pool.scratch_bytes());
    stores_result_ = !pool.is_only_reader() || !result_.ends_alike_in_rows() ||
                     problem_.features % product_.width() != 0;
    return true;
  }

  bool stores_result() const override { return stores_result_; }

  bool take_activation(const Activation& activation) override {
    if (problem_.groups > 1 || !fill_vacancy(activation_, activation)) {
      return false;
    }
    const StridedOperand image = activation.image_for(tiles_);
    table_ = PixelTable(tiles_, image, problem_.channels, 0);
    plain_table_ = PixelTable(problem_.sweep, image, problem_.channels, 0);
    lead_ = lead_in(image);
    const int64_t spare_pixels = plain_table_.taps() * form_.across.outputs;
    activated_ = reserve(spare_pixels * problem_.channels * int64_t{sizeof(float)});
    return true;
  }

 private:
  using Patch = PatchPool::Patch;

  struct Run {
    int64_t group;
    int64_t first;
    int64_t count;
    Addresses buffers;
    std::byte* scratch;

    template <typename T>
    T* at(int64_t offset) const {
      return reinterpret_cast<T*>(scratch + offset);
    }
  };

  /// Where a tile's pixels lie among the result's rows, and how much of it is within the image.
  struct Place {
    int64_t row;
    int64_t lines;
    int64_t length;
    /// Worked out only if its results are large.
    std::optional<bool> is_uneven;
  };

  static constexpr int64_t tiles_ahead = 2;
  /// The rounding errors that smaller results spread over their tile stay under about 1e-3.
  static constexpr float max_unsuspected = 1e4;

  int64_t lead_in(const StridedOperand& image) const {
    return tiles_ahead * form_.across.outputs * image.strides[x_axis];
  }
  /// In each group.
  int64_t strips() const { return ceil_div(problem_.features, columns_); }
  /// Where a strip starts, among those of all groups.
  int64_t channel_of(int64_t strip) const {
    return strip / strips() * problem_.features + strip % strips() * columns_;
  }
  int64_t breadth() const { return problem_.sweep.axes[2].output; }
  /// Results that wait to be finished lie as if all the run's tiles were side by side.
  int64_t line_rows() const { return run_tiles_ * form_.across.outputs + 1; }

  bool is_whole(const Place& place) const {
    return place.lines == form_.down.outputs && place.length == form_.across.outputs;
  }

  Place place_of(int64_t tile) const {
    const int64_t height = problem_.sweep.axes[1].output;
    const int64_t band = tile / tiles_.axes[2].output;
    const int64_t y = band % tiles_.axes[1].output * form_.down.outputs;
    const int64_t x = tile % tiles_.axes[2].output * form_.across.outputs;
    return {(band / tiles_.axes[1].output * height + y) * breadth() + x,
            std::min<int64_t>(form_.down.outputs, height - y),
            std::min<int64_t>(form_.across.outputs, breadth() - x)};
  }

  /// For the paths that cannot apply an activation on the way in. If there is one, the pixel is
  /// computed into the spare place with this number.
  const float* activated(const Run& run, const float* pixel, int64_t spare) const {
    if (!activation_) {
      return pixel;
    }
    float* const copy = run.at<float>(activated_) + spare * problem_.channels;
    activation_->apply(pixel, copy);
    return copy;
  }

  void transform_tiles(const Run& run) const {
    auto* const pixels = run.at<const float*>(pixels_);
    const ChannelMap map = activation_ ? activation_->map(table_.padding()) : ChannelMap{};
    const auto to_points = activation_ ? form_.to_mapped_points : form_.to_points;
    for (int64_t tile = 0; tile < run.count; ++tile) {
      float* const points = run.at<float>(points_) + tile * form_.points() * point_stride_;
      to_points({pixels + tile, run.count, run.group * problem_.channels, problem_.channels, points,
                 point_stride_, lead_, map});
      run.at<Place>(places_)[tile] = place_of(run.first + tile);
      run.at<const float*>(rows_)[tile] = points;
    }
  }

  void make_columns(const Run& run, int64_t column, int64_t columns) const {
    std::optional<Ending> direct = columns % product_.width() == 0
                                       ? result_.as_ending({{run.group, 0, column}}, run.buffers)
                                       : std::nullopt;
    // What only a pool reads is finished where it waits.
    Ending to_results =
        stores_result_ ? Ending{} : std::exchange(direct, std::nullopt).value_or(Ending{});
    to_results.result = {run.at<float>(results_), columns_};
    for (int64_t own = 0; own < columns; own += product_.width()) {
      const int64_t panel = run.group * panels_.shape[1] + (column + own) / product_.width();
      multiply(run, panel);
      bring_back(run, panel, to_results.at(0, own),
                 direct ? std::optional(direct->at(0, own)) : std::nullopt);
    }
    if (stores_result_) {
      for_each_patch(run, column, columns, direct.has_value(),
                     [&](const Patch& patch) { finish(run, patch); });
    }
    if (pool_) {
      for_each_patch(run, column, columns, false, [&](const Patch& waiting) {
        const Patch stored = pool_->stored(waiting.first_line, waiting.lines, run.buffers);
        pool_->run(stores_result_ ? stored : waiting, run.buffers, run.scratch + pool_scratch_);
      });
    }
  }

  void add_up_tiles(const Run& run, int64_t first_channel, int64_t end_channel) const {
    for (int64_t tile = 0; tile < run.count; ++tile) {
      const Place& place = run.at<Place>(places_)[tile];
      const Tile first_line{
          {0, place.row, first_channel}, place.length, end_channel - first_channel};
      sums_after_->add_up_tile(run.first + tile, first_line, place.lines, run.buffers,
                               run.at<float>(line_sums_));
    }
  }

  void multiply(const Run& run, int64_t panel) const {
    const int64_t points = form_.points();
    Ending to_sums{{nullptr, points * product_.width()}};
    for (int64_t point = 0; point < points; ++point) {
      const float* const weights =
          static_cast<const float*>(packed_) + (panel * points + point) * product_.panel_elements();
      to_sums.result.data = run.at<float>(sums_) + point * product_.width();
      product_(run.count, run.at<const float*>(rows_), point * point_stride_, weights,
               end_of_weights<float>(), to_sums);
    }
  }

  /// Whole tiles take `direct`, if there is one.
  void bring_back(const Run& run, int64_t panel, const Ending& to_results,
                  const std::optional<Ending>& direct) const {
    const int64_t width = product_.width();
    for (int64_t tile = 0; tile < run.count; ++tile) {
      Place& place = run.at<Place>(places_)[tile];
      const float* const sums = run.at<float>(sums_) + tile * form_.points() * width;
      const WinogradOutput output =
          direct && is_whole(place)
              ? WinogradOutput{sums, width, &*direct, place.row, breadth()}
              : WinogradOutput{sums, width, &to_results, tile * form_.across.outputs, line_rows()};
      const float size = form_.from_points(output);
      if (size > max_unsuspected && !place.is_uneven) {
        place.is_uneven = has_uneven_pixels(run, tile);
      }
      if (!std::isfinite(size) || (size > max_unsuspected && place.is_uneven == true)) {
        convolve_plainly(run, place, panel, output);
      }
    }
  }

  /// Whether one of a tile's pixels dwarfs another, as a mask's constant does.
  bool has_uneven_pixels(const Run& run, int64_t tile) const {
    constexpr float max_ratio = 256;
    float least = INFINITY;
    float greatest = 0;
    for (int64_t point = 0; point < form_.points(); ++point) {
      const float* const pixel = run.at<const float*>(pixels_)[point * run.count + tile];
      if (pixel == table_.padding()) {
        continue;
      }
      const float* const own = activated(run, pixel + run.group * problem_.channels, 0);
      const float size = greatest_size_(own, problem_.channels);
      least = std::min(least, size);
      greatest = std::max(greatest, size);
    }
    return greatest > max_ratio * least;
  }

  /// The transforms spread an infinity, a NaN or a huge value's rounding error over its tile, and
  /// may overflow where a plain sum does not. That is rare, so the plain weights are packed only
  /// when it first happens.
  void convolve_plainly(const Run& run, const Place& place, int64_t panel,
                        const WinogradOutput& output) const {
    std::call_once(packs_plainly_, [&] { plain_ = pack_panels(filter_, panels_); });
    const float* const weights =
        plain_.values<float>().data() + panel * plain_product_.panel_elements();
    auto* const pixels = run.at<const float*>(plain_pixels_);
    for (int64_t line = 0; line < place.lines; ++line) {
      plain_table_.fill({{run.group, place.row + line * breadth()}, place.length}, run.buffers,
                        pixels);
      for (int64_t entry = 0; entry < plain_table_.taps() * place.length; ++entry) {
        if (pixels[entry] != plain_table_.padding()) {
          pixels[entry] = activated(run, pixels[entry], entry);
        }
      }
      plain_product_(place.length, pixels, 0, weights, weights + plain_product_.panel_elements(),
                     output.ending->at(output.first_row + line * output.line_rows, 0));
    }
  }

  /// Goes through the places where tiles wait, those of one band together.
  template <typename Body>
  void for_each_patch(const Run& run, int64_t column, int64_t columns, bool skips_whole,
                      const Body& body) const {
    const Place* const places = run.at<Place>(places_);
    const int64_t step = form_.across.outputs;
    for (int64_t tile = 0, end = 1; tile < run.count; tile = end++) {
      const Place& first = places[tile];
      if (skips_whole && is_whole(first)) {
        continue;
      }
      int64_t length = first.length;
      while (end < run.count && (run.first + end) % tiles_.axes[2].output != 0 &&
             (length + step) * columns <= max_tile_elements) {
        length += places[end++].length;
      }
      const Plane waiting{run.at<float>(results_) + tile * step * columns_, columns_};
      body(Patch{
          {{run.group, first.row, column}, length, columns}, first.lines, waiting, line_rows()});
    }
  }

  void finish(const Run& run, const Patch& patch) const {
    Tile tile = patch.first_line;
    for (int64_t line = 0; line < patch.lines; ++line) {
      auto* const sums = static_cast<float*>(patch.pixels.data) + line * line_rows() * columns_;
      result_.run(tile, {sums, columns_}, run.buffers, run.scratch);
      tile.origin[1] += breadth();
    }
  }

  WinogradForm form_;
  Contraction problem_;
  Sweep tiles_;
  /// Of the first group. The others' channels follow.
  PixelTable table_;
  decltype(Simd::greatest_size) greatest_size_;
  PanelProduct product_;
  TileProgram result_;
  int64_t run_tiles_;
  int64_t lead_;
  /// How many are finished together.
  int64_t columns_;
  int64_t point_stride_;
  const void* packed_ = nullptr;

  PixelTable plain_table_;
  PanelProduct plain_product_;
  Program panels_;
  Tensor filter_;
  mutable std::once_flag packs_plainly_;
  mutable Tensor plain_;

  std::optional<Activation> activation_;
  std::optional<PatchPool> pool_;
  std::optional<PartialSums> sums_after_;
  bool stores_result_ = true;

  int64_t pieces_ = 1;
  int64_t pixels_ = 0;
  int64_t plain_pixels_ = 0;
  int64_t rows_ = 0;
  int64_t points_ = 0;
  int64_t sums_ = 0;
  int64_t places_ = 0;
  int64_t results_ = 0;
  int64_t activated_ = 0;
  int64_t pool_scratch_ = 0;
  int64_t line_sums_ = 0;
};

bool suits(const Sweep& sweep, const WinogradForm& form) {
  const auto fits = [](const SweepAxis& axis, WinogradAxis own) {
    return axis.size == own.taps() && axis.stride == 1 && axis.dilation == 1;
  };
  return sweep.is_planar() && fits(sweep.axes[1], form.down) && fits(sweep.axes[2], form.across);
}

double estimate_microseconds(const Job& job, const Contraction& problem, const WinogradForm& form,
                             const Blocking& blocking, int64_t run_tiles) {
  const int64_t tiles = sweep_of_tiles(problem.sweep, form).rows();
  const auto runs = static_cast<double>(tiles) / static_cast<double>(run_tiles);
  const int64_t weights = form.points() * problem.channels * problem.features;
  const int64_t points = form.points() * run_tiles * problem.channels;
  // Each run reads all weights and, for each panel, its own points. Beyond the second-level cache,
  // that takes time.
  const auto misses = [](int64_t elements) {
    return elements > 100'000 ? static_cast<double>(elements) / 1e5 : 0;
  };
  const int64_t panels = ceil_div(problem.features, int64_t{blocking.vectors} * job.simd.lanes);
  const double product = form.points() * product_microseconds(job.simd, blocking, run_tiles,
                                                              problem.channels, problem.features) +
                         misses(weights) + static_cast<double>(panels) * misses(points) / 2;
  constexpr double cycles_per_point = 5;
  const int64_t vectors =
      tiles * form.points() * (problem.channels + problem.features) / job.simd.lanes;
  const double transforms = static_cast<double>(vectors) * cycles_per_point / 3000;
  const double each = runs * product + transforms + fetch_microseconds(weights);
  return each * static_cast<double>(problem.groups) / job.threads;
}

}  // namespace

std::vector<CpuTactic> winograd_tactics(const Job& job, const Contraction& problem) {
  const auto image = StridedOperand::of(job.schedule, job.kernel.operands[0]);
  if (!image || problem.channels < job.simd.lanes ||
      (problem.groups > 1 && !image->interleaves_groups(problem.channels)) ||
      job.schedule.constant_behind(job.kernel.operands[1]) == nullptr) {
    return {};
  }
  std::vector<CpuTactic> tactics;
  for (const WinogradForm& form : job.simd.winograd_forms) {
    if (!suits(problem.sweep, form)) {
      continue;
    }
    const int64_t tiles = sweep_of_tiles(problem.sweep, form).rows();
    for (int64_t most = 12; most <= 96; most *= 2) {
      // Packing takes long, so only the likeliest blocking is tried.
      const auto run_tiles = [&](const Blocking& blocking) {
        const int64_t even = ceil_div(tiles, ceil_div(tiles, most));
        return std::min(tiles, round_up(even, blocking.rows));
      };
      const auto estimate = [&](const Blocking& blocking) {
        return estimate_microseconds(job, problem, form, blocking, run_tiles(blocking));
      };
      const Blocking blocking = std::ranges::min(list_blockings(job.simd, 256), {}, estimate);
      const int64_t count = run_tiles(blocking);
      const std::string name =
          fmt::format("winograd {}x{}, runs of {}, blocked {}x{}", form.down.outputs,
                      form.across.outputs, most, blocking.rows, blocking.vectors);
      tactics.push_back({{name, estimate(blocking)}, [=] {
                           return std::make_unique<WinogradRoutine>(job, problem, *image, form,
                                                                    blocking, count);
                         }});
      if (most >= tiles) {
        break;
      }
    }
  }
  return tactics;
}

}  // namespace tenon::cpu
