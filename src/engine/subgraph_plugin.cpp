#include "engine/network_state.h"
#include "ir/nested.h"
#include "ir/plugin.h"
#include "tenon/plugin_registry.h"

namespace tenon {

/// Has a plugin write a network of its own, and copies that in the place of its node.
struct SubgraphExpansion {
  std::shared_ptr<const SubgraphPlugin> write;

  Values operator()(Builder& builder, const Values& arguments,
                    std::span<const TenonAttribute> attributes) const {
    Network network;
    std::vector<Network::Operand> inputs;
    for (const Value argument : arguments) {
      inputs.push_back(network.state_->add("input", [&](Builder& inner, const Network::State&) {
        return inner.add(Input{"", argument.type()});
      }));
    }
    network.set_name(builder.sources().front());
    std::vector<Network::Operand> results;
    try {
      results = (*write)(network, inputs, plugin::Attributes(attributes));
    } catch (const InternalError&) {
      throw;
    } catch (const std::exception& failure) {
      throw Error(failure.what());
    }
    if (results.empty() || network.state_->graph.inputs().size() != arguments.size()) {
      throw error("a subgraph must have results, and no inputs but those of its node");
    }
    return inline_values(builder, network.state_->graph, arguments, (*network.state_)[results]);
  }
};

void register_plugin(const std::string& name, const std::string& version, SubgraphPlugin expand) {
  if (name.empty() || !expand) {
    throw error("a subgraph plugin needs a name and a function");
  }
  add_plugin({name, version, nullptr,
              SubgraphExpansion{std::make_shared<const SubgraphPlugin>(std::move(expand))}});
}

}  // namespace tenon
