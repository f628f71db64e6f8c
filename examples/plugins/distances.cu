// The distance from each row of one matrix to each row of another: [N, D] and [M, D] give [N, M].
#include <tenon/plugin.h>

#include <cmath>

namespace plugin = tenon::plugin;

#ifndef __CUDACC__
#define __host__
#define __device__
#endif

struct Problem {
  const float* points;
  const float* centres;
  float* distances;
  std::int64_t count;
  std::int64_t columns;
  std::int64_t depth;
  bool squared;

  __host__ __device__ void solve(std::int64_t at) const {
    float sum = 0;
    for (std::int64_t step = 0; step < depth; ++step) {
      const float gap = points[at / columns * depth + step] - centres[at % columns * depth + step];
      sum += gap * gap;
    }
    distances[at] = squared ? sum : sqrtf(sum);
  }
};

#ifdef __CUDACC__
__global__ void solve_all(Problem problem) {
  const std::int64_t at = std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (at < problem.count) {
    problem.solve(at);
  }
}
#endif

class Distances {
 public:
  explicit Distances(const plugin::Attributes& attributes)
      : squared_(attributes.get("squared", false)) {}

  std::vector<plugin::TensorType> infer(const std::vector<plugin::TensorType>& inputs) const {
    plugin::require(
        inputs.size() == 2 && inputs[0].shape.size() == 2 && inputs[1].shape.size() == 2,
        "expected two matrices");
    plugin::require_equal(inputs[0].shape[1], inputs[1].shape[1], "their rows differ in length");
    return {{tenon::DataType::f32, {inputs[0].shape[0], inputs[1].shape[0]}}};
  }

  void run_cpu(const plugin::Call& call) const {
    const Problem problem = problem_of(call);
    for (std::int64_t at = 0; at < problem.count; ++at) {
      problem.solve(at);
    }
  }

#ifdef __CUDACC__
  void run_cuda(const plugin::Call& call) const {
    constexpr int threads = 256;
    const Problem problem = problem_of(call);
    const auto blocks = static_cast<unsigned>(problem.count / threads + 1);
    solve_all<<<blocks, threads, 0, static_cast<cudaStream_t>(call.stream())>>>(problem);
    const cudaError_t status = cudaGetLastError();
    plugin::require(status == cudaSuccess, cudaGetErrorString(status));
  }
#endif

 private:
  Problem problem_of(const plugin::Call& call) const {
    return {.points = call.input(0).data<float>(),
            .centres = call.input(1).data<float>(),
            .distances = call.output(0).data<float>(),
            .count = call.output(0).size(),
            .columns = call.input(1).shape()[0],
            .depth = call.input(0).shape()[1],
            .squared = squared_};
  }

  bool squared_;
};

TENON_EXPORT_PLUGINS(plugin::define<Distances>("Distances"))
