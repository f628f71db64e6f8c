// `tenon convert` and `tenon trtexec`.
#include <nlohmann/json.hpp>

#include "support/command.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

using Convert = Command;

TEST_F(Convert, WritesUffBesideTheModelUnlessTheExtensionSaysOtherwise) {
  EXPECT_EQ(run("convert model.pbtxt").output,
            "model.uff\n  input x: f32[-1, 3]\n  output y: f32[-1, 3]\n");
  EXPECT_EQ(run("convert tensorflow --input-file model.uff -q -o back.pb").output, "");
  EXPECT_EQ(run("convert back.pb --output other.bin -t --write_preprocessed -q").status, 0);
  for (const char* const name : {"other.uff", "other.pbtxt", "other_preprocessed.pb"}) {
    EXPECT_EQ(run_on_cpu(fmt::format("run {} --input x=x.npy", name)).output,
              "y: f32[2, 3]\n  0 1 4\n  9 16 25\n");
  }
  EXPECT_THAT(folder().read("other.pbtxt"), StartsWith("version: 1\ndescriptor_core_version: 1"));
}

TEST_F(Convert, ListsCutsAndPicksOutputs) {
  EXPECT_EQ(run("convert model.pbtxt -l").output,
            "1 Placeholder: \"x\"\n2 Neg: \"minus\"\n3 Square: \"y\"\n");
  EXPECT_EQ(run("convert model.pbtxt -I minus,start,int32,4,5").output,
            "model.uff\n  input start: i32[4, 5]\n  output y: i32[4, 5]\n");
  const Outcome outcome = run("convert model.pbtxt -O 2 --output-node -1 --unheard");
  EXPECT_THAT(outcome.output, HasSubstr("output minus: f32[-1, 3]\n  output y"));
  EXPECT_EQ(outcome.diagnostics, "warning: '--unheard' is ignored\n");
}

TEST_F(Convert, RefusesWithoutWritingAnything) {
  const std::string model = folder().read("model.pbtxt");
  for (const auto& [flags, message] :
       std::map<std::string, std::string>{{"-t", "model.pbtxt: it is a file of the model"},
                                          {"-O absent", "'absent' is not in the model"},
                                          {"-I x,,text,1", "no element type 'text'"},
                                          {"-o nowhere/m.uff", "its folder does not exist"}}) {
    const Outcome outcome = run("convert model.pbtxt " + flags);
    EXPECT_EQ(outcome.status, 1);
    EXPECT_THAT(outcome.diagnostics, HasSubstr(message));
  }
  EXPECT_EQ(run("convert model.pbtxt result.uff").status, 2);
  EXPECT_EQ(folder().read("model.pbtxt"), model);
  EXPECT_FALSE(std::filesystem::exists(folder() / "model.uff"));
}

TEST_F(Convert, ConvertsWhatThePreprocessorWrites) {
  folder().write("edited", tf::placeholder("x", {1, 2}) + tf::node("edited", "Neg", {"x"}));
  const auto python = folder().write("python", "#!/bin/sh\nprintf '[%s]' \"$4\"\ncat edited >$6\n");
  std::filesystem::permissions(python, std::filesystem::perms::owner_all);
  setenv("TENON_PYTHON", python.c_str(), 1);
  const Outcome outcome = run("convert model.pbtxt -p 'my $config.py' -q --free-batch");
  setenv("TENON_PYTHON", "false", 1);
  EXPECT_EQ(run("convert model.pbtxt -p config.py").status, 1);
  unsetenv("TENON_PYTHON");
  EXPECT_EQ(outcome.output, "[my $config.py]");
  const TensorInfo output = Model::load(folder() / "model.uff").infer().outputs.at(0);
  EXPECT_EQ(output.name, "edited");
  EXPECT_EQ(output.shape, (Extents{-1, 2}));
}

TEST_F(Command, ANameMayHoldAnEqualsSign) {
  folder().write("odd.pbtxt", tf::placeholder("a=b", {2, 3}) + tf::node("c=d", "Neg", {"a=b"}));
  EXPECT_EQ(run_on_cpu(R"(run odd.pbtxt --input a=b=x.npy --output 'c\=d=e=f.npy')").status, 0);
  EXPECT_EQ(load_npy(folder() / "e=f.npy").values<float>()[5], -5);
}

class Trtexec : public Command {
 protected:
  // A channels-last model for one image, which adds ten times its second channel to the first.
  Trtexec() {
    Model::parse(tf::placeholder("in", {1, 1, 3, 2}) + tf::reals("k", {1, 1, 2, 1}, {1, 10}) +
                 tf::conv2d("mixed", "in", "k") + tf::integers("flat", {1, 3}) +
                 tf::node("out", "Reshape", {"mixed", "flat"}))
        .save(folder() / "m.uff");
    const Tensor values = counting({12});
    folder().write("in.bin", {reinterpret_cast<const char*>(values.data()), values.byte_size()});
  }

  Outcome trtexec(const std::string& flags) const {
    return run("trtexec --device=cpu --cache=cache --tune=0 --duration=0 --warmUp=0 " + flags);
  }

  nlohmann::json exported(std::string_view name) const {
    return nlohmann::json::parse(folder().read(name));
  }
};

