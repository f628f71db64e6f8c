// One engine for a range of shapes, against plans for just one shape on the CPU.
#include <algorithm>

#include "backends/cuda/device.h"
#include "backends/portion.h"
#include "ir/rearrange.h"
#include "support/device_test.h"
#include "support/engines.h"
#include "support/random.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

using Operand = Network::Operand;

class Ranges : public ::testing::Test {
 protected:
  Network& network() { return network_; }

  Operand weights(const Extents& shape) {
    const Operand values = network_.constant(random_tensor(DataType::f32, shape, seed_++));
    return network_.apply("mul", {values, network_.constant(filled(DataType::f32, {}, 0.2))});
  }

  Operand conv(const Operand& image, int64_t size, int64_t features, int64_t stride = 1) {
    return network_.relu(network_.convolution(image,
                                              weights({size, size, image.shape().back(), features}),
                                              {.strides = {stride, stride}, .same_padding = true}));
  }

  Engine build_for(const InputShape& range, Precision precision = Precision::fp32) {
    BuildOptions options = quick_options();
    options.device = test_device();
    options.cache.reset();
    options.precision = precision;
    options.shapes = {range};
    return build(network_, options);
  }

  Tensor expected_for(const Tensor& input) const {
    return build(network_, quick_options()).run({{"x", input}}).at("y");
  }

  /// Runs the shapes in one context, so that each finds what the last one left.
  void expect_right(const Engine& engine, const std::vector<Extents>& shapes, double tolerance) {
    const std::size_t plans = engine.plans().size();
    Context context = engine.make_context();
    for (const Extents& shape : shapes) {
      const Tensor input = random_tensor(DataType::f32, shape, seed_++);
      EXPECT_TRUE(is_close(context.run({{"x", input}}).at("y"), expected_for(input), tolerance))
          << fmt::format("at {}", shape);
    }
    EXPECT_EQ(engine.plans().size(), plans) << "a run has planned";
  }

 private:
  Network network_;
  std::uint32_t seed_ = 1;
};

TEST_F(Ranges, OfBatches) {
  const Operand x = conv(network().input("x", DataType::f32, {-1, 12, 12, 8}), 1, 64);
  const Operand pooled = network().max_pool(conv(x, 3, 32), {2, 2}, {.strides = {2, 2}});
  const Operand means = network().reduce("add", conv(pooled, 1, 48), {1, 2});
  network().output("y", network().softmax(network().matmul(means, weights({48, 10}))));
  const Engine engine = build_for({"x", {5, 12, 12, 8}, {16, 12, 12, 8}}, Precision::fp16);
  expect_right(engine,
               {{9, 12, 12, 8}, {16, 12, 12, 8}, {11, 12, 12, 8}, {5, 12, 12, 8}, {7, 12, 12, 8}},
               3e-2);
}

TEST_F(Ranges, OfBatchesWhoseExamplesMix) {
  const Operand x =
      network().matmul(network().input("x", DataType::f32, {-1, 8}), weights({8, 16}));
  const Operand reversed = network().slice(x, 0, -1, std::numeric_limits<int>::min(), -1);
  const Operand total = network().reduce("add", x, {0}, true);
  network().output("y",
                   network().matmul(network().apply("sub", {reversed, total}), weights({16, 4})));
  expect_right(build_for({"x", {5, 8}, {8, 8}}), {{8, 8}, {5, 8}, {6, 8}, {7, 8}}, 1e-5);
}

TEST_F(Ranges, OfBatchesAndImageSizes) {
  const Operand x = network().input("x", DataType::f32, {-1, -1, -1, 3});
  network().output("y", conv(conv(x, 3, 8, 2), 3, 4));
  const Engine engine = build_for({"x", {3, 9, 10, 3}, {4, 12, 12, 3}});
  expect_right(engine, {{4, 12, 12, 3}, {3, 9, 11, 3}, {4, 11, 10, 3}, {3, 10, 12, 3}}, 1e-5);
}

TEST_F(Ranges, MayReachBelowWhatTheModelAllows) {
  const Operand x = network().input("x", DataType::f32, {1, -1, 4, 2});
  network().output("y", network().convolution(x, weights({4, 1, 2, 2})));
  const Engine engine = build_for({"x", {1, 1, 4, 2}, {1, 4, 4, 2}});
  expect_right(engine, {{1, 4, 4, 2}}, 1e-5);
  EXPECT_THROW(engine.run({{"x", counting({1, 2, 4, 2})}}), Error);
}

TEST_F(Ranges, OfSequenceLengths) {
  const Operand x = network().input("x", DataType::f32, {2, -1, 16});
  const Operand scores =
      network().matmul(network().matmul(x, weights({16, 16})), network().transpose(x, {0, 2, 1}));
  network().output("y",
                   network().standardize(network().matmul(network().softmax(scores), x), -1, 1e-5));
  expect_right(build_for({"x", {2, 9, 16}, {2, 20, 16}}),
               {{2, 20, 16}, {2, 15, 16}, {2, 9, 16}, {2, 11, 16}}, 1e-5);
}

TEST_F(Ranges, OnTheDevicesOwnMemory) {
  network().output("y", conv(network().input("x", DataType::f32, {-1, 4, -1, 8}), 3, 8));
  Context context = build_for({"x", {3, 4, 5, 8}, {4, 4, 6, 8}}).make_context();
  const Tensor input = random_tensor(DataType::f32, {3, 4, 5, 8}, 1);
  context.set_input_shapes({input.shape()});
  Tensor output(DataType::f32, context.plan().outputs.at(0).shape);
  if (test_device().kind == Device::Kind::cpu) {
    context.enqueue(std::array<const void*, 1>{input.data()}, std::array<void*, 1>{output.data()},
                    nullptr);
  } else {
    const cuda::Device device(0);
    const cuda::Device::Scope scope(device);
    const cuda::Resource stream = device.make_stream();
    const cuda::Resource given = device.allocate(input.byte_size());
    const cuda::Resource taken = device.allocate(output.byte_size());
    cuda::driver().upload(given.get(), input.data(), input.byte_size(), stream.get());
    context.enqueue(std::array<const void*, 1>{given.get()}, std::array{taken.get()}, stream.get());
    cuda::driver().download(output.data(), taken.get(), output.byte_size(), stream.get());
    ASSERT_EQ(cuda::driver().synchronize_stream(stream.get()), 0);
  }
  EXPECT_TRUE(is_close(output, expected_for(input), 1e-5));
}

// The reference is a view that picks the same elements.
TEST(Corner, TrimsAndPadsAsASliceDoes) {
  for_each_seed(200, [](Random& random) {
    Extents dense;
    Extents padded;
    for (int axis = random.between(0, 5); axis > 0; --axis) {
      dense.push_back(random.between(0, 3));
      padded.push_back(dense.back() + random.between(0, 1));
    }
    const Corner corner(DataType::f32, dense, padded);
    const Tensor whole = counting(padded);
    const Tensor expected = rearrange(whole, IndexMap::identity(to_shape(dense)), 0, DataType::f32);
    Tensor trimmed(DataType::f32, dense);
    corner.trim(whole.data(), trimmed.data());
    EXPECT_EQ(trimmed, expected);

    Tensor refilled = filled(DataType::f32, padded, -1);
    corner.pad(expected.data(), refilled.data());
    EXPECT_EQ(rearrange(refilled, IndexMap::identity(to_shape(dense)), 0, DataType::f32), expected);
  });
}

}  // namespace
}  // namespace tenon::testing
