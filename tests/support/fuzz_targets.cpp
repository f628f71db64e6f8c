#include "support/fuzz_targets.h"

#include <fmt/format.h>

#include <array>
#include <bit>
#include <map>

#include "base/hash.h"
#include "engine/engine_file.h"
#include "formats/read_model.h"
#include "formats/tensorflow/table.h"
#include "import/import.h"
#include "ir/text.h"
#include "passes/passes.h"
#include "support/temporary_folder.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

const TemporaryFolder& scratch() {
  static const TemporaryFolder folder;
  return folder;
}

template <typename Number>
std::string stored(Number number) {
  const auto bytes = std::bit_cast<std::array<char, sizeof number>>(number);
  return {bytes.begin(), bytes.end()};
}

/// The formats are told by their content, so their targets differ only in the files that they
/// start from.
void feed_model(std::string_view bytes) {
  const Logger silent{.threshold = Severity::error};
  Graph graph = import_model(read_model(bytes, scratch() / "model"), {}, silent);
  optimize(graph, silent);
}

/// Two bytes, as varints need not be the shortest.
std::string varint(std::size_t number) {
  return {static_cast<char>(number % 128 + 128), static_cast<char>(number / 128)};
}

/// No mutation gets past a checksum, so the bytes also stand in for a table's one block.
void feed_table(std::string_view bytes) {
  const auto sealed = [](std::string_view block) {
    const std::string uncompressed = std::string(block) + '\0';
    return uncompressed + stored(masked_checksum(uncompressed));
  };
  if (ends_as_table(bytes)) {
    read_table(bytes);
    return;
  }
  const std::string data = sealed(bytes);
  const std::string index =
      std::string("\0\0\4", 3) + varint(0) + varint(bytes.size()) + stored(std::uint32_t{0});
  std::string footer = varint(0) + varint(0) + varint(data.size()) + varint(index.size());
  footer.resize(40);
  read_table(data + sealed(index) + footer + "\x57\xfb\x80\x8b\x24\x75\x47\xdb");
}

void feed_npy(std::string_view bytes) { load_npy(scratch().write("array.npy", bytes)); }

/// With the checksum put right.
void feed_engine(std::string_view bytes) {
  bytes.remove_suffix(std::min(bytes.size(), sizeof(std::uint64_t)));
  read_engine_file(
      scratch().write("engine", std::string(bytes) + stored(checksum(bytes_of(bytes)))));
}

void feed_ir_text(std::string_view bytes) { print_graph(parse_graph(bytes)); }

}  // namespace

void feed_reader(std::string_view target, std::string_view bytes) {
  static const std::map<std::string_view, void (*)(std::string_view)> readers{
      {"graph_def", feed_model}, {"uff", feed_model}, {"onnx", feed_model},
      {"table", feed_table},     {"npy", feed_npy},   {"engine", feed_engine},
      {"ir_text", feed_ir_text}};
  try {
    readers.at(target)(bytes);
  } catch (const Error&) {
    return;
  }
}

}  // namespace tenon::testing
