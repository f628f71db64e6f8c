#include "base/files.h"

#include <gtest/gtest.h>

#include <fstream>

#include "support/memory.h"
#include "support/temporary_folder.h"

namespace tenon::testing {
namespace {

constexpr int64_t length = 16 << 20;

TEST(ReleaseMapped, FreesAFilesPagesAndReadsThemAgain) {
  const TemporaryFolder folder;
  const std::string content(length, 'x');
  const MappedFile file(folder.write("weights", content));
  ASSERT_TRUE(file.text() == content);
  const int64_t before = resident_bytes();
  release_mapped(file.bytes().subspan(100));
  EXPECT_LT(resident_bytes(), before - length / 2);
  EXPECT_TRUE(file.text() == content);
}

TEST(ReleaseMapped, LeavesOtherMemoryAlone) {
  const TemporaryFolder folder;
  const std::string earlier(length, 'x');
  const MappedFile file(folder.write("weights", "x"));
  const std::string later(length, 'x');
  for (const std::string_view text : {std::string_view(earlier), std::string_view(later)}) {
    release_mapped(std::as_bytes(std::span(text)));
    EXPECT_FALSE(text.contains('\0'));
  }
}

}  // namespace
}  // namespace tenon::testing
