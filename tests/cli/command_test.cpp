// The `tenon` program, as a script sees it.
#include <nlohmann/json.hpp>

#include "support/command.h"

namespace tenon::testing {
namespace {

constexpr std::string_view printed_squares = "y: f32[2, 3]\n  0 1 4\n  9 16 25\n";

TEST_F(Command, RunPrintsTheOutputsAndNothingElse) {
  const Outcome outcome = run_on_cpu("run model.pbtxt --input x=x.npy");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.output, printed_squares);
  EXPECT_EQ(outcome.diagnostics, "");
}

TEST_F(Command, RunSavesAnyTensorOfTheModel) {
  const Outcome outcome = run_on_cpu("run model.pbtxt --input x:0=x.npy --output minus:0=out.npy");
  ASSERT_EQ(outcome.status, 0) << outcome.diagnostics;
  EXPECT_EQ(outcome.output, "");
  EXPECT_EQ(load_npy(folder() / "out.npy").to_vector<int>(), (std::vector{0, -1, -2, -3, -4, -5}));
}

TEST_F(Command, TakesALimitOnMemoryWithOrWithoutAUnit) {
  const std::string run = "run model.pbtxt --input x=x.npy --max-memory ";
  EXPECT_EQ(run_on_cpu(run + "2GB").output, printed_squares);
  EXPECT_THAT(run_on_cpu(run + "10").diagnostics, HasSubstr("bytes, and the limit is 10\n"));
  EXPECT_THAT(
      run_on_cpu("build model.pbtxt -o a.tenon --shape x=999x3 --max-memory 1KiB").diagnostics,
      HasSubstr("bytes, and the limit is 1024\n"));
  EXPECT_THAT(run_on_cpu(run + "0.01kb").diagnostics, HasSubstr("and the limit is 10\n"));
  EXPECT_THAT(run_on_cpu(run + "0.01K").diagnostics, HasSubstr("and the limit is 10\n"));
  EXPECT_THAT(run_on_cpu(run + "'10 B'").diagnostics, HasSubstr("and the limit is 10\n"));
  EXPECT_EQ(run_on_cpu(run + "plenty").status, 2);
  EXPECT_EQ(run_on_cpu(run + "-1").status, 2);
}

TEST_F(Command, AFullDiskUnderAStreamIsNoFaultOfTenons) {
  folder().write("many.pbtxt",
                 tf::placeholder("x", {-1, 3}) + tf::node(std::string(9000, 'y'), "Neg", {"x"}));
  // The fixture's own redirections then apply to `exit` alone.
  const std::string options = " --input x=x.npy --device cpu --cache cache ";
  EXPECT_EQ(run("run model.pbtxt -v" + options + "2>/dev/full >out; exit $?").status, 0);
  EXPECT_EQ(folder().read("out"), printed_squares);
  EXPECT_EQ(run("run missing.pb" + options + "2>/dev/full; exit $?").status, 1);
  EXPECT_EQ(run("run many.pbtxt" + options + ">/dev/full 2>log; exit $?").status, 1);
  EXPECT_THAT(folder().read("log"), HasSubstr("error: cannot write to standard output"));
}

TEST_F(Command, LogsGoToStandardError) {
  const Outcome once = run_on_cpu("run model.pbtxt --input x=x.npy -v");
  EXPECT_EQ(once.output, printed_squares);
  EXPECT_THAT(once.diagnostics, HasSubstr("plan-memory"));
  EXPECT_THAT(once.diagnostics, Not(HasSubstr("(Neg)")));
  EXPECT_THAT(run_on_cpu("run model.pbtxt --input x=x.npy -vv").diagnostics,
              HasSubstr("node 'minus' (Neg): f32["));
}

TEST_F(Command, BuildWritesAnEngineThatIsToldByItsContent) {
  const Outcome built = run_on_cpu("build model.pbtxt -o engine.bin --shape x=1..4x3 --tune 0");
  ASSERT_EQ(built.status, 0) << built.diagnostics;
  EXPECT_THAT(built.output, HasSubstr("x=4x3: 1 kernel"));
  EXPECT_EQ(run_on_cpu("run engine.bin --input x=x.npy").output, printed_squares);
}

TEST_F(Command, BenchPrintsOneJsonObject) {
  const Outcome outcome =
      run_on_cpu("bench model.pbtxt --shape x=2x3 --json --profile --seconds 0 --tune 0");
  ASSERT_EQ(outcome.status, 0) << outcome.diagnostics;
  const auto report = nlohmann::json::parse(outcome.output);
  for (const char* const key : {"median_us", "p99_us", "host_to_host_us", "build_s"}) {
    EXPECT_TRUE(report.at(key).is_number()) << key;
  }
  EXPECT_EQ(report.at("precision"), "fp32");
  EXPECT_EQ(report.at("profile").size(), report.at("kernels").get<std::size_t>());
}

TEST_F(Command, RefusedInputExitsWith1AndWritesNothing) {
  folder().write("odd.pbtxt", tf::placeholder("x", {2, 3}) + tf::node("y", "Warp", {"x"}));
  save_npy({{folder() / "wide.npy", counting({2, 4})}});
  expect_refusal("run absent.pb", "absent.pb: cannot open it");
  expect_refusal("run model.pbtxt", "model.pbtxt: the input 'x' is not given");
  expect_refusal("run model.pbtxt --input x=model.pbtxt", "model.pbtxt: it is not a NumPy");
  expect_refusal("run model.pbtxt --input x=wide.npy --output y=out", "model.pbtxt: input 'x'");
  expect_refusal("build odd.pbtxt -o out", "odd.pbtxt: the outputs need an op");
  expect_refusal("build model.pbtxt -o absent/out", "absent/out: cannot write it");
  EXPECT_FALSE(std::filesystem::exists(folder() / "out"));
}

TEST_F(Command, NeverWritesOverTheModel) {
  const std::string original = folder().read("model.pbtxt");
  expect_refusal("build model.pbtxt -o ./model.pbtxt", "./model.pbtxt: it is a file of the model");
  expect_refusal("run model.pbtxt --input x=x.npy --output y=model.pbtxt",
                 "model.pbtxt: it is a file of the model");
  EXPECT_EQ(folder().read("model.pbtxt"), original);
}

TEST_F(Command, RefusesTwoOutputsInOneFile) {
  expect_refusal("run model.pbtxt --input x=x.npy --output y=a.npy --output minus=./a.npy",
                 "./a.npy: two outputs are to be saved in it");
}

TEST_F(Command, BenchRefusesNamesThatAnEngineLacks) {
  ASSERT_EQ(run_on_cpu("build model.pbtxt -o m.tenon --tune 0").status, 0);
  expect_refusal("bench m.tenon --shape z=8x3", "m.tenon: the engine has no input 'z'");
  expect_refusal("bench m.tenon --output z", "m.tenon: the engine has no output 'z'");
}

TEST_F(Command, BenchSavesATraceWithAnEventForEachKernel) {
  ASSERT_EQ(run_on_cpu("bench model.pbtxt --trace t.json --seconds 0 --tune 0").status, 0);
  const auto events = nlohmann::json::parse(folder().read("t.json")).at("traceEvents");
  ASSERT_EQ(events.size(), 1);
  EXPECT_EQ(events[0].at("ph"), "X");
  EXPECT_EQ(events[0].at("args").at("sources").size(), 2);
}

TEST_F(Command, BadUsageExitsWith2) {
  for (const char* const arguments :
       {"", "fly", "run", "build model.pbtxt", "run model.pbtxt --fast",
        "run model.pbtxt --input x", "run model.pbtxt --device abacus",
        "run model.pbtxt --threads 0", "bench model.pbtxt --shape x=2by3",
        "bench model.pbtxt --seconds nan"}) {
    const Outcome outcome = run(arguments);
    EXPECT_EQ(outcome.status, 2) << arguments;
    EXPECT_EQ(outcome.output, "");
    EXPECT_NE(outcome.diagnostics, "");
  }
}

TEST_F(Command, HelpAndVersionExitWith0) {
  const Outcome help = run("build --help");
  EXPECT_EQ(help.status, 0);
  EXPECT_THAT(help.output, HasSubstr("--shape"));
  const Outcome version = run("--version");
  EXPECT_EQ(version.status, 0);
  EXPECT_THAT(version.output, StartsWith("tenon "));
}

}  // namespace
}  // namespace tenon::testing
