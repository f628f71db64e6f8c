// Tenon's side of the boundary to plugins.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "ir/builder.h"
#include "tenon/plugin_abi.h"

namespace tenon {

/// A node's attribute, with the fields of TenonAttribute.
struct PluginField {
  std::string name;
  int kind = TENON_ATTRIBUTE_INTEGER;
  bool is_list = false;
  Extents integers;
  std::vector<double> reals;
  std::vector<Tensor> tensors;

  static constexpr std::tuple attributes{
      Attribute{"name", &PluginField::name},       Attribute{"kind", &PluginField::kind},
      Attribute{"is_list", &PluginField::is_list}, Attribute{"integers", &PluginField::integers},
      Attribute{"reals", &PluginField::reals},     Attribute{"tensors", &PluginField::tensors}};
};

/// Fields as the boundary passes them. They must outlive it.
class RawFields {
 public:
  explicit RawFields(const std::vector<PluginField>& fields);
  RawFields(const RawFields&) = delete;
  RawFields& operator=(const RawFields&) = delete;

  std::span<const TenonAttribute> all() const { return attributes_; }

 private:
  std::vector<std::vector<TenonTensor>> tensors_;
  std::vector<TenonAttribute> attributes_;
};

/// All that an engine file keeps of a plugin's node.
struct PluginSpec {
  std::string name;
  std::string version;
  std::vector<PluginField> fields;
  /// The operands that are small constants, by their places.
  std::vector<int> constant_places;
  std::vector<Tensor> constants;

  static constexpr std::tuple attributes{Attribute{"name", &PluginSpec::name},
                                         Attribute{"version", &PluginSpec::version},
                                         Attribute{"fields", &PluginSpec::fields},
                                         Attribute{"constant_places", &PluginSpec::constant_places},
                                         Attribute{"constants", &PluginSpec::constants}};
};

/// An entry of the registry: either functions, or the ops that a node stands for.
struct PluginDefinition {
  using Expand = std::function<std::vector<Value>(Builder&, const std::vector<Value>&,
                                                  std::span<const TenonAttribute>)>;

  std::string name;
  std::string version;
  std::shared_ptr<const TenonPlugin> functions;
  Expand expand;
};

/// Replaces any other of its name and version.
void add_plugin(PluginDefinition definition);
bool remove_plugin(const std::string& name, const std::string& version);
/// Sorted by name and version.
std::vector<PluginDefinition> all_plugins();

/// A plugin that is wanted but not registered. It is no fault of the text that names it.
class MissingPlugin : public Error {
 public:
  MissingPlugin(const std::string& name, const std::string& version);
};

/// Throws MissingPlugin.
PluginDefinition find_plugin(const std::string& name, const std::string& version);

/// What a plugin has made for one node.
class PluginInstance {
 public:
  explicit PluginInstance(PluginSpec spec);
  PluginInstance(const PluginInstance&) = delete;
  PluginInstance& operator=(const PluginInstance&) = delete;
  ~PluginInstance();

  const PluginSpec& spec() const { return spec_; }
  bool has_cpu() const { return functions_->run_cpu != nullptr; }
  bool has_cuda() const { return functions_->run_cuda != nullptr; }

  Types infer(const Types& operands) const;
  int64_t workspace_bytes(const TenonCall& call) const;
  void run_cpu(const TenonCall& call) const { check(functions_->run_cpu(state_, &call)); }
  void run_cuda(const TenonCall& call) const { check(functions_->run_cuda(state_, &call)); }

 private:
  void check(const char* failure) const;

  PluginSpec spec_;
  std::shared_ptr<const TenonPlugin> functions_;
  void* state_ = nullptr;
};

/// A plugin's node with its shapes bound, ready to be called on any memory.
class BoundPlugin {
 public:
  /// The types are those of the op's operands and results.
  BoundPlugin(const Plugin& op, Types operands, Types results, const Sources& sources);

  const PluginInstance& instance() const { return *instance_; }
  int64_t workspace_bytes() const { return workspace_bytes_; }
  /// Whether the last operand holds the real extents of the others.
  bool is_padded() const { return is_padded_; }

  /// `addresses` has the operands, the results and the workspace.
  void run_cpu(std::span<void* const> addresses) const;
  /// `extents` is a copy on the host of a padded node's last operand.
  void run_cuda(std::span<void* const> addresses, const void* extents, void* stream) const;

 private:
  /// Tensors with numbers for extents.
  struct Layout {
    Types inputs;
    Types outputs;
    /// Of the inputs and then the outputs.
    std::vector<Extents> shapes;

    Layout(Types input_types, Types output_types);
  };

  Layout real_layout(const void* extents) const;
  void call(const Layout& layout, std::span<void* const> addresses,
            const std::function<void(TenonCall&)>& action) const;
  void run(std::span<void* const> addresses, const void* extents,
           const std::function<void(TenonCall&)>& action) const;

  PluginHandle instance_;
  bool is_padded_;
  Layout rooms_;
  std::string location_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace tenon
