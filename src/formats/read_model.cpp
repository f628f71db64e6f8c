#include "formats/read_model.h"

#include <algorithm>
#include <array>
#include <limits>

#include "formats/onnx/onnx_model.h"
#include "formats/tensorflow/graph_def.h"
#include "formats/tensorflow/saved_model.h"
#include "formats/tensorflow/table.h"
#include "formats/uff/uff.h"

namespace tenon {
namespace {

/// Files that users mistake for a model.
struct Lookalike {
  std::size_t offset;
  std::string_view signature;
  std::string_view what;
  std::string_view next_step;
};

constexpr std::string_view export_it = "export the model as a SavedModel or as ONNX";
constexpr std::string_view download_it = "download the model again, from its raw file's address";

constexpr std::array lookalikes{
    Lookalike{0, "version https://git-lfs", "a Git LFS pointer", "run 'git lfs pull'"},
    Lookalike{0, "<!DOCTYPE", "an HTML page", download_it},
    Lookalike{0, "<!doctype", "an HTML page", download_it},
    Lookalike{0, "<html", "an HTML page", download_it},
    Lookalike{0, "\x89HDF", "a Keras HDF5 file", export_it},
    Lookalike{0, "PK\x03\x04", "a zip archive, such as a Keras or PyTorch file", export_it},
    Lookalike{0, "\x1f\x8b", "a gzip archive", "unpack it first"},
    Lookalike{0, "\x93NUMPY", "a NumPy array", "give it as an input (command line: --input)"},
    Lookalike{4, "TFL3", "a TensorFlow Lite model", export_it},
};

/// A binary GraphDef has a control byte, the tag of the op's name, in its first node.
bool is_text(std::string_view bytes) {
  return std::ranges::none_of(bytes.substr(0, 4096), [](char byte) {
    return byte >= 0 && byte < ' ' && byte != '\n' && byte != '\r' && byte != '\t';
  });
}

/// A data shard is bare numbers, so only its name, `PREFIX.data-00000-of-00001`, can tell.
void refuse_checkpoint(std::string_view bytes, const std::filesystem::path& path) {
  const std::string extension = path.extension().string();
  const bool is_shard = extension.starts_with(".data-") && extension.contains("-of-");
  if (is_shard || ends_as_table(bytes)) {
    throw error("it is {} of a TensorFlow checkpoint, which holds weights but no graph",
                is_shard ? "a data shard" : "the index")
        .hint("name the checkpoint's .meta file, or the SavedModel's folder");
  }
}

}  // namespace

ModelGraph read_model(std::string_view bytes, const std::filesystem::path& path,
                      const LoadOptions& options) {
  refuse_checkpoint(bytes, path);
  if (bytes.empty()) {
    throw error("the file is empty");
  }
  for (const Lookalike& kind : lookalikes) {
    if (bytes.substr(std::min(kind.offset, bytes.size())).starts_with(kind.signature)) {
      throw error("it is {}, not a model that Tenon reads", kind.what)
          .hint(std::string(kind.next_step));
    }
  }
  if (bytes.size() > std::numeric_limits<int>::max()) {
    throw error("it is too large: protobuf files end at 2 GiB");
  }
  const Encoding encoding = is_text(bytes) ? Encoding::text : Encoding::binary;
  if (starts_as_saved_model(bytes, encoding)) {
    return read_saved_model(bytes, encoding, path, options);
  }
  if (starts_as_meta_graph(bytes, encoding)) {
    return read_meta_graph(bytes, encoding, path, options);
  }
  if (options != LoadOptions{}) {
    throw error("only a SavedModel or a meta graph has signatures, tags or a checkpoint");
  }
  if (starts_as_uff(bytes, encoding)) {
    return read_uff(bytes, encoding);
  }
  // ONNX starts with field 1 as an integer, its version; in a GraphDef that field is a message.
  constexpr char integer_field_one = 0x08;
  return bytes.front() == integer_field_one ? read_onnx(bytes, path)
                                            : read_graph_def(bytes, encoding);
}

std::filesystem::path model_file(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(path, ignored)) {
    return path;
  }
  for (const char* const name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (std::filesystem::exists(path / name, ignored)) {
      return path / name;
    }
  }
  throw error("it is a folder, but no SavedModel: it has no saved_model.pb");
}

}  // namespace tenon
