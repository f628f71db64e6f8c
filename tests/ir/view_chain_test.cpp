// Random chains of views. The expected elements come from moving numbers about in plain arrays,
// with no Expr and no IndexMap.
#include <algorithm>

#include "compose/views.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "reference/evaluate.h"
#include "support/engines.h"
#include "support/random.h"
#include "support/tensors.h"

namespace tenon::testing {
namespace {

/// Stands for padding in a list of positions.
constexpr int64_t outside = -1;

struct Array {
  Extents shape;
  std::vector<float> elements;

  float at(const Extents& position) const {
    int64_t offset = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      offset = offset * shape[axis] + position[axis];
    }
    return elements.at(offset);
  }
};

/// NumPy's `take`.
Array take(const Array& source, int axis, const Extents& positions, float fill = 0) {
  Array result{source.shape};
  result.shape[axis] = count_of(positions);
  for_each_position(result.shape, [&](Extents position) {
    position[axis] = positions[position[axis]];
    result.elements.push_back(position[axis] == outside ? fill : source.at(position));
  });
  return result;
}

Array transposed(const Array& source, const Extents& order) {
  Array result;
  for (const int64_t axis : order) {
    result.shape.push_back(source.shape[axis]);
  }
  for_each_position(result.shape, [&](const Extents& position) {
    Extents original(order.size());
    for (std::size_t axis = 0; axis < order.size(); ++axis) {
      original[order[axis]] = position[axis];
    }
    result.elements.push_back(source.at(original));
  });
  return result;
}

/// What Python's `range(extent)[start:stop:step]` lists.
Extents sliced_positions(int64_t extent, std::optional<int64_t> start, std::optional<int64_t> stop,
                         int64_t step) {
  const auto place = [&](int64_t given) {
    const int64_t counted = given < 0 ? given + extent : given;
    return step > 0 ? std::clamp<int64_t>(counted, 0, extent)
                    : std::clamp<int64_t>(counted, -1, extent - 1);
  };
  const int64_t first = place(start.value_or(step > 0 ? 0 : extent));
  const int64_t end = place(stop.value_or(step > 0 ? extent : -extent - 1));
  Extents positions;
  for (int64_t position = first; step > 0 ? position < end : position > end; position += step) {
    positions.push_back(position);
  }
  return positions;
}

/// Bounces a position off the ends until it lies between them.
int64_t padded_position(int64_t position, int64_t extent, PadMode mode) {
  const int64_t last = extent - 1;
  while (position < 0 || position > last) {
    switch (mode) {
      case PadMode::constant:
        return outside;
      case PadMode::edge:
        return position < 0 ? 0 : last;
      case PadMode::wrap:
        position += position < 0 ? extent : -extent;
        break;
      case PadMode::symmetric:
        position = position < 0 ? -1 - position : 2 * last + 1 - position;
        break;
      case PadMode::reflect:
        if (last == 0) {
          return 0;
        }
        position = position < 0 ? -position : 2 * last - position;
        break;
    }
  }
  return position;
}

/// Applies each random step both to a graph and to an array.
class Chain {
 public:
  Chain(Random& random, bool with_symbols)
      : random_(random), input_(counting(random.shape(random.between(1, 4), 6))) {
    Shape shape = to_shape(input_.shape());
    for (Expr& extent : shape) {
      if (with_symbols && random.one_in(2)) {
        const std::string name = fmt::format("n{}", bindings_.size());
        bindings_[name] = std::exchange(extent, Expr::symbol(name));
      }
    }
    value_ = builder_.add(Input{"x", {DataType::f32, shape}});
    array_ = {input_.shape(), input_.to_vector<float>()};
    constexpr int max_elements = 2000;
    for (int steps = random.between(2, 7); steps > 0; --steps) {
      if (count_of(array_.elements) < max_elements) {
        add_step();
      }
    }
    graph_.add_output("y", value_);
  }

  Graph& graph() { return graph_; }
  const Bindings& bindings() const { return bindings_; }
  const Tensor& input() const { return input_; }
  Tensor expected() const { return Tensor::from(array_.shape, array_.elements); }

 private:
  void add_step() {
    using Step = void (Chain::*)(int);
    const Step step = random_.pick<Step>(
        {&Chain::add_reshape, &Chain::add_reshape, &Chain::add_transpose, &Chain::add_transpose,
         &Chain::add_slice, &Chain::add_broadcast, &Chain::add_tile, &Chain::add_pad});
    (this->*step)(random_.below(value_.rank()));
  }

  /// Keeps the axes before `axis`, and regroups the others.
  void add_reshape(int axis) {
    if (array_.elements.empty()) {
      return;
    }
    const Extents regrouped =
        random_.factors(product(std::span(array_.shape).subspan(axis)), random_.between(1, 3));
    Shape shape(value_.shape().begin(), value_.shape().begin() + axis);
    shape.append_range(regrouped);
    shape[axis + random_.below(count_of(regrouped))] = -1;
    value_ = reshape(builder_, value_, shape);
    array_.shape.resize(axis);
    array_.shape.insert(array_.shape.end(), regrouped.begin(), regrouped.end());
  }

