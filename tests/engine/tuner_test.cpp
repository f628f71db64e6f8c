// The tuner on a made-up device, whose tactics take the times and give the results they are told.
#include "engine/tuner.h"

#include <cmath>

#include "support/engines.h"
#include "support/errors.h"
#include "support/recorded_log.h"

namespace tenon::testing {
namespace {

constexpr int64_t output_size = 100;

struct FakeTactic {
  std::string name;
  double microseconds_alone;
  double microseconds_together = microseconds_alone;
  /// What it writes to the last element of the output. All others are 1.
  float last_element = 1;
};

using FakeTactics = std::vector<FakeTactic>;

/// One kernel, which writes buffer 0.
class FakeWorkbench : public Workbench {
 public:
  explicit FakeWorkbench(FakeTactics tactics) : tactics_(std::move(tactics)) {}

  void prepare(std::span<const Candidate> /*candidates*/) override {}
  void keep_only(std::span<const Candidate> /*candidates*/) override {}
  void run(const Candidate& candidate) override {
    output_ = filled(DataType::f32, {output_size}, 1);
    output_.values<float>().back() = find(candidate.tactic).last_element;
  }
  double microseconds_alone(const Candidate& candidate) override {
    return find(candidate.tactic).microseconds_alone;
  }
  double microseconds_together(const Selection& selection) override {
    return find(selection.front()).microseconds_together;
  }
  Tensor read(int /*buffer*/) override { return output_; }
  void write(int /*buffer*/, const Tensor& elements) override { output_ = elements; }

 private:
  const FakeTactic& find(const std::string& name) const {
    return *std::ranges::find(tactics_, name, &FakeTactic::name);
  }

  FakeTactics tactics_;
  Tensor output_{DataType::f32, {output_size}};
};

class FakeBackend : public Backend {
 public:
  explicit FakeBackend(FakeTactics tactics) : tactics_(std::move(tactics)) {}

  std::string target() const override { return "fake"; }
  std::string hardware() const override { return "fake"; }
  LoweringTarget lowering_target(const Narrowing& /*allowed*/) const override { return {}; }
  Peaks peaks(DataType /*type*/) const override { return {1, 1}; }

  /// The cost model sees no difference, so it picks the first.
  std::vector<Tactic> tactics(const Schedule& /*schedule*/,
                              const Kernel& /*kernel*/) const override {
    std::vector<Tactic> listed;
    listed.reserve(tactics_.size());
    for (const FakeTactic& tactic : tactics_) {
      listed.push_back({tactic.name, 1});
    }
    return listed;
  }
  std::unique_ptr<Workbench> make_workbench(
      std::shared_ptr<const Schedule> /*schedule*/) const override {
    return std::make_unique<FakeWorkbench>(tactics_);
  }
  std::shared_ptr<Plan> make_plan(std::shared_ptr<const Schedule> /*schedule*/,
                                  const Selection& /*selection*/,
                                  const Binaries& /*known*/) const override {
    return nullptr;
  }

 private:
  FakeTactics tactics_;
};

std::string winner(FakeTactics tactics, const Logger& logger = {Severity::error}) {
  tactics.push_back({std::string(general_tactic), 100});
  const FakeBackend backend(std::move(tactics));
  const auto schedule = std::make_shared<Schedule>();
  schedule->buffers.push_back({Buffer::Role::output, DataType::f32, output_size});
  Kernel& kernel = schedule->kernels.emplace_back(Kernel{.sources = {"conv1"}});
  kernel.result.instructions.push_back(
      {.kind = Instruction::Kind::store, .type = DataType::f32, .buffer = 0});

  std::vector<Choice> choices{{.kernels = {0}, .tactics = backend.tactics(*schedule, kernel)}};
  tune(choices, backend, schedule, {}, 1000, logger);
  return selection_of(choices).front();
}

TEST(Tuner, TrustsTimingsOverTheCostModel) {
  EXPECT_EQ(winner({{"guess", 20}, {"quick", 10}}), "quick");
}

TEST(Tuner, TrustsTheWholeGraphOverAKernelAlone) {
  EXPECT_EQ(winner({{"quick alone", 10, 15}, {"quick together", 11, 12}}), "quick together");
}

TEST(Tuner, RejectsAWrongTacticHoweverFast) {
  RecordedLog log;
  EXPECT_EQ(winner({{"wrong", 1, 1, 2}, {"right", 10}}, log.logger()), "right");
  EXPECT_THAT(log[Severity::warning], HasSubstr("node 'conv1': the tactic 'wrong' disagrees"));
}

TEST(Tuner, FallsBackOnTheGeneralTactic) {
  EXPECT_EQ(winner({{"skips an element", 1, 1, 0}, {"gives NaN", 2, 2, NAN}}), general_tactic);
}

TEST(Tuner, AllowsForRounding) {
  EXPECT_EQ(winner({{"rounds otherwise", 1, 1, 1.000001F}}), "rounds otherwise");
}

}  // namespace
}  // namespace tenon::testing
