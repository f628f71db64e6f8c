// Compiles a trained TensorFlow model, and reads handwritten digits with it.
#include <algorithm>
#include <exception>
#include <filesystem>
#include <iostream>
#include <print>
#include <span>
#include <string_view>
#include <vector>

#include "tenon/tenon.h"

namespace {

constexpr std::size_t side = 8;
constexpr std::size_t shown = 5;

/// Draws the first images side by side. A pixel is from 0 to 16.
void draw(std::span<const float> pixels) {
  constexpr std::string_view shades = " .+#@";
  for (std::size_t row = 0; row < side; ++row) {
    for (std::size_t number = 0; number < shown; ++number) {
      for (const float pixel : pixels.subspan((number * side + row) * side, side)) {
        const char shade = shades[static_cast<std::size_t>(pixel) / 4];
        std::print("{0}{0}", shade);
      }
    }
    std::println();
  }
}

void classify(const std::filesystem::path& folder) {
  tenon::BuildOptions options;
  options.shapes = {{"image", {1, side, side, 1}}};
  options.tune_seconds = 2;
  const tenon::Engine engine = tenon::build(tenon::Model::load(folder / "model.pb"), options);
  tenon::Context context = engine.make_context();

  const auto pixels = tenon::load_npy(folder / "images.npy").to_vector<float>();
  const auto labels = tenon::load_npy(folder / "labels.npy").to_vector<int>();
  draw(pixels);

  int right = 0;
  for (std::size_t number = 0; number < labels.size(); ++number) {
    const auto image = std::span(pixels).subspan(number * side * side, side * side);
    const auto input =
        tenon::Tensor::from_bytes(tenon::DataType::f32, {1, side, side, 1}, std::as_bytes(image));
    const tenon::NamedTensors outputs = context.run({{"image", input}});
    const std::span<const float> probabilities = outputs.at("probabilities").values<float>();
    const auto answer = std::ranges::max_element(probabilities) - probabilities.begin();
    right += answer == labels[number] ? 1 : 0;
    if (number < shown) {
      std::print("   {} ({:5.1f}%)   ", answer, 100 * probabilities[answer]);
    }
  }
  std::println("\n\n{} of {} held-out digits are right", right, labels.size());
  std::println("{:.1f} us a digit, on {}", context.benchmark().host_to_host_us,
               engine.device_name());
}

}  // namespace

int main(int count, char** words) {
  try {
    classify(count > 1 ? words[1] : "examples/digits");
  } catch (const std::exception& failure) {
    std::cerr << "error: " << failure.what() << '\n';
    return 1;
  }
}
