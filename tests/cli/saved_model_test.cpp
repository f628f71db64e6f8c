// SavedModels and checkpoints that TensorFlow wrote, through the command line. The variable
// "scale" is [2, 3], and [5, 7] in the late checkpoint: see data/make_models.py.
#include "support/command.h"

namespace tenon::testing {
namespace {

class SavedModel : public Command {
 protected:
  SavedModel() {
    std::filesystem::copy(TENON_TEST_DATA, folder().path(),
                          std::filesystem::copy_options::recursive);
    save_npy({{folder() / "ten.npy", Tensor::from<float>({1, 2}, {10, 10})}});
  }

  std::string printed(const std::string& arguments) const {
    const Outcome outcome = run_on_cpu("run " + arguments);
    return outcome.output + outcome.diagnostics;
  }
};

TEST_F(SavedModel, ServesTheDefaultSignatureOrANamedOne) {
  EXPECT_EQ(printed("signatures --input x=ten.npy"), "y: f32[1, 2]\n  20 30\n");
  EXPECT_EQ(printed("signatures --input x=ten.npy --signature shift"),
            "shifted: f32[1, 2]\n  12 13\n");
  EXPECT_THAT(printed("signatures --input x=ten.npy --signature other"),
              ::testing::AllOf(HasSubstr("no signature 'other'"), HasSubstr("shift")));
}

TEST_F(SavedModel, RefusesASignatureThatKeepsState) {
  EXPECT_THAT(printed("signatures --input x=ten.npy --signature accumulate"),
              HasSubstr("it changes the variable"));
}

TEST_F(SavedModel, ChoosesAGraphByItsTags) {
  EXPECT_EQ(printed("two_graphs --input in=ten.npy"), "out: f32[1, 2]\n  20 30\n");
  EXPECT_EQ(printed("two_graphs --input in=ten.npy --tags edge,serve"),
            "out: f32[1, 2]\n  120 130\n");
  EXPECT_THAT(printed("two_graphs --input in=ten.npy --tags edge"),
              HasSubstr("no graph with the tags 'edge'"));
}

TEST_F(SavedModel, TakesItsVariablesFromAnotherCheckpoint) {
  EXPECT_EQ(printed("two_graphs --input in=ten.npy --checkpoint checkpoints/late"),
            "out: f32[1, 2]\n  50 70\n");
}

TEST_F(SavedModel, MayBeAMetaGraphWithItsCheckpoint) {
  const std::string meta = "checkpoints/early.meta --input x=ten.npy --output y";
  EXPECT_EQ(printed(meta), "y: f32[1, 2]\n  20 30\n");
  EXPECT_EQ(printed(meta + " --checkpoint checkpoints/late"), "y: f32[1, 2]\n  50 70\n");
  EXPECT_THAT(printed(meta + " --checkpoint checkpoints/lost"), HasSubstr("checkpoints/lost"));
}

TEST_F(SavedModel, NoticesADamagedVariable) {
  folder().write("checkpoints/early.data-00000-of-00001", "12345678");
  EXPECT_THAT(printed("checkpoints/early.meta --input x=ten.npy --output y"),
              ::testing::AllOf(StartsWith("error: "), HasSubstr("'scale'")));
}

TEST_F(SavedModel, IsCutAtAnyTensor) {
  EXPECT_EQ(printed("two_graphs --input mul=ten.npy --tags edge,serve"),
            "out: f32[1, 2]\n  110 110\n");
  EXPECT_EQ(printed("two_graphs --input in=ten.npy --input scale/read=ten.npy --output mul:0"),
            "mul:0: f32[1, 2]\n  100 100\n");
  EXPECT_EQ(printed("two_graphs --output scale"), "scale: f32[2]\n  2 3\n");
}

}  // namespace
}  // namespace tenon::testing
