// NumPy's .npy format, versions 1 to 3.
#include <algorithm>
#include <array>
#include <charconv>
#include <list>
#include <utility>

#include "base/element.h"
#include "base/files.h"
#include "base/hash.h"
#include "tenon/numpy_types.h"

namespace tenon {
namespace {

constexpr std::string_view magic = "\x93NUMPY";

/// In the order of DataType.
constexpr std::array numpy_names{"float16", "bfloat16", "float32", "float64", "int8",
                                 "int16",   "int32",    "int64",   "uint8",   "uint16",
                                 "uint32",  "uint64",   "bool"};

/// NumPy's code for a type, without the byte order. It has none for bfloat16.
std::string type_code(DataType type) {
  return fmt::format("{}{}", name_of(type).front(), size_of(type));
}

/// What follows a key in the header, which is a Python dictionary.
std::string_view entry(std::string_view header, std::string_view key) {
  const std::size_t colon = header.find(':', header.find(key));
  const std::size_t start = header.find_first_not_of(": ", colon);
  if (start == std::string_view::npos) {
    throw error("its header lacks '{}'", key);
  }
  return header.substr(start);
}

DataType read_type(std::string_view descriptor) {
  const std::string_view code = descriptor.substr(std::min<std::size_t>(2, descriptor.size()));
  if (code.starts_with('O')) {
    throw error("it holds pickled Python objects, not an array of numbers")
        .hint("save each array to a file of its own with numpy.save");
  }
  for (int number = 0; number <= static_cast<int>(DataType::boolean); ++number) {
    const auto type = static_cast<DataType>(number);
    if (type != DataType::bf16 && code.starts_with(type_code(type) + descriptor.front())) {
      return type;
    }
  }
  throw error("its element type {} is not supported", descriptor.substr(0, descriptor.find(',')));
}

Extents read_shape(std::string_view tuple) {
  Extents shape;
  tuple = tuple.substr(0, tuple.find(')'));
  while (true) {
    const std::size_t start = tuple.find_first_not_of("(, L");
    if (start == std::string_view::npos) {
      return shape;
    }
    const auto [end, failure] =
        std::from_chars(tuple.begin() + start, tuple.end(), shape.emplace_back());
    if (failure != std::errc{}) {
      throw error("its header has a malformed shape");
    }
    tuple = {end, tuple.end()};
  }
}

Tensor from_column_major(const Tensor& stored) {
  const Extents& shape = stored.shape();
  const std::size_t size = size_of(stored.type());
  Tensor result(stored.type(), shape);
  std::byte* next = result.data();
  for_each_position(shape, [&](const Extents& position) {
    int64_t offset = 0;
    for (int axis = count_of(shape) - 1; axis >= 0; --axis) {
      offset = offset * shape[axis] + position[axis];
    }
    next = std::copy_n(stored.data() + offset * size, size, next);
  });
  return result;
}

Tensor parse_npy(std::string_view file) {
  constexpr std::size_t length_offset = 8;
  if (!file.starts_with(magic) || file.size() < length_offset + 4) {
    throw error("it is not a NumPy .npy file");
  }
  const std::size_t length_bytes = file[magic.size()] == 1 ? 2 : 4;
  std::uint32_t header_length = 0;
  std::copy_n(file.data() + length_offset, length_bytes, reinterpret_cast<char*>(&header_length));
  file.remove_prefix(length_offset + length_bytes);
  const std::string_view header = file.substr(0, header_length);
  file.remove_prefix(header.size());

  const std::string_view descriptor = entry(header, "descr");
  const DataType type = read_type(descriptor);
  Tensor tensor = Tensor::from_bytes(type, read_shape(entry(header, "shape")), bytes_of(file));
  if (descriptor[1] == '>') {
    for (int64_t element = 0; element < tensor.size(); ++element) {
      std::ranges::reverse(std::span(tensor.data() + element * size_of(type), size_of(type)));
    }
  }
  return entry(header, "fortran_order").starts_with("True") ? from_column_major(tensor) : tensor;
}

void write_npy(AtomicFile& file, const Tensor& given) {
  const Tensor tensor = given.type() == DataType::bf16 ? given.cast(DataType::f32) : given;
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                   type_code(tensor.type()), fmt::join(tensor.shape(), ", "),
                                   tensor.shape().size() == 1 ? "," : "");
  constexpr int preamble = 10;
  header.resize(round_up(preamble + count_of(header) + 1, 64) - preamble - 1, ' ');
  header += '\n';
  const std::string version_and_length{1, 0, static_cast<char>(header.size() % 256),
                                       static_cast<char>(header.size() / 256)};
  file.write(bytes_of(std::string(magic) + version_and_length + header));
  file.write(tensor.bytes());
}

}  // namespace

const char* numpy_name(DataType type) { return numpy_names.at(std::to_underlying(type)); }

DataType type_named(std::string_view name) {
  const auto* const found = std::ranges::find(numpy_names, name);
  if (found == numpy_names.end()) {
    throw error("Tenon has no element type '{}'", name).hint("use NumPy's names, such as float32");
  }
  return static_cast<DataType>(found - numpy_names.begin());
}

Tensor load_npy(const std::filesystem::path& path) {
  return located(path.string(), [&] { return parse_npy(MappedFile(path).text()); });
}

void save_npy(const std::map<std::filesystem::path, Tensor>& files) {
  // Nothing is replaced until everything has been written.
  std::list<AtomicFile> pending;
  for (const auto& [path, tensor] : files) {
    write_npy(pending.emplace_back(path), tensor);
    pending.back().flush();
  }
  for (AtomicFile& file : pending) {
    file.commit();
  }
}

}  // namespace tenon
