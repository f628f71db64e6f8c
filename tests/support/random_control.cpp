#include "support/random_control.h"

#include "compose/control.h"
#include "compose/math.h"

namespace tenon::testing {
namespace {

using F = ScalarFunction;

constexpr int max_depth = 3;
/// Two counters, two rows and two arrays of rows.
constexpr int variable_count = 6;

class Writer {
 public:
  Writer(Random& random, Builder& builder, Values variables, int depth)
      : random_(random), builder_(builder), variables_(std::move(variables)), depth_(depth) {}

  Values write() {
    for (int left = random_.between(1, 5); left > 0; --left) {
      write_statement();
    }
    return variables_;
  }

 private:
  Value& counter() { return variables_[random_.below(2)]; }
  Value& row() { return variables_[2 + random_.below(2)]; }
  Value& array() { return variables_[4 + random_.below(2)]; }
  Formula formula(Value value) const { return {builder_, value}; }

  Value position() {
    return random_.one_in(3) ? builder_.scalar(DataType::i32, random_.below(4)) : counter();
  }

  void write_statement() {
    const Value at = position();
    const Value some_row = row();
    const Value some_array = array();
    switch (random_.below(depth_ < max_depth ? 10 : 7)) {
      case 0:
        // Now and then out of range.
        counter() = (formula(at) + 1.0).call(F::rem, 5.0);
        break;
      case 1:
        row() = (formula(read_slice(builder_, some_array, at)) - some_row).call(F::tanh);
        break;
      case 2:
        row() = formula(matmul(builder_, read_slice(builder_, variables_[5], at), square())) * 0.5;
        break;
      case 3:
        array() = (formula(some_array) + some_row) * 0.5;
        break;
      case 4: {
        const int kind = 2 * random_.below(3);
        std::swap(variables_[kind], variables_[kind + 1]);
        break;
      }
      case 5:
      case 6: {
        Value& target = array();
        target = write_slice(builder_, random_.one_in(4) ? some_array : target, at, some_row);
        break;
      }
      case 7:
        write_branches(at);
        break;
      default:
        write_loop(at);
    }
  }

  Value square() {
    return builder_.constant(Tensor::from<float>({3, 3}, {1, -1, 0, 0.5F, 0, 1, 0, 2, -1}));
  }

  void write_branches(Value number) {
    std::vector<Branch> branches;
    for (int left = random_.between(2, 3); left > 0; --left) {
      Branch& branch = branches.emplace_back(Branch{Closure()});
      for (const Value variable : variables_) {
        branch.results.push_back(branch.closure.capture(variable));
      }
      branch.results =
          Writer(random_, branch.closure.builder(), branch.results, depth_ + 1).write();
    }
    variables_ = choose_branch(builder_, formula(number).call(F::rem, 3.0), std::move(branches));
  }

  void write_loop(Value steps) {
    Closure body;
    Values state;
    for (const Value variable : variables_) {
      state.push_back(body.parameter(variable));
    }
    const Formula left(body.builder(), body.parameter(steps));
    Values next = Writer(random_, body.builder(), state, depth_ + 1).write();
    next.push_back(left - 1.0);
    variables_ = repeat_while(builder_, body, left.number(0) < left, next);
    variables_.pop_back();
  }

  Random& random_;
  Builder& builder_;
  Values variables_;
  int depth_;
};

}  // namespace

Graph random_control_graph(Random& random) {
  const Types types{{DataType::i32, {}}, {DataType::f32, {2, 3}}, {DataType::f32, {4, 2, 3}}};
  Graph graph;
  Builder builder(graph);
  Values variables;
  for (int number = 0; number < variable_count; ++number) {
    variables.push_back(builder.add(Input{fmt::format("input{}", number), types[number / 2]}));
  }
  for (const Value result : Writer(random, builder, variables, 0).write()) {
    if (graph.outputs().empty() || !random.one_in(4)) {
      graph.add_output(fmt::format("output{}", graph.outputs().size()), result);
    }
  }
  graph.remove_dead_nodes();
  return graph;
}

}  // namespace tenon::testing
