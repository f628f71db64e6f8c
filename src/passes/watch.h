#pragma once

#include <functional>
#include <string_view>
#include <utility>

#include "ir/graph.h"

namespace tenon {

/// While it lives, it is shown the graph after each pass that its thread runs. Of several, the
/// oldest sees it first.
class PassWatch {
 public:
  using Observer = std::function<void(std::string_view pass, Graph& graph)>;

  explicit PassWatch(Observer observer)
      : observer_(std::move(observer)), older_(std::exchange(newest(), this)) {}
  PassWatch(const PassWatch&) = delete;
  PassWatch& operator=(const PassWatch&) = delete;
  ~PassWatch() { newest() = older_; }

  static void show(std::string_view pass, Graph& graph, const PassWatch* watch = newest());

 private:
  static const PassWatch*& newest();

  Observer observer_;
  const PassWatch* older_;
};

}  // namespace tenon
