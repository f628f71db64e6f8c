// Defines a network op by op: it measures vertical edges in an image of any size.
#include <exception>
#include <iostream>
#include <print>

#include "tenon/tenon.h"

namespace {

tenon::Engine build_edge_detector() {
  tenon::Network network;
  const auto image = network.input("image", tenon::DataType::f32, {1, -1, -1, 1});
  const auto sobel =
      network.constant(tenon::Tensor::from<float>({3, 3, 1, 1}, {-1, 0, 1, -2, 0, 2, -1, 0, 1}));
  network.output("edges", network.apply("abs", {network.convolution(image, sobel)}));
  return tenon::build(network, {.tune_seconds = 0});
}

}  // namespace

int main() {
  try {
    const auto image = tenon::Tensor::from<float>({1, 3, 6, 1}, {1, 1, 1, 0, 0, 0,  //
                                                                 1, 1, 1, 0, 0, 0,  //
                                                                 1, 1, 1, 0, 0, 0});
    const tenon::NamedTensors outputs = build_edge_detector().run({{"image", image}});
    std::print("edges:");
    for (const float strength : outputs.at("edges").values<float>()) {
      std::print(" {:.1f}", strength);
    }
    std::println();
  } catch (const std::exception& failure) {
    std::cerr << "error: " << failure.what() << '\n';
    return 1;
  }
}