TEST_F(Trtexec, TakesPlanarOrInterleavedImagesAtAnImplicitBatch) {
  const std::string common = " --batch=2 --loadInputs=in:in.bin --exportOutput=out.json";
  const Outcome planar = trtexec(
      "--uff=m.uff --uffInput=in,2,1,3 --output=out --maxBatch=4 --saveEngine=m.trt" + common);
  EXPECT_THAT(planar.output, HasSubstr("Throughput: "));
  EXPECT_THAT(planar.output, HasSubstr(" ms\n&&&& PASSED "));
  const nlohmann::json expected{
      {"name", "out"}, {"dimensions", "2x3"}, {"values", {30, 41, 52, 96, 107, 118}}};
  EXPECT_EQ(exported("out.json")[0], expected);

  trtexec("--uff=m.uff --uffNHWC --uffInput=in,1,3,2" + common);
  EXPECT_EQ(exported("out.json")[0]["values"], nlohmann::json({10, 32, 54, 76, 98, 120}));
  std::filesystem::remove(folder() / "out.json");
  trtexec("--uff=m.uff --loadEngine=m.trt --streams=2" + common);
  EXPECT_EQ(exported("out.json")[0], expected);
  EXPECT_THAT(trtexec("--loadEngine=m.trt --batch=5").diagnostics,
              HasSubstr("outside the engine's range"));
}

TEST_F(Trtexec, TurnsAPlanarImageForAModelThatAddsItsOwnBatch) {
  Model::parse(tf::placeholder("in", {2, 3, 2}) + tf::integer("axis", 0) +
               tf::node("one", "ExpandDims", {"in", "axis"}) +
               tf::reals("k", {1, 1, 2, 1}, {1, 10}) + tf::conv2d("out", "one", "k"))
      .save(folder() / "one.uff");
  const std::string common = "--uff=one.uff --uffInput=in,2,2,3";
  trtexec(common + " --loadInputs=in:in.bin --exportOutput=out.json");
  EXPECT_EQ(exported("out.json")[0]["values"], nlohmann::json({60, 71, 82, 93, 104, 115}));
  EXPECT_THAT(trtexec(common + " --maxBatch=2").diagnostics, HasSubstr("has no batch axis"));
}

TEST_F(Trtexec, LeavesTheBatchAloneIfItIsOne) {
  Model::parse(tf::placeholder("in", {1, 12}) + tf::integers("both", {0, 1}) +
               tf::node("out", "Sum", {"in", "both"}))
      .save(folder() / "sum.uff");
  const std::string common = "--uff=sum.uff --uffInput=in,12,1,1";
  trtexec(common + " --loadInputs=in:in.bin --exportOutput=out.json");
  EXPECT_EQ(exported("out.json")[0]["values"], nlohmann::json::array({66}));
  EXPECT_THAT(trtexec(common + " --batch=2").diagnostics, HasSubstr("would mix or drop examples"));
}

TEST_F(Trtexec, Int8NeedsRanges) {
  folder().write("dense.pbtxt", tf::placeholder("x", {2, 16}) +
                                    tf::reals("w", {16, 1}, std::vector<float>(16, 0.5)) +
                                    tf::node("y", "MatMul", {"x", "w"}));
  folder().write("scales", "TRT-7103-EntropyCalibration2\nx: 3c010a14\n");
  for (const std::string flag : {"--int8", "--best"}) {
    const std::string command = "--onnx=dense.pbtxt --buildOnly " + flag;
    EXPECT_THAT(trtexec(command).diagnostics, HasSubstr("has no INT8"));
    EXPECT_THAT(trtexec(command + " --calib=scales").diagnostics, HasSubstr("int8 was checked"));
  }
}

TEST_F(Trtexec, TakesAProfileOfExplicitShapesAndExportsItsReports) {
  const Outcome outcome = trtexec(
      "--onnx=model.pbtxt --explicitBatch --minShapes=x:1x3 --optShapes=x:2x3 --maxShapes=x:8x3 "
      "--shapes=\"'x:0':5x3\" --fp16 --workspace=256 --noTF32 --inputIOFormats=fp32:chw "
      "--iterations=25 "
      "--percentile=90 --dumpOutput --dumpProfile --dumpLayerInfo --exportTimes=t.json "
      "--exportProfile=p.json --exportLayerInfo=l.json");
  ASSERT_EQ(outcome.status, 0) << outcome.diagnostics;
  EXPECT_THAT(outcome.output, HasSubstr("y: f32[5, 3]"));
  EXPECT_THAT(outcome.output, HasSubstr("percentile(90%)"));
  EXPECT_GE(exported("t.json").size(), 25);
  EXPECT_GT(exported("p.json")[0]["averageMs"], 0);
  EXPECT_THAT(exported("l.json")["Layers"].dump(), HasSubstr("minus"));
}

TEST_F(Trtexec, EndsInFailedWhateverWentWrong) {
  for (const auto& [flags, status] :
       std::map<std::string, int>{{"--uff=m.uff", 1},
                                  {"--uff=m.uff --uffInput=in,2,1,3 --loadInputs=in:in.bin", 1},
                                  {"--uff=m.uff --uffInput=in,2,1,3 --saveEngine=m.uff", 1},
                                  {"--onnx=model.pbtxt --outputIOFormats=int8:chw4", 1},
                                  {"--onnx=model.pbtxt --plugins=libabsent.so", 1},
                                  {"--onnx=model.pbtxt --unheard", 2}}) {
    const Outcome outcome = trtexec(flags);
    EXPECT_EQ(outcome.status, status) << flags;
    EXPECT_THAT(outcome.output, ::testing::ContainsRegex("&&&& FAILED [^\n]*\n$")) << flags;
  }
}

}  // namespace
}  // namespace tenon::testing
