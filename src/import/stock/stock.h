// TensorRT's stock plugins, as compositions. They are the same in every dialect.
#pragma once

#include "import/plugins.h"
#include "tenon/plugin.h"

namespace tenon {

const ImporterTable& stock_importers();
ImporterTable stock_detector_importers();

bool is_stock(const ModelNode& node);
/// The place of a stock plugin's first operand that is an image, or -1.
int image_operand(const ModelNode& node);
/// Whether its result is an image with that operand's axes.
bool keeps_image_axes(const ModelNode& node);
/// Whether its result is [N, R, C, H, W].
bool gives_regions(const ModelNode& node);

/// A node's attributes, read as a user's plugin would read them.
class StockFields {
 public:
  explicit StockFields(const NodeReader& node)
      : fields_(plugin_fields(node.source())), raw_(fields_) {}

  /// These throw Error. A field with no default is required.
  int64_t integer(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  /// The same, for one that must be from 1 to 2^31.
  int64_t count(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  bool flag(std::string_view name, std::optional<int64_t> otherwise = {}) const {
    return integer(name, otherwise) != 0;
  }
  double real(std::string_view name, std::optional<double> otherwise = {}) const;
  Extents integers(std::string_view name, const std::optional<Extents>& otherwise = {}) const;
  /// From a list or a tensor.
  std::vector<double> reals(std::string_view name) const;

 private:
  template <typename T, typename Read>
  T read(std::string_view name, const std::optional<T>& otherwise, const Read& get) const;

  std::vector<PluginField> fields_;
  RawFields raw_;
};

/// An image operand as the plugins define it, whatever the node's `data_format` says that it has.
Value channels_first(Builder& builder, const NodeReader& node, int input);
/// The inverse, for a result.
Value in_author_order(Builder& builder, const NodeReader& node, Value image);
/// Each item of the batch as one row.
Value flattened(Builder& builder, Value input);

}  // namespace tenon
