#include "support/errors.h"
#include "tenon/precision.h"

namespace tenon::testing {
namespace {

using ::testing::DoubleNear;
using ::testing::ElementsAre;
using ::testing::Pair;

TEST(CalibrationCache, ReadsScalesAsTensorRTWritesThem) {
  for (const std::string header :
       {"TRT-7103-EntropyCalibration2", "\xef\xbb\xbfTRT-5105-MinMaxCalibration", "1"}) {
    EXPECT_THAT(
        parse_calibration_cache(header + "\r\n(Unnamed Layer* 4) [Convolution]_output: 3c010a14\r\n"
                                         "a/b:0: 3f800000\r\n\r\ndead: 0"),
        ElementsAre(Pair("(Unnamed Layer* 4) [Convolution]_output", DoubleNear(1.00024, 1e-5)),
                    Pair("a/b:0", 127), Pair("dead", 0)));
  }
}

TEST(CalibrationCache, WithoutAHeaderItHoldsRanges) {
  EXPECT_THAT(parse_calibration_cache("data:10\nconv:1:2.5\n"),
              ElementsAre(Pair("conv:1", 2.5), Pair("data", 10)));
}

TEST(CalibrationCache, ReadsWhatItWrites) {
  const Calibration ranges{{"a: b", 63.5}, {"c", 254}};
  EXPECT_EQ(parse_calibration_cache(print_calibration_cache(ranges)), ranges);
}

TEST(CalibrationCache, NamesTheLineThatItCannotRead) {
  const auto refusal = [](std::string_view text) {
    return error_of([&] { parse_calibration_cache(text); });
  };
  EXPECT_THAT(refusal("TRT-1-x\na: 3c010a14\nb: 0.5"), HasSubstr("line 3"));
  EXPECT_THAT(refusal("a: 3c010a14"), HasSubstr("no header"));
  EXPECT_THAT(refusal("TRT-1-x\n"), HasSubstr("names no tensor"));
}

}  // namespace
}  // namespace tenon::testing