  void add_transpose(int /*axis*/) {
    const Extents order = random_.permutation(value_.rank());
    value_ = transpose(builder_, value_, order);
    array_ = transposed(array_, order);
  }

  void add_slice(int axis) {
    const int extent = static_cast<int>(array_.shape[axis]);
    const auto bound = [&] {
      return random_.one_in(2) ? std::optional<int64_t>(random_.between(-extent - 1, extent + 1))
                               : std::nullopt;
    };
    const std::optional<int64_t> start = bound();
    const std::optional<int64_t> stop = bound();
    const int step = random_.pick<int>({-3, -2, -1, -1, 1, 1, 2, 3});
    const Extents positions = sliced_positions(extent, start, stop, step);
    // An empty result tests little else, so most are passed over.
    if (positions.empty() && !random_.one_in(8)) {
      return;
    }
    value_ = slice(builder_, value_, axis, python_range(value_.shape()[axis], start, stop, step));
    array_ = take(array_, axis, positions);
  }

  void add_broadcast(int axis) {
    if (array_.shape[axis] != 1) {
      value_ = unsqueeze(builder_, value_, {axis});
      array_.shape.insert(array_.shape.begin() + axis, 1);
    }
    const int copies = random_.between(2, 3);
    Shape shape = value_.shape();
    shape[axis] = copies;
    value_ = broadcast_to(builder_, value_, shape);
    array_ = take(array_, axis, Extents(copies, 0));
  }

  void add_tile(int axis) {
    const int copies = random_.between(2, 3);
    Shape repeats(value_.rank(), 1);
    repeats[axis] = copies;
    value_ = tile(builder_, value_, repeats);
    Extents positions;
    for (int64_t position = 0; position < copies * array_.shape[axis]; ++position) {
      positions.push_back(position % array_.shape[axis]);
    }
    array_ = take(array_, axis, positions);
  }

  void add_pad(int axis) {
    const int64_t extent = array_.shape[axis];
    const bool constant = extent == 0 || random_.one_in(2);
    const PadMode mode = constant ? PadMode::constant
                                  : random_.pick<PadMode>({PadMode::reflect, PadMode::symmetric,
                                                           PadMode::edge, PadMode::wrap});
    const auto fill = random_.pick<float>({0, -1, -1, -2});
    const int least = constant && extent > 2 ? -1 : 0;
    Extents before(value_.rank());
    Extents after(value_.rank());
    before[axis] = random_.between(least, 4);
    after[axis] = random_.between(least, 4);
    value_ = pad(builder_, value_, to_shape(before), to_shape(after), mode, fill);
    Extents positions;
    for (int64_t position = -before[axis]; position < extent + after[axis]; ++position) {
      positions.push_back(padded_position(position, extent, mode));
    }
    array_ = take(array_, axis, positions, fill);
  }

  Random& random_;
  Tensor input_;
  Bindings bindings_;
  Graph graph_;
  Builder builder_{graph_};
  Value value_;
  Array array_;
};

void expect_merged_chain_right(Random& random, bool with_symbols) {
  Chain chain(random, with_symbols);
  SCOPED_TRACE(print_graph(chain.graph()));
  merge_views(chain.graph());
  verify(chain.graph());
  // As an engine file does, so that odd maps test the text form too.
  const Graph reread = parse_graph(print_graph(chain.graph()));
  const Graph bound = with_bindings(reread, chain.bindings());
  EXPECT_TRUE(is_close(evaluate(bound, {chain.input()}).front(), chain.expected(), 0));
}

TEST(ViewChain, MergesToTheSameElements) {
  for_each_seed(1500, [](Random& random) { expect_merged_chain_right(random, false); });
}

TEST(ViewChain, MergesToTheSameElementsBeforeShapesAreKnown) {
  for_each_seed(700, [](Random& random) { expect_merged_chain_right(random, true); });
}

TEST(ViewChain, GivesTheSameElementsAsOnnx) {
  for_each_seed(1000, [](Random& random) {
    Chain chain(random, random.one_in(2));
    if (random.one_in(2)) {
      merge_views(chain.graph());
    }
    SCOPED_TRACE(print_graph(chain.graph()));
    EXPECT_TRUE(is_close(evaluate_as_onnx(chain.graph(), {chain.input()})[0], chain.expected(), 0));
  });
}

TEST(ViewChain, GivesTheSameElementsInAnEngine) {
  for_each_seed(500, [](Random& random) {
    Chain chain(random, random.one_in(2));
    SCOPED_TRACE(print_graph(chain.graph()));
    EXPECT_TRUE(is_close(build_and_run(chain.graph(), {chain.input()})[0], chain.expected(), 0));
  });
}

}  // namespace
}  // namespace tenon::testing
