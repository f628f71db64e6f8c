// Prints the median microseconds that `Context::enqueue` takes the host, on an idle GPU.
#include <tenon/tenon.h>

#include <algorithm>
#include <chrono>
#include <iostream>
#include <numeric>

int main(int count, char** words) try {
  if (count != 2) {
    std::cerr << "usage: enqueue_cost MODEL\n";
    return 2;
  }
  tenon::BuildOptions options;
  options.device = tenon::Device::cuda();
  options.tune_seconds = 0;
  tenon::Context context = tenon::build(tenon::Model::load(words[1]), options).make_context();

  const tenon::Gpu gpu;
  std::vector<std::shared_ptr<void>> blocks;
  const auto allocate = [&](const std::vector<tenon::TensorInfo>& tensors) {
    std::vector<void*> addresses;
    for (const auto& [name, type, shape] : tensors) {
      const auto bytes =
          std::accumulate(shape.begin(), shape.end(), size_of(type), std::multiplies<>());
      addresses.push_back(blocks.emplace_back(gpu.allocate(bytes)).get());
    }
    return addresses;
  };
  const std::vector<void*> inputs = allocate(context.plan().inputs);
  const std::vector<void*> outputs = allocate(context.plan().outputs);

  using Clock = std::chrono::steady_clock;
  std::vector<double> times(1000);
  for (double& time : times) {
    const Clock::time_point start = Clock::now();
    context.enqueue(inputs, outputs, nullptr);
    time = std::chrono::duration<double, std::micro>(Clock::now() - start).count();
    gpu.synchronize(nullptr);
  }
  std::ranges::sort(times);
  std::cout << times[times.size() / 2] << '\n';
  return 0;
} catch (const std::exception& failure) {
  std::cerr << failure.what() << '\n';
  return 1;
}
