#include "formats/read_model.h"

#include <ranges>

#include "formats/node_limit.h"
#include "formats/tensorflow/graph_def.pb.h"
#include "support/errors.h"
#include "support/temporary_folder.h"
#include "tenon/model.h"

namespace tenon::testing {
namespace {

std::string refusal(std::string_view bytes) {
  return error_of([&] { Model::parse(bytes); });
}

/// One node, named "x", whose op is "Abs" and whose inputs are "a" and "^b".
constexpr std::string_view binary_graph_def =
    "\x0a\x0f\x0a\x01x\x12\x03\x41\x62s\x1a\x01\x61\x1a\x02^b";

TEST(ReadModel, ReadsBinaryAndTextGraphDefsAlike) {
  const std::string_view text = "# A comment.\nnode { name: 'x' op: 'Abs' input: ['a', '^b'] }";
  for (const std::string_view bytes : {binary_graph_def, text}) {
    const ModelGraph model = read_model(bytes, {});
    ASSERT_EQ(model.nodes.size(), 1);
    EXPECT_EQ(model.nodes[0].name, "x");
    EXPECT_EQ(model.nodes[0].op, "Abs");
    EXPECT_EQ(model.nodes[0].inputs, std::vector<std::string>{"a"});
  }
}

TEST(ReadModel, SaysWhatAFileIsIfItIsNoModel) {
  EXPECT_THAT(refusal(""), HasSubstr("empty"));
  EXPECT_THAT(refusal("version https://git-lfs.github.com/spec/v1"), HasSubstr("git lfs pull"));
  EXPECT_THAT(refusal("<!DOCTYPE html>"), HasSubstr("an HTML page"));
  EXPECT_THAT(refusal("PK\x03\x04"), HasSubstr("a zip archive"));
}

std::string repeated(std::string_view piece, int count) {
  return std::views::repeat(piece, count) | std::views::join | std::ranges::to<std::string>();
}

constexpr std::string_view empty_node{"\x0a\x00", 2};

TEST(ReadModel, RefusesOneNodeMoreThanItsLimit) {
  const std::string too_many = repeated(empty_node, max_file_nodes + 1);
  EXPECT_THAT(refusal(too_many), HasSubstr("more than 1048576 nodes"));
  // Version 7, and a graph of 2^21 + 2 bytes.
  EXPECT_THAT(refusal("\x08\x07\x3a\x82\x80\x80\x01" + too_many), HasSubstr("more than 1048576"));
  EXPECT_THAT(refusal(repeated("node{}", max_file_nodes + 1)), HasSubstr("more than 1048576"));
  EXPECT_NO_THROW(refuse_too_many_nodes(repeated(empty_node, max_file_nodes),
                                        *tensorflow::GraphMessage::descriptor()));
}

TEST(ReadModel, ReportsDamage) {
  EXPECT_THAT(refusal(binary_graph_def.substr(0, 10)), HasSubstr("damaged or cut short"));
  EXPECT_THAT(refusal("\x08\x07\x3a\x20"), HasSubstr("damaged or cut short"));
  EXPECT_THAT(refusal("node {\n  name: 3 }"), HasSubstr("line 2"));
}

TEST(ReadModel, NamesAFileThatCannotBeOpened) {
  const TemporaryFolder folder;
  EXPECT_THAT(error_of([&] { Model::load(folder / "absent.pb"); }),
              HasSubstr("absent.pb: cannot open it"));
}

}  // namespace
}  // namespace tenon::testing
