#include "engine/engine_file.h"

#include <bit>
#include <cstring>

#include "base/files.h"
#include "base/hash.h"
#include "engine/engine_file.pb.h"
#include "ir/text.h"

namespace tenon {
namespace {

static_assert(std::endian::native == std::endian::little, "engine files are little-endian");

constexpr std::string_view magic = "\x89TENON\r\n";
constexpr std::uint64_t format_version = 1;
constexpr int64_t weight_alignment = 64;

struct Header {
  std::array<char, magic.size()> magic_bytes;
  std::uint64_t version;
  std::uint64_t manifest_bytes;
};

template <typename T>
std::span<const std::byte> bytes_of_object(const T& object) {
  return std::as_bytes(std::span(&object, 1));
}

/// Writes pieces at aligned places, and the checksum of them all at the end.
class CheckedWriter {
 public:
  explicit CheckedWriter(const std::filesystem::path& path) : file_(path) {
    XXH3_64bits_reset(hash_.get());
  }

  void write(std::span<const std::byte> bytes) {
    file_.write(bytes);
    XXH3_64bits_update(hash_.get(), bytes.data(), bytes.size());
    written_ += std::ssize(bytes);
  }

  void align() {
    constexpr std::array<std::byte, weight_alignment> zeros{};
    write(std::span(zeros).first(round_up(written_, weight_alignment) - written_));
  }

  void finish() {
    file_.write(bytes_of_object(XXH3_64bits_digest(hash_.get())));
    file_.flush();
    file_.commit();
  }

