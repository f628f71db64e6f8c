#include "tenon/plugin_registry.h"

#include <dlfcn.h>

#include "ir/plugin.h"

namespace tenon {
namespace {

PluginInfo plugin_info(const PluginDefinition& definition) {
  const TenonPlugin* const functions = definition.functions.get();
  return {definition.name, definition.version,
          functions == nullptr || functions->run_cpu != nullptr,
          functions == nullptr || functions->run_cuda != nullptr, functions == nullptr};
}

/// A library's plugins are never released, since it hands the same ones out whenever it is loaded.
PluginDefinition checked_definition(const TenonPlugin& plugin, bool releases) {
  if (plugin.abi_version != TENON_PLUGIN_ABI_VERSION) {
    throw error("a plugin is for version {} of the interface, and this release has version {}",
                plugin.abi_version, TENON_PLUGIN_ABI_VERSION)
        .hint("compile it with this release's headers");
  }
  const auto release = [releases](const TenonPlugin* copy) {
    if (releases && copy->release != nullptr) {
      copy->release(copy->user);
    }
    delete copy;
  };
  const std::shared_ptr<const TenonPlugin> functions(new TenonPlugin(plugin), release);
  if (plugin.name == nullptr || plugin.version == nullptr || *plugin.name == '\0') {
    throw error("a plugin has no name or no version");
  }
  if (plugin.create == nullptr || plugin.destroy == nullptr || plugin.infer == nullptr ||
      (plugin.run_cpu == nullptr && plugin.run_cuda == nullptr)) {
    throw error("the plugin '{}' needs create, destroy, infer, and run_cpu or run_cuda",
                plugin.name);
  }
  return {plugin.name, plugin.version, functions};
}

}  // namespace

std::vector<PluginInfo> load_plugins(const std::filesystem::path& library) {
  return located(library.string(), [&] {
    std::error_code ignored;
    const std::filesystem::path path =
        std::filesystem::exists(library, ignored) ? std::filesystem::absolute(library) : library;
    void* const handle = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    if (handle == nullptr) {
      throw error("cannot load it: {}", dlerror());
    }
    auto* const get =
        reinterpret_cast<decltype(&tenon_get_plugin)>(dlsym(handle, "tenon_get_plugin"));
    if (get == nullptr) {
      throw error("it is not a library of Tenon plugins: it has no tenon_get_plugin")
          .hint("a TensorRT plugin must be ported to tenon/plugin.h; the stock ones are built in");
    }
    std::vector<PluginDefinition> definitions;
    while (const TenonPlugin* const plugin = get(count_of(definitions))) {
      definitions.push_back(checked_definition(*plugin, false));
    }
    std::vector<PluginInfo> infos;
    for (PluginDefinition& definition : definitions) {
      infos.push_back(plugin_info(definition));
      add_plugin(std::move(definition));
    }
    return infos;
  });
}

void register_plugin(const TenonPlugin& plugin) { add_plugin(checked_definition(plugin, true)); }

bool unregister_plugin(const std::string& name, const std::string& version) {
  return remove_plugin(name, version);
}

std::vector<PluginInfo> registered_plugins() {
  std::vector<PluginInfo> infos;
  std::ranges::transform(all_plugins(), std::back_inserter(infos), plugin_info);
  return infos;
}

}  // namespace tenon
