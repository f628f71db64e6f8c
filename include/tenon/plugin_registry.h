// The plugins of this process, by name and version. A plugin comes before Tenon's own op of its
// name. Any thread may call these functions, and engines keep the plugins that they already use.
#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "tenon/network.h"
#include "tenon/plugin.h"

namespace tenon {

struct PluginInfo {
  std::string name;
  std::string version;
  bool has_cpu = false;
  bool has_cuda = false;
  bool is_subgraph = false;
};

/// Registers the plugins of a shared library, which runs its code and stays loaded. A bare file
/// name is sought in the working folder, and then where the system keeps libraries.
std::vector<PluginInfo> load_plugins(const std::filesystem::path& library);

/// Takes over `plugin.user`, and replaces any plugin of that name and version.
void register_plugin(const TenonPlugin& plugin);

/// Adds a node's ops to a network that has just its inputs, and returns its results.
using SubgraphPlugin = std::function<std::vector<Network::Operand>(
    Network& network, const std::vector<Network::Operand>& inputs,
    const plugin::Attributes& attributes)>;

/// Registers a plugin that is made of existing ops. They are fused like any others, and an engine
/// that has them needs no plugin.
void register_plugin(const std::string& name, const std::string& version, SubgraphPlugin expand);

/// Returns whether there was one.
bool unregister_plugin(const std::string& name, const std::string& version = "1");

std::vector<PluginInfo> registered_plugins();

}  // namespace tenon