 private:
  AtomicFile file_;
  std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash_{XXH3_createState(),
                                                                 XXH3_freeState};
  int64_t written_ = 0;
};

void write_shape(const Extents& shape, engine_file::Shape* message) {
  message->mutable_extents()->Assign(shape.begin(), shape.end());
}

Extents read_shape(const engine_file::Shape& message) {
  return {message.extents().begin(), message.extents().end()};
}

using Entries = google::protobuf::RepeatedPtrField<engine_file::Entry>;

void write_entries(const std::map<std::string, std::string>& entries, Entries* messages) {
  for (const auto& [key, value] : entries) {
    engine_file::Entry* const message = messages->Add();
    message->set_key(key);
    message->set_value(value);
  }
}

std::map<std::string, std::string> read_entries(const Entries& messages) {
  std::map<std::string, std::string> entries;
  for (const engine_file::Entry& message : messages) {
    entries[message.key()] = message.value();
  }
  return entries;
}

Error damaged(std::string_view cause) {
  return error("the engine file is damaged: {}", cause).hint("copy it or build it again");
}

std::vector<Tensor> read_weights(const engine_file::Manifest& manifest,
                                 std::span<const std::byte> bytes, const MappedFile& file) {
  std::vector<Tensor> weights;
  for (const engine_file::Weight& weight : manifest.weights()) {
    const std::optional<DataType> type = data_type_named(weight.type());
    const Extents shape = read_shape(weight.shape());
    if (!type || weight.offset() % weight_alignment != 0 || weight.offset() > bytes.size() ||
        checked_element_count(shape) * size_of(*type) > bytes.size() - weight.offset()) {
      throw damaged("a weight lies outside it");
    }
    weights.emplace_back(*type, shape, bytes.data() + weight.offset(), file.owner());
  }
  return weights;
}

using NamedNumbers = google::protobuf::RepeatedPtrField<engine_file::NamedNumber>;

void write_numbers(const std::map<std::string, double>& numbers, NamedNumbers* messages) {
  for (const auto& [name, number] : numbers) {
    engine_file::NamedNumber* const message = messages->Add();
    message->set_name(name);
    message->set_number(number);
  }
}

std::map<std::string, double> read_numbers(const NamedNumbers& messages) {
  std::map<std::string, double> numbers;
  for (const engine_file::NamedNumber& message : messages) {
    numbers[message.name()] = message.number();
  }
  return numbers;
}

void write_report(const PrecisionReport& report, engine_file::PrecisionReport* message) {
  message->set_max_error(report.max_error);
  message->set_samples(report.samples);
  message->mutable_made_up_inputs()->Assign(report.made_up_inputs.begin(),
                                            report.made_up_inputs.end());
  write_numbers(report.errors, message->mutable_errors());
  message->set_int8_layers(report.int8_layers);
  for (const WidenedLayer& layer : report.widened) {
    engine_file::WidenedLayer* const entry = message->add_widened();
    entry->set_node(layer.node);
    entry->set_precision(std::string(name_of(layer.precision)));
    entry->set_reason(layer.reason);
  }
  message->mutable_notes()->Assign(report.notes.begin(), report.notes.end());
  write_numbers(report.calibration, message->mutable_calibration());
}

PrecisionReport read_report(Precision precision, const engine_file::PrecisionReport& message) {
  PrecisionReport report{
      .precision = precision,
      .max_error = message.max_error(),
      .samples = message.samples(),
      .made_up_inputs{message.made_up_inputs().begin(), message.made_up_inputs().end()},
      .errors = read_numbers(message.errors()),
      .int8_layers = message.int8_layers(),
      .notes{message.notes().begin(), message.notes().end()},
      .calibration = read_numbers(message.calibration())};
  for (const engine_file::WidenedLayer& entry : message.widened()) {
    report.widened.push_back({entry.node(), parse_precision(entry.precision()), entry.reason()});
  }
  return report;
}

void write_narrowing(const Narrowing& narrowing, engine_file::Narrowing* message) {
  message->set_storage(std::string(name_of(narrowing.storage)));
  message->set_factors(std::string(name_of(narrowing.factors)));
  message->mutable_wide_nodes()->Assign(narrowing.wide_nodes.begin(), narrowing.wide_nodes.end());
}

Narrowing read_narrowing(const engine_file::Narrowing& message) {
  const auto real_named = [](const std::string& name) {
    const std::optional<DataType> type = data_type_named(name);
    if (!type || compute_type(*type) != DataType::f32) {
      throw damaged("its precision cannot be read");
    }
    return *type;
  };
  return {real_named(message.storage()),
          real_named(message.factors()),
          {message.wide_nodes().begin(), message.wide_nodes().end()}};
}

}  // namespace

bool starts_as_engine(std::string_view bytes) { return bytes.starts_with(magic); }

void write_engine_file(const std::filesystem::path& path, const Portable& portable,
                       const PrecisionReport& report, const SavedPlans& saved) {
  engine_file::Manifest manifest;
  std::vector<Tensor> weights;
  manifest.set_release(TENON_VERSION);
  manifest.set_graph(print_graph(portable.graph, &weights));
  manifest.set_precision(std::string(name_of(report.precision)));
  write_narrowing(portable.narrowing, manifest.mutable_narrowing());
  write_report(report, manifest.mutable_report());
  int64_t offset = 0;
  for (const Tensor& tensor : weights) {
    engine_file::Weight* const weight = manifest.add_weights();
    weight->set_type(std::string(name_of(tensor.type())));
    write_shape(tensor.shape(), weight->mutable_shape());
    weight->set_offset(offset);
    offset += round_up(std::ssize(tensor.bytes()), weight_alignment);
  }
  for (const InputShape& range : portable.ranges) {
    engine_file::Range* const message = manifest.add_ranges();
    message->set_input(range.name);
    write_shape(range.lowest, message->mutable_lowest());
    write_shape(range.highest, message->mutable_highest());
  }
  manifest.set_target(saved.target);
  for (const PlanRecord& plan : saved.plans) {
    engine_file::Plan* const message = manifest.add_plans();
    message->set_is_rung(plan.is_rung);
    for (const auto& [symbol, size] : plan.capacities) {
      engine_file::Capacity* const capacity = message->add_capacities();
      capacity->set_symbol(symbol);
      capacity->set_size(size);
    }
    for (const Extents& shape : plan.input_shapes) {
      write_shape(shape, message->add_input_shapes());
    }
    write_entries(plan.tactics, message->mutable_tactics());
    write_entries(plan.binaries, message->mutable_binaries());
  }

  const std::string serialized = manifest.SerializeAsString();
  Header header{.version = format_version, .manifest_bytes = serialized.size()};
  magic.copy(header.magic_bytes.data(), magic.size());
  CheckedWriter file(path);
  file.write(bytes_of_object(header));
  file.write(bytes_of(serialized));
  file.align();
  for (const Tensor& tensor : weights) {
    file.write(tensor.bytes());
    file.align();
  }
  file.finish();
}

EngineFile read_engine_file(const std::filesystem::path& path) {
  const MappedFile file(path);
  if (!starts_as_engine(file.text())) {
    throw error("it is not a Tenon engine");
  }
  Header header{};
  std::uint64_t recorded = 0;
  if (file.bytes().size() < sizeof header + sizeof recorded) {
    throw damaged("it is cut short");
  }
  // The checksum comes first, so that a damaged version number is called damage.
  const std::span<const std::byte> body = file.bytes().first(file.bytes().size() - sizeof recorded);
  std::memcpy(&recorded, body.data() + body.size(), sizeof recorded);
  if (checksum(body) != recorded) {
    throw damaged("its checksum does not match");
  }
  std::memcpy(&header, body.data(), sizeof header);
  if (header.version != format_version) {
    throw error("the engine has format version {}, and this release reads up to {}", header.version,
                format_version)
        .hint("use a later release of Tenon");
  }
  engine_file::Manifest manifest;
  const std::size_t room = std::min<std::size_t>(body.size() - sizeof header, INT_MAX);
  if (header.manifest_bytes > room ||
      !manifest.ParseFromArray(body.data() + sizeof header,
                               static_cast<int>(header.manifest_bytes))) {
    throw damaged("its manifest cannot be read");
  }
  const std::size_t start =
      round_up(static_cast<int64_t>(sizeof header + header.manifest_bytes), weight_alignment);
  const std::vector<Tensor> weights =
      read_weights(manifest, body.subspan(std::min(start, body.size())), file);

  EngineFile contents{
      {parse_graph(manifest.graph(), weights), {}, read_narrowing(manifest.narrowing())},
      read_report(parse_precision(manifest.precision()), manifest.report()),
      {manifest.target()}};
  for (const engine_file::Range& range : manifest.ranges()) {
    contents.portable.ranges.emplace_back(range.input(), read_shape(range.lowest()),
                                          read_shape(range.highest()));
  }
  for (const engine_file::Plan& message : manifest.plans()) {
    PlanRecord plan{{}, read_entries(message.tactics()), read_entries(message.binaries())};
    plan.is_rung = message.is_rung();
    for (const engine_file::Capacity& capacity : message.capacities()) {
      plan.capacities[capacity.symbol()] = std::max<int64_t>(capacity.size(), 1);
    }
    std::ranges::transform(message.input_shapes(), std::back_inserter(plan.input_shapes),
                           read_shape);
    contents.saved.plans.push_back(std::move(plan));
  }
  return contents;
}

}  // namespace tenon
