#include "support/device_test.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <regex>

#include "engine/choices.h"
#include "engine/core.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "reference/evaluate.h"

namespace tenon::testing {
namespace {

std::string setting(const char* name, const std::string& otherwise) {
  const char* const value = secure_getenv(name);
  return value == nullptr ? otherwise : value;
}

/// The best guess, and the best of each kind of code: names that differ in more than their sizes.
std::vector<int> tactics_to_test(const Choice& choice) {
  std::vector<int> all = first_integers(count_of(choice.tactics));
  std::erase_if(all, [&](int tactic) { return !choice.tactics[tactic].can_run(); });
  if (!setting("TENON_TEST_ALL_TACTICS", "").empty() || test_device().kind == Device::Kind::cpu) {
    return all;
  }
  std::map<std::string, int> kinds;
  for (const int tactic : all) {
    const std::string name =
        std::regex_replace(choice.tactics[tactic].name, std::regex("cluster 1| half"), "");
    kinds.try_emplace(std::regex_replace(name, std::regex("[0-9]"), ""), tactic);
  }
  std::vector<int> tactics;
  tactics.reserve(kinds.size());
  for (const auto& kind : kinds) {
    tactics.push_back(kind.second);
  }
  return tactics;
}

std::vector<Tensor> outputs_of(const Plan& plan, const std::vector<Tensor>& inputs,
                               const std::vector<Tensor>& alike) {
  std::vector<const void*> sources(inputs.size());
  std::ranges::transform(inputs, sources.begin(), [](const Tensor& one) { return one.data(); });
  std::vector<Tensor> outputs;
  std::vector<void*> targets;
  targets.reserve(alike.size());
  for (const Tensor& one : alike) {
    targets.push_back(outputs.emplace_back(filled(one.type(), one.shape(), 77)).data());
  }
  plan.make_executor()->run(sources, targets);
  return outputs;
}

}  // namespace

Device test_device() { return Device::parse(setting("TENON_TEST_DEVICE", "cpu")); }

Formula DeviceTest::input(const Extents& shape, DataType type) {
  return input(random_tensor(type, shape, seed_++));
}

Formula DeviceTest::input(const Tensor& value) {
  inputs_.push_back(value);
  return formula(builder_.add(
      Input{fmt::format("x{}", inputs_.size()), {value.type(), to_shape(value.shape())}}));
}

Formula DeviceTest::weights(const Extents& shape, DataType type) {
  auto values = random_tensor(type, shape, seed_++).to_vector<double>();
  const double fan_in = static_cast<double>(product(shape)) / static_cast<double>(shape.back());
  for (double& value : values) {
    value *= is_real(type) ? std::sqrt(3 / fan_in) : 1;
  }
  return formula(builder_.constant(Tensor::from(shape, values).cast(type)));
}

Formula DeviceTest::conv(Value image, const Extents& sizes, int64_t features, int64_t stride,
                         int64_t groups, int64_t dilation) {
  const int rank = count_of(sizes);
  Conv op{AxisRoles::around_spatial("N", rank, "C"),
          AxisRoles::around_spatial("", rank, "IO"),
          {Extents(rank, stride), Extents(rank, dilation), Shape(rank), Shape(rank)},
          groups};
  pad_to_same(op.window, spatial_shape(image, op.image_axes), to_shape(sizes), OddPadding::after);
  Extents shape = sizes;
  shape.insert(shape.end(), {image.shape().back().constant() / groups, features});
  return formula(builder_.add(op, {image, weights(shape, image.element())}));
}

Formula DeviceTest::pool(ScalarFunction combine, Value image, int64_t size, int64_t stride) {
  Pool op{combine, {"NHWC"}, {size, size}, {{stride, stride}, {1, 1}, Shape(2), Shape(2)}};
  pad_to_same(op.window, spatial_shape(image, op.image_axes), to_shape(op.sizes),
              OddPadding::after);
  return formula(combine == ScalarFunction::add
                     ? average_pool(builder_, op, image, Shape(2), Shape(2))
                     : builder_.add(op, {image}));
}

Formula DeviceTest::biased(Formula value) {
  return value + weights({Value(value).shape().back().constant()});
}

void DeviceTest::expect_right(const std::vector<Value>& outputs) {
  expect_right_in(Precision::fp32, outputs, 3e-6);
  if (test_device().kind == Device::Kind::cuda) {
    check(Precision::fp16, 3e-3);
  }
}

void DeviceTest::expect_right_in(Precision precision, const std::vector<Value>& outputs,
                                 double tolerance) {
  for (const Value output : outputs) {
    graph_.add_output("", output);
  }
  check(precision, tolerance);
}

bool DeviceTest::has_kernel(std::string_view words) const {
  return std::ranges::any_of(kernels_,
                             [&](const auto& kernel) { return kernel.first.contains(words); });
}

bool DeviceTest::has_only_the_general_tactic(std::string_view words) const {
  return std::ranges::any_of(kernels_, [&](const auto& kernel) {
    return kernel.first.contains(words) && kernel.second == 1;
  });
}

void DeviceTest::check(Precision precision, double tolerance) {
  const std::vector<Tensor> expected = evaluate(graph_, inputs_);
  const std::unique_ptr<Backend> backend = open_backend({.device = test_device(), .threads = 3},
                                                        "cuda " + setting("TENON_TEST_TARGET", ""));
  const std::string before = print_graph(graph_);
  Graph graph = with_bindings(graph_, {});
  optimize(graph, {});
  const auto schedule = std::make_shared<const Schedule>(
      make_schedule(graph, *backend, narrowing_for(precision), {}));
  target_ = backend->lowering_target(narrowing_for(precision));
  schedule_ = schedule;
  kernels_.clear();
  std::vector<Choice> choices = find_choices(*backend, *schedule);
  for (const Choice& choice : choices) {
    kernels_.emplace_back(describe(schedule->kernels[choice.kernels.front()]),
                          choice.tactics.size());
  }
  std::vector<std::vector<int>> wanted;
  std::vector<Candidate> candidates;
  std::size_t rounds = 1;
  for (const Choice& choice : choices) {
    for (const int tactic : wanted.emplace_back(tactics_to_test(choice))) {
      candidates.push_back(choice.candidate(tactic));
    }
    rounds = std::max(rounds, wanted.back().size());
  }
  // An engine saves its graph after planning, and copies of a tensor share their elements.
  EXPECT_TRUE(print_graph(graph_) == before) << "planning has changed the graph's constants";
  const std::unique_ptr<Workbench> workbench = backend->make_workbench(schedule);
  workbench->prepare(candidates);
  for (int number = 0; number < count_of(inputs_); ++number) {
    workbench->write(number, inputs_[number]);
  }

  for (std::size_t round = 0; round < rounds; ++round) {
    for (std::size_t number = 0; number < choices.size(); ++number) {
      choices[number].chosen = wanted[number][round % wanted[number].size()];
    }
    // What an earlier tactic left must not pass for this one's result.
    for (const Kernel& kernel : schedule->kernels) {
      for (const int buffer : kernel.writes()) {
        const Buffer& stale = schedule->buffers[buffer];
        workbench->write(buffer, filled(stale.type, {stale.elements}, 77));
      }
    }
    const Selection selection = selection_of(choices);
    RecordProperty(fmt::format("{}_round_{}", schedule->real_storage, round),
                   fmt::format("{}", selection));
    for (const Candidate& candidate : candidates_of(selection)) {
      workbench->run(candidate);
    }
    const auto expect_outputs = [&](const auto& read, std::string_view where) {
      for (int output = 0; output < count_of(expected); ++output) {
        const Tensor found = read(output).reshaped(expected[output].shape());
        EXPECT_TRUE(is_close(found, expected[output], tolerance)) << fmt::format(
            "output {} of {} in {} with {}", output, where, schedule->real_storage, selection);
      }
    };
    expect_outputs([&](int output) { return workbench->read(schedule->input_count + output); },
                   "the workbench");
    // On the CPU, only a plan joins neighbouring kernels.
    if (test_device().kind == Device::Kind::cpu) {
      const std::vector<Tensor> found =
          outputs_of(*backend->make_plan(schedule, selection, {}), inputs_, expected);
      expect_outputs([&](int output) { return found[output]; }, "the plan");
    }
  }
}

}  // namespace tenon::testing
