#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <future>
#include <numeric>

#include "cli/trtexec.h"

namespace tenon::cli::trtexec {
namespace {

using Clock = std::chrono::steady_clock;

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Runs from host memory to host memory, and returns each run's milliseconds.
std::vector<double> time_round_trips(Context& context, const NamedTensors& inputs, double seconds,
                                     std::size_t iterations) {
  std::vector<const void*> sources;
  for (const TensorInfo& input : context.plan().inputs) {
    sources.push_back(inputs.at(input.name).data());
  }
  std::vector<Tensor> outputs;
  std::vector<void*> targets;
  for (const TensorInfo& output : context.plan().outputs) {
    targets.push_back(outputs.emplace_back(output.type, output.shape).data());
  }
  std::vector<double> times;
  for (const auto start = Clock::now();
       times.size() < iterations || milliseconds_since(start) < 1000 * seconds;) {
    const auto run_start = Clock::now();
    context.run(sources, targets);
    times.push_back(milliseconds_since(run_start));
  }
  return times;
}

double mean_of(std::span<const double> times) {
  return std::accumulate(times.begin(), times.end(), 0.0) / static_cast<double>(times.size());
}

void print_statistics(std::string_view title, std::vector<double> times, double percentile) {
  std::ranges::sort(times);
  const auto at = [&](double percent) {
    return times[std::llround(percent / 100 * static_cast<double>(times.size() - 1))];
  };
  fmt::print(
      "[I] {}: min = {:g} ms, max = {:g} ms, mean = {:g} ms, median = {:g} ms, percentile({:g}%) = "
      "{:g} ms\n",
      title, times.front(), times.back(), mean_of(times), at(50), percentile, at(percentile));
}

}  // namespace

/// The device's own time is taken first, on one stream. All streams then run at once.
Times measure(const Engine& engine, Context& first, const NamedTensors& inputs,
              const Flags& flags) {
  Times times;
  time_round_trips(first, inputs, flags.warm_up_ms / 1000, 0);
  const double share = flags.no_transfers ? flags.duration : flags.duration / 2;
  for (const auto start = Clock::now();
       times.compute.size() < flags.iterations || milliseconds_since(start) < 1000 * share;) {
    for (const double microseconds : first.benchmark(inputs, share).runs_us) {
      times.compute.push_back(microseconds / 1000);
    }
  }
  const auto rate = [](const std::vector<double>& runs) {
    return 1000 * static_cast<double>(runs.size()) / std::accumulate(runs.begin(), runs.end(), 0.0);
  };
  if (flags.no_transfers) {
    return {times.compute, times.compute, rate(times.compute)};
  }
  std::vector<Context> others;
  for (int stream = 1; stream < flags.streams; ++stream) {
    others.emplace_back(engine.make_context()).run(inputs);
  }
  std::vector<std::future<std::vector<double>>> streams;
  streams.reserve(flags.streams);
  for (int stream = 0; stream < flags.streams; ++stream) {
    streams.push_back(std::async(std::launch::async, time_round_trips,
                                 std::ref(stream == 0 ? first : others[stream - 1]),
                                 std::cref(inputs), share, flags.iterations));
  }
  for (auto& stream : streams) {
    const std::vector<double> runs = stream.get();
    times.queries_per_second += rate(runs);
    times.host.insert(times.host.end(), runs.begin(), runs.end());
  }
  return times;
}

void print_times(const Times& times, const Flags& flags) {
  const std::size_t runs = flags.average_runs;
  const std::size_t paired = flags.verbose ? std::min(times.host.size(), times.compute.size()) : 0;
  for (std::size_t first = 0; first + runs <= paired; first += runs) {
    fmt::print("[I] Average on {} runs - GPU latency: {:g} ms - Host latency: {:g} ms\n", runs,
               mean_of(std::span(times.compute).subspan(first, runs)),
               mean_of(std::span(times.host).subspan(first, runs)));
  }
  fmt::print("[I] === Performance summary ===\n[I] Throughput: {:g} qps\n",
             times.queries_per_second);
  print_statistics("Latency", times.host, flags.percentile);
  print_statistics("GPU Compute Time", times.compute, flags.percentile);
}

}  // namespace tenon::cli::trtexec
