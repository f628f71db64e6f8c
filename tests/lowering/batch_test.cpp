#include "lowering/batch.h"

#include "ir/text.h"
#include "lowering/lower.h"
#include "support/errors.h"

namespace tenon::testing {
namespace {

using ::testing::ElementsAre;

/// For two products with `between` between them, in a batch of 4.
std::vector<bool> followers(std::string_view between) {
  Schedule schedule = lower(parse_graph(fmt::format(R"(
    %x = input {{type=f32[4, 4]}}
    %w = input {{type=f32[4, 4]}}
    %first = matmul %x, %w {{}}
    {}
    return %y)",
                                                    between)),
                            {});
  mark_batch_followers(schedule, 4, {schedule.input_count});
  std::vector<bool> marks;
  marks.reserve(schedule.kernels.size());
  for (const Kernel& kernel : schedule.kernels) {
    marks.push_back(kernel.follows_batch);
  }
  return marks;
}

TEST(BatchFollowers, AreAllKernelsThatKeepExamplesApart) {
  EXPECT_THAT(followers("%y = matmul %first, %w {}"), ElementsAre(true, true));
}

TEST(BatchFollowers, AreNotThoseWhoseResultEveryExampleReads) {
  EXPECT_THAT(followers("%y = matmul %x, %first {}"), ElementsAre(false, true));
}

TEST(BatchFollowers, AreNotThoseWhoseExamplesAreReadInAnotherOrder) {
  EXPECT_THAT(followers(R"(
    %other = view %first {map=(i < 4, j < 4) -> ((i + 1) % 4, j)}
    %y = normalize %other {kind=softmax, axis=1, epsilon=0})"),
              ElementsAre(false, true));
}

}  // namespace
}  // namespace tenon::testing
