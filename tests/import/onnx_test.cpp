#include <fmt/format.h>
#include <google/protobuf/text_format.h>

#include <cmath>

#include "formats/onnx/onnx_model.pb.h"
#include "support/engines.h"
#include "support/errors.h"
#include "support/temporary_folder.h"
#include "support/tensors.h"
#include "tenon/tenon.h"

namespace tenon::testing {
namespace {

/// The bytes of a model from the FP32 input "x" to the output "y". `body` is in protobuf's text
/// form. An extent of -1 is named "-1", as some exporters have it.
std::string onnx_model(const Extents& shape, std::string_view body, int opset = 13) {
  onnx::ModelMessage model;
  model.set_ir_version(8);
  model.add_opset_import()->set_version(opset);
  onnx::GraphMessage& graph = *model.mutable_graph();
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(std::string(body), &graph));
  graph.add_output()->set_name("y");
  onnx::ValueMessage& input = *graph.add_input();
  input.set_name("x");
  auto& type = *input.mutable_type()->mutable_tensor_type();
  type.set_elem_type(1);
  for (const int64_t extent : shape) {
    auto& axis = *type.mutable_shape()->add_dim();
    if (extent < 0) {
      axis.set_dim_param("-1");
    } else {
      axis.set_dim_value(extent);
    }
  }
  return model.SerializeAsString();
}

Tensor run(const Tensor& input, std::string_view body, int opset = 13) {
  const Model model = Model::parse(onnx_model(input.shape(), body, opset));
  return build(model, quick_options()).run({{"x", input}}).at("y");
}

/// An engine for all matrices up to 4 by 4.
Engine build_for_matrices(std::string_view body) {
  BuildOptions options = quick_options();
  options.shapes.push_back({"x", {1, 1}, {4, 4}});
  return build(Model::parse(onnx_model({-1, -1}, body)), options);
}

TEST(Onnx, DoesNotTakeUnnamedExtentsToBeEqual) {
  const Engine engine = build_for_matrices("node { op_type: 'Abs' input: 'x' output: 'y' }");
  EXPECT_EQ(engine.run({{"x", counting({2, 3})}}).at("y"), counting({2, 3}));
}

/// Conditionals within each other's first branch, the innermost of which negates "x".
std::string nested_conditionals(int depth) {
  std::string nodes = fmt::format("node {{ op_type: 'Neg' input: 'x' output: 'y{}' }}", depth);
  for (int level = depth; level > 0; --level) {
    nodes = fmt::format(R"(node {{ op_type: 'If' input: 'flag' output: 'y{0}'
        attribute {{ name: 'then_branch' type: GRAPH g {{ {2} output {{ name: 'y{1}' }} }} }}
        attribute {{ name: 'else_branch' type: GRAPH g {{
          node {{ op_type: 'Abs' input: 'x' output: 'z{1}' }} output {{ name: 'z{1}' }} }} }} }})",
                        level - 1, level, nodes);
  }
  return "node { op_type: 'Cast' input: 'x' output: 'flag' attribute { name: 'to' type: INT i: 9 } "
         "}" +
         nodes + "node { op_type: 'Identity' input: 'y0' output: 'y' }";
}

TEST(Onnx, NestsConditionalsUpToTheLimit) {
  const Tensor x = filled(DataType::f32, {1}, 3);
  EXPECT_EQ(run(x, nested_conditionals(100)), filled(DataType::f32, {1}, -3));
  EXPECT_THAT(error_of([&] { run(x, nested_conditionals(130)); }), HasSubstr("more than 128 deep"));
  EXPECT_THAT(error_of([&] { run(x, nested_conditionals(200)); }), HasSubstr("nested more deeply"));
}

TEST(Onnx, DoesNotStoreAConstantThatKeepsDoubling) {
  constexpr int doublings = 22;
  std::string body = "initializer { name: 'c0' data_type: 1 dims: 1 float_data: 2 }";
  for (int number = 0; number < doublings; ++number) {
    body += fmt::format(R"(node {{ op_type: 'Concat' input: ['c{0}', 'c{0}'] output: 'c{1}'
                                   attribute {{ name: 'axis' type: INT i: 0 }} }})",
                        number, number + 1);
  }
  body += fmt::format("node {{ op_type: 'Mul' input: ['x', 'c{}'] output: 'y' }}", doublings);
  const Engine engine = build(Model::parse(onnx_model({1}, body)), quick_options());
  EXPECT_EQ(engine.run({{"x", filled(DataType::f32, {1}, 3)}}).at("y"),
            filled(DataType::f32, {1 << doublings}, 6));
  const TemporaryFolder folder;
  engine.save(folder / "doubling.tenon");
  EXPECT_LT(std::filesystem::file_size(folder / "doubling.tenon"), 2 << 20);
}

TEST(Onnx, ConvolvesChannelsFirstWithPadsAndABias) {
  constexpr std::string_view body = R"(
    initializer { name: 'w' data_type: 1 dims: [1, 2, 1, 2] float_data: [1, 10, 100, 1000] }
    initializer { name: 'b' data_type: 1 dims: 1 float_data: 0.5 }
    node { op_type: 'Conv' input: ['x', 'w', 'b'] output: 'y'
           attribute { name: 'pads' type: INTS ints: [0, 1, 0, 0] } })";
  EXPECT_EQ(run(counting({1, 2, 1, 2}), body), Tensor::from<float>({1, 1, 1, 2}, {2000.5, 3210.5}));
}

// The first rows of the examples in ONNX's specification.
TEST(Onnx, ResizesByCubicsAndWithAntialiasing) {
  const auto resized = [](std::string_view attributes, float scale) {
    const std::string body = fmt::format(
        "initializer {{ name: 'scales' data_type: 1 dims: 1 float_data: {} }} "
        "node {{ op_type: 'Resize' input: ['x', '', 'scales'] output: 'y' {} }}",
        scale, attributes);
    return run(Tensor::from<float>({4}, {1, 2, 3, 4}), body, 18);
  };
  EXPECT_TRUE(is_close(resized("attribute { name: 'mode' type: STRING s: 'cubic' }", 0.8F),
                       Tensor::from<float>({3}, {1.094238F, 2.404297F, 3.705566F}), 1e-6));
  EXPECT_TRUE(is_close(resized("attribute { name: 'mode' type: STRING s: 'linear' } attribute { "
                               "name: 'antialias' type: INT i: 1 }",
                               0.6F),
                       Tensor::from<float>({2}, {1.375F, 3}), 1e-6));
}

TEST(Onnx, ConvTransposePadsToAMultipleOfItsInput) {
  constexpr std::string_view body = R"(
    initializer { name: 'w' data_type: 1 dims: [1, 1, 3] float_data: [1, 10, 100] }
    node { op_type: 'ConvTranspose' input: ['x', 'w'] output: 'y'
           attribute { name: 'strides' type: INTS ints: 2 }
           attribute { name: 'auto_pad' type: STRING s: 'SAME_LOWER' } })";
  EXPECT_EQ(run(Tensor::from<float>({1, 1, 2}, {1, 2}), body),
            Tensor::from<float>({1, 1, 4}, {10, 102, 20, 200}));
}

TEST(Onnx, CanBeEditedByTheNamesOfItsNodesAndTensors) {
  Model model = Model::parse(onnx_model({1, 2, 2}, R"(
    initializer { name: 'flat' data_type: 7 dims: 2 int64_data: [1, -1] }
    node { name: 'head/a' op_type: 'Abs' input: 'x' output: 'sizes' }
    node { name: 'head/b' op_type: 'Exp' input: 'sizes' output: 'grown' }
    node { name: 'rows' op_type: 'Reshape' input: ['grown', 'flat'] output: 'r' }
    node { name: 'halves' op_type: 'Split' input: 'r' output: ['left', 'right']
           attribute { name: 'axis' type: INT i: 1 } }
    node { name: 'last' op_type: 'Add' input: ['left', 'right'] output: 'y' })"));
  model.collapse({"head"}, {"minus", "Neg"});
  model.pin("right", Tensor::from<float>({}, {10}));
  model.rename("x", "image");
  model.free_batch();
  EXPECT_EQ(build(model, quick_options()).run({{"image", counting({2, 2, 2})}}).at("y"),
            Tensor::from<float>({2, 2}, {10, 9, 6, 5}));
}

TEST(Onnx, GemmTransposesAndScales) {
  constexpr std::string_view body = R"(
    initializer { name: 'w' data_type: 1 dims: [2, 3] float_data: [1, 2, 3, 4, 5, 6] }
    initializer { name: 'c' data_type: 1 dims: 2 float_data: [100, 200] }
    node { op_type: 'Gemm' input: ['x', 'w', 'c'] output: 'y'
           attribute { name: 'transB' type: INT i: 1 }
           attribute { name: 'alpha' type: FLOAT f: 2 } })";
  EXPECT_EQ(run(counting({1, 3}), body), Tensor::from<float>({1, 2}, {116, 234}));
}

TEST(Onnx, GemmDoesNotReadItsAddendIfBetaIsZero) {
  constexpr std::string_view body = R"(
    initializer { name: 'c' data_type: 1 dims: 1 float_data: nan }
    node { op_type: 'Gemm' input: ['x', 'x', 'c'] output: 'y'
           attribute { name: 'beta' type: FLOAT f: 0 } })";
  EXPECT_EQ(run(counting({2, 2}), body), Tensor::from<float>({2, 2}, {2, 3, 6, 11}));
}

TEST(Onnx, MeanOfNarrowIntegersDoesNotWrap) {
  constexpr std::string_view body = R"(
    node { op_type: 'Cast' input: 'x' output: 'bytes' attribute { name: 'to' type: INT i: 2 } }
    node { op_type: 'ReduceMean' input: 'bytes' output: 'y' })";
  EXPECT_EQ(run(counting({256}), body), Tensor::from<std::uint8_t>({1}, {127}));
}

TEST(Onnx, PadKeepsEveryDigitOfALargeInteger) {
  constexpr std::string_view body = R"(
    initializer { name: 'pads' data_type: 7 dims: 2 int64_data: [1, 0] }
    initializer { name: 'fill' data_type: 7 int64_data: 9007199254740993 }
    node { op_type: 'Cast' input: 'x' output: 'wide' attribute { name: 'to' type: INT i: 7 } }
    node { op_type: 'Pad' input: ['wide', 'pads', 'fill'] output: 'y' })";
  EXPECT_EQ(run(counting({2}), body), Tensor::from<int64_t>({3}, {9007199254740993, 0, 1}));
}

TEST(Onnx, GatherElementsPicksAlongEitherAxis) {
  const auto along = [](int axis) {
    return run(counting({3, 3}), fmt::format(R"(
      initializer {{ name: 'at' data_type: 6 dims: [2, 2] int32_data: [1, 2, -1, 0] }}
      node {{ op_type: 'GatherElements' input: ['x', 'at'] output: 'y'
              attribute {{ name: 'axis' type: INT i: {} }} }})",
                                             axis));
  };
  EXPECT_EQ(along(0), Tensor::from<float>({2, 2}, {3, 7, 6, 1}));
  EXPECT_EQ(along(-1), Tensor::from<float>({2, 2}, {1, 2, 5, 3}));
}

TEST(Onnx, GatherRefusesAConstantIndexOutOfRange) {
  constexpr std::string_view body = R"(
    initializer { name: 'at' data_type: 7 int64_data: 3 }
    node { op_type: 'Gather' input: ['x', 'at'] output: 'y' })";
  EXPECT_THAT(error_of([&] { run(counting({3}), body); }),
              HasSubstr("the index 3 is outside an axis of 3"));
}

TEST(Onnx, GatherTakesNarrowIndicesOnAnUnknownExtent) {
  const Engine engine = build_for_matrices(R"(
    initializer { name: 'at' data_type: 3 dims: 2 int32_data: [-1, 0] }
    node { op_type: 'Gather' input: ['x', 'at'] output: 'y' })");
  EXPECT_EQ(engine.run({{"x", counting({3, 1})}}).at("y"), Tensor::from<float>({2, 1}, {2, 0}));
}

TEST(Onnx, GatherRefusesRealIndices) {
  constexpr std::string_view body = "node { op_type: 'Gather' input: ['x', 'x'] output: 'y' }";
  EXPECT_THAT(error_of([&] { build_for_matrices(body); }), HasSubstr("expected integers"));
}

TEST(Onnx, AttentionRefusesAMaskWithoutAxes) {
  constexpr std::string_view body = R"(
    initializer { name: 'mask' data_type: 1 float_data: 0 }
    node { op_type: 'Attention' input: ['x', 'x', 'x', 'mask'] output: 'y' })";
  EXPECT_THAT(error_of([&] { run(counting({1, 1, 2, 2}), body, 23); }), HasSubstr("axis -1"));
}

TEST(Onnx, SuppressesBoxesThatAreGivenByTheirCentres) {
  // The first two boxes share two thirds of their union.
  constexpr std::string_view body = R"(
    initializer { name: 'boxes' data_type: 1 dims: [1, 3, 4] float_data: [0, 0, 5, 1, 1, 0, 5, 1, 9, 9, 1, 1] }
    initializer { name: 'most' data_type: 7 dims: 1 int64_data: 3 }
    initializer { name: 'overlap' data_type: 1 dims: 1 float_data: 0.5 }
    node { op_type: 'NonMaxSuppression' input: ['boxes', 'x', 'most', 'overlap'] output: 'y'
           attribute { name: 'center_point_box' type: INT i: 1 } })";
  EXPECT_EQ(run(Tensor::from<float>({1, 2, 3}, {3, 2, 1, 1, 2, 3}), body),
            Tensor::from<int64_t>({4, 3}, {0, 0, 0, 0, 0, 2, 0, 1, 2, 0, 1, 1}));
}

TEST(Onnx, ScatterNdReplacesRows) {
  constexpr std::string_view body = R"(
    initializer { name: 'at' data_type: 7 dims: [2, 1] int64_data: [-1, 0] }
    initializer { name: 'rows' data_type: 1 dims: [2, 2] float_data: [10, 20, 30, 40] }
    node { op_type: 'ScatterND' input: ['x', 'at', 'rows'] output: 'y' })";
  EXPECT_EQ(run(counting({3, 2}), body), Tensor::from<float>({3, 2}, {30, 40, 2, 3, 10, 20}));
}

TEST(Onnx, ScatterCountsTheDataInAMean) {
  constexpr std::string_view body = R"(
    initializer { name: 'at' data_type: 7 dims: 3 int64_data: [1, -2, 0] }
    initializer { name: 'terms' data_type: 1 dims: 3 float_data: [3, 5, 7] }
    node { op_type: 'ScatterElements' input: ['x', 'at', 'terms'] output: 'y'
           attribute { name: 'reduction' type: STRING s: 'mean' } })";
  EXPECT_EQ(run(counting({3}), body, 29), Tensor::from<float>({3}, {3.5, 3, 2}));
}

TEST(Onnx, ReshapeCopiesAnExtentForZero) {
  constexpr std::string_view body = R"(
    initializer { name: 'shape' data_type: 7 dims: 2 int64_data: [0, -1] }
    node { op_type: 'Reshape' input: ['x', 'shape'] output: 'y' })";
  EXPECT_EQ(run(counting({2, 3, 4}), body), counting({2, 12}));
}

TEST(Onnx, GatherCountsNegativePositionsFromTheEnd) {
  constexpr std::string_view body = R"(
    initializer { name: 'positions' data_type: 7 dims: 3 int64_data: [-1, 1, -3] }
    node { op_type: 'Gather' input: ['x', 'positions'] output: 'y' })";
  EXPECT_EQ(run(counting({5}), body), Tensor::from<float>({3}, {4, 1, 2}));
}

TEST(Onnx, SoftmaxSpansAllTrailingAxesBeforeOpset13) {
  constexpr std::string_view body = R"(
    node { op_type: 'Softmax' input: 'x' output: 'y' attribute { name: 'axis' type: INT i: 1 } })";
  const Tensor zeros(DataType::f32, {1, 2, 4});
  EXPECT_TRUE(is_close(run(zeros, body, 12), filled(DataType::f32, {1, 2, 4}, 0.125), 1e-6));
  EXPECT_TRUE(is_close(run(zeros, body, 13), filled(DataType::f32, {1, 2, 4}, 0.5), 1e-6));
}

TEST(Onnx, DoesNotMistakeAnotherDomainsOpForItsOwn) {
  constexpr std::string_view body =
      "node { op_type: 'Relu' domain: 'com.example' input: 'x' output: 'y' }";
  EXPECT_THAT(error_of([&] { run(counting({1}), body); }),
              HasSubstr("com.example.Relu, in node 'y'"));
}

TEST(Onnx, RefusesAWindowThatIsOneTooLarge) {
  constexpr std::string_view conv = R"(
    initializer { name: 'w' data_type: 1 dims: [1, 1, 3] float_data: [1, 1, 1] }
    node { op_type: 'Conv' input: ['x', 'w'] output: 'y' })";
  constexpr std::string_view pool = R"(
    node { op_type: 'MaxPool' input: 'x' output: 'y'
           attribute { name: 'kernel_shape' type: INTS ints: 3 } })";
  for (const std::string_view body : {conv, pool}) {
    EXPECT_THAT(error_of([&] { run(counting({1, 1, 2}), body); }),
                HasSubstr("its window does not fit in f32[1, 1, 2]"));
  }
}

TEST(Onnx, PadCropsBeforeItWraps) {
  constexpr std::string_view body = R"(
    initializer { name: 'pads' data_type: 7 dims: 2 int64_data: [-1, 2] }
    node { op_type: 'Pad' input: ['x', 'pads'] output: 'y'
           attribute { name: 'mode' type: STRING s: 'wrap' } })";
  EXPECT_EQ(run(counting({4}), body, 19), Tensor::from<float>({5}, {1, 2, 3, 1, 2}));
}

// As in PyTorch, for which 4 elements times 0.6 are 2, with the corners in their places.
TEST(Onnx, ResizeAlignsTheCornersOfTheWholeLength) {
  constexpr std::string_view body = R"(
    initializer { name: 'scales' data_type: 1 dims: 1 float_data: 0.6 }
    node { op_type: 'Resize' input: ['x', '', 'scales'] output: 'y'
           attribute { name: 'mode' type: STRING s: 'linear' }
           attribute { name: 'coordinate_transformation_mode' type: STRING s: 'align_corners' } })";
  EXPECT_EQ(run(counting({4}), body), Tensor::from<float>({2}, {0, 3}));
}

// The expected values are PyTorch's and ONNX Runtime's.
TEST(Onnx, ResizeCopiesAnImageWhoseShapeStays) {
  constexpr std::string_view body = R"(
    initializer { name: 'scales' data_type: 1 dims: 2 float_data: [1, 1.25] }
    node { op_type: 'Resize' input: ['x', '', 'scales'] output: 'y'
           attribute { name: 'mode' type: STRING s: 'linear' } })";
  EXPECT_EQ(run(counting({2, 3}), body), counting({2, 3}));
  const Engine engine = build_for_matrices(body);
  EXPECT_EQ(engine.run({{"x", counting({2, 3})}}).at("y"), counting({2, 3}));
  EXPECT_TRUE(is_close(engine.run({{"x", counting({1, 4})}}).at("y"),
                       Tensor::from<float>({1, 5}, {0, 0.7F, 1.5F, 2.3F, 3}), 1e-6));
}

TEST(Onnx, SqueezesAllAxesIfItsListIsEmpty) {
  constexpr std::string_view body = R"(
    node { op_type: 'Squeeze' input: 'x' output: 'y' attribute { name: 'axes' type: INTS } })";
  EXPECT_EQ(run(counting({1, 3, 1}), body, 11), counting({3}));
}

// As PyTorch writes x[:, :end].squeeze(1).
TEST(Onnx, SqueezesAnExtentThatIsOneForAllShapesOfARange) {
  const auto with_end = [](int end) {
    return build_for_matrices(fmt::format(R"(
      initializer {{ name: 'zero' data_type: 7 dims: 1 int64_data: 0 }}
      initializer {{ name: 'one' data_type: 7 dims: 1 int64_data: 1 }}
      initializer {{ name: 'end' data_type: 7 dims: 1 int64_data: {} }}
      node {{ op_type: 'Slice' input: ['x', 'zero', 'end', 'one'] output: 'part' }}
      node {{ op_type: 'Shape' input: 'part' output: 'shape' }}
      node {{ op_type: 'Gather' input: ['shape', 'one'] output: 'width' }}
      node {{ op_type: 'Equal' input: ['width', 'one'] output: 'is_single' }}
      node {{ op_type: 'If' input: 'is_single' output: 'y'
        attribute {{ name: 'then_branch' type: GRAPH g {{
          node {{ op_type: 'Squeeze' input: ['part', 'one'] output: 'r' }} output {{ name: 'r' }} }} }}
        attribute {{ name: 'else_branch' type: GRAPH g {{ output {{ name: 'part' }} }} }} }})",
                                          end));
  };
  EXPECT_EQ(with_end(1).run({{"x", counting({3, 2})}}).at("y"),
            Tensor::from<float>({3}, {0, 2, 4}));
  EXPECT_THAT(error_of([&] { with_end(2); }), HasSubstr("its branches give"));
}

TEST(Onnx, BatchNormOfOldOpsetsHasParametersByPixelAndUnnamedResults) {
  constexpr std::string_view body = R"(
    initializer { name: 'w' data_type: 1 dims: [2, 2] float_data: [1, 4, 16, 64] }
    node { op_type: 'BatchNormalization' input: ['x', 'w', 'w', 'w', 'w'] output: ['y', '', '']
           attribute { name: 'spatial' type: INT i: 0 }
           attribute { name: 'epsilon' type: FLOAT f: 0 } })";
  EXPECT_TRUE(is_close(run(counting({1, 2, 2}), body, 7),
                       Tensor::from<float>({1, 2, 2}, {0, -2, -40, -424}), 1e-6));
}

// The third sample lies exactly on the second element.
TEST(Onnx, ResizeKeepsATieOfSymmetricCoordinatesExact) {
  constexpr std::string_view body = R"(
    initializer { name: 'scales' data_type: 1 dims: 1 float_data: 1.75 }
    node { op_type: 'Resize' input: ['x', '', 'scales'] output: 'y'
           attribute { name: 'nearest_mode' type: STRING s: 'floor' }
           attribute { name: 'coordinate_transformation_mode' type: STRING
                       s: 'half_pixel_symmetric' } })";
  EXPECT_EQ(run(counting({7}), body, 19),
            Tensor::from<float>({12}, {0, 0, 1, 1, 2, 2, 3, 3, 4, 5, 5, 6}));
}

// The next four ops are newer than the node tests that scripts/onnx_node_tests.py runs.
TEST(Onnx, CausalConvLooksBackIntoItsState) {
  const auto result = [](std::string_view outputs) {
    return run(counting({1, 1, 3}),
               fmt::format(R"(
      initializer {{ name: 'w' data_type: 1 dims: [1, 1, 2] float_data: [10, 1] }}
      initializer {{ name: 'past' data_type: 1 dims: [1, 1, 2] float_data: [7, 8] }}
      node {{ op_type: 'CausalConvWithState' input: ['x', 'w', '', 'past'] output: {}
              attribute {{ name: 'dilation' type: INT i: 2 }} }})",
                           outputs),
               29);
  };
  EXPECT_EQ(result("['y', 'state']"), Tensor::from<float>({1, 1, 3}, {70, 81, 2}));
  EXPECT_EQ(result("['sums', 'y']"), Tensor::from<float>({1, 1, 2}, {1, 2}));
}

TEST(Onnx, GroupedMatMulTakesEachRowsOwnMatrix) {
  constexpr std::string_view body = R"(
    initializer { name: 'w' data_type: 1 dims: [2, 2, 1] float_data: [1, 10, 100, 1000] }
    initializer { name: 'groups' data_type: 7 dims: [2, 1] int64_data: [1, 0] }
    initializer { name: 'b' data_type: 1 dims: [2, 1] float_data: [0.25, 0.5] }
    node { op_type: 'GroupedMatMul' input: ['x', 'w', 'groups', 'b'] output: 'y' })";
  EXPECT_EQ(run(counting({2, 2}), body, 29), Tensor::from<float>({2, 1, 1}, {1000.5, 32.25}));
}

// The state goes from 0 to 1 * 0.5 * 1, and then to 0.5 + 2 * 0.5 * (2 - 2 * 0.5).
TEST(Onnx, LinearAttentionAddsWhatItsStateDoesNotYetGive) {
  constexpr std::string_view body = R"(
    initializer { name: 'rates' data_type: 1 dims: [1, 2, 1] float_data: [0.5, 0.5] }
    node { op_type: 'LinearAttention' input: ['x', 'x', 'x', '', '', 'rates'] output: 'y'
           attribute { name: 'update_rule' type: STRING s: 'delta' }
           attribute { name: 'q_num_heads' type: INT i: 1 }
           attribute { name: 'kv_num_heads' type: INT i: 1 } })";
  EXPECT_EQ(run(Tensor::from<float>({1, 2, 1}, {1, 2}), body, 29),
            Tensor::from<float>({1, 2, 1}, {0.5, 3}));
}

TEST(Onnx, LogCumSumExpSpansTheWholeRange) {
  constexpr std::string_view body = "node { op_type: 'LogCumSumExp' input: 'x' output: 'y' }";
  EXPECT_TRUE(is_close(run(Tensor::from<float>({5}, {-INFINITY, -200, 0, 0, 200}), body, 29),
                       Tensor::from<float>({5}, {-INFINITY, -200, 0, 0.693147F, 200}), 1e-6));
}

TEST(Onnx, ReadsSparseWeights) {
  const auto with_row = [](int row) {
    return run(counting({2, 2}), fmt::format(R"(
      sparse_initializer {{ dims: [2, 2] values {{ name: 'w' data_type: 1 dims: 1 float_data: 10 }}
                            indices {{ data_type: 7 dims: [1, 2] int64_data: [{}, 0] }} }}
      node {{ op_type: 'Add' input: ['x', 'w'] output: 'y' }})",
                                             row));
  };
  EXPECT_EQ(with_row(1), Tensor::from<float>({2, 2}, {0, 1, 12, 3}));
  EXPECT_THAT(error_of([&] { with_row(2); }), HasSubstr("the sparse index 2 lies outside [2, 2]"));
}

TEST(Onnx, DoesNotNeedTheOpsOfABranchThatIsNeverTaken) {
  const auto taking = [](int branch) {
    return run(counting({2}), fmt::format(R"(
      initializer {{ name: 'flag' data_type: 9 int32_data: {} }}
      node {{ op_type: 'If' input: 'flag' output: 'y'
        attribute {{ name: 'then_branch' type: GRAPH g {{
          node {{ op_type: 'Add' input: ['x', 'x'] output: 'r' }} output {{ name: 'r' }} }} }}
        attribute {{ name: 'else_branch' type: GRAPH g {{
          node {{ op_type: 'SequenceAt' name: 'pick' input: 'x' output: 'r' }}
          output {{ name: 'r' }} }} }} }})",
                                          branch));
  };
  EXPECT_EQ(taking(1), Tensor::from<float>({2}, {0, 2}));
  EXPECT_THAT(error_of([&] { taking(0); }), HasSubstr("SequenceAt, in node 'pick'"));
}

TEST(Onnx, RefusesAFunctionThatCallsItself) {
  constexpr std::string_view call = "node { op_type: 'F' domain: 'd' input: 'x' output: 'y' }";
  onnx::ModelMessage model;
  ASSERT_TRUE(model.ParseFromString(onnx_model({1}, call)));
  ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(
      fmt::format("name: 'F' domain: 'd' input: 'x' output: 'y' {}", call), model.add_functions()));
  EXPECT_THAT(error_of([&] { Model::parse(model.SerializeAsString()); }),
              HasSubstr("the function d.F calls itself"));
}

TEST(Onnx, DrawsNoiseWithTheGivenMeanAndDeviation) {
  constexpr std::string_view body = R"(
    node { op_type: 'RandomNormalLike' input: 'x' output: 'y'
           attribute { name: 'mean' type: FLOAT f: 3 } attribute { name: 'scale' type: FLOAT f: 2 } })";
  constexpr int count = 10000;
  double sum = 0;
  double squares = 0;
  for (const double value : run(counting({count}), body).to_vector<double>()) {
    sum += value;
    squares += (value - 3) * (value - 3);
  }
  EXPECT_NEAR(sum / count, 3, 0.1);
  EXPECT_NEAR(squares / count, 4, 0.3);
}

class OnnxExternalData : public ::testing::Test {
 protected:
  /// Four bytes to skip, then 1.5 and -2.
  static constexpr std::string_view weights{"skip\0\0\xc0\x3f\0\0\0\xc0", 12};

  const TemporaryFolder& folder() const { return folder_; }

  /// Adds the weights at `location`, as seen from the subfolder "model", to 0 and 1.
  Tensor run_with(const std::string& location) const {
    const std::string body = fmt::format(R"(
      initializer {{ name: 'w' data_type: 1 dims: 2 data_location: 1
                     external_data {{ key: 'location' value: '{}' }}
                     external_data {{ key: 'offset' value: '4' }} }}
      node {{ op_type: 'Add' input: ['x', 'w'] output: 'y' }})",
                                         location);
    const Model model = Model::load(folder_.write("model/model.onnx", onnx_model({2}, body)));
    return build(model, quick_options()).run({{"x", counting({2})}}).at("y");
  }

  std::string refusal(const std::string& location) const {
    return error_of([&] { run_with(location); });
  }

 private:
  TemporaryFolder folder_;
};

TEST_F(OnnxExternalData, IsReadFromWithinTheModelsFolder) {
  folder().write("model/data/weights", weights);
  EXPECT_EQ(run_with("data/weights"), Tensor::from<float>({2}, {1.5, -1}));
}

TEST_F(OnnxExternalData, CountsAmongTheModelsFiles) {
  const auto data = std::filesystem::canonical(folder().write("model/weights", weights));
  run_with("weights");
  const auto model = folder() / "model/model.onnx";
  EXPECT_THAT(Model::load(model).files(), ::testing::UnorderedElementsAre(model, data));
}

TEST_F(OnnxExternalData, IsNotReadFromOutsideIt) {
  const std::filesystem::path outside = folder().write("weights", weights);
  EXPECT_THAT(refusal("../weights"), HasSubstr("outside the model's folder"));
  EXPECT_THAT(refusal(outside), HasSubstr("outside the model's folder"));
  std::filesystem::create_symlink(outside, folder() / "model/link");
  EXPECT_THAT(refusal("link"), HasSubstr("outside the model's folder"));
}

TEST_F(OnnxExternalData, IsNotReadThroughALinkBehindAMissingFolder) {
  folder().write("model/file", "");
  std::filesystem::create_symlink(folder().write("weights", weights), folder() / "model/link");
  EXPECT_THAT(refusal("missing/../link"), HasSubstr("cannot open it"));
  EXPECT_THAT(refusal("file/../link"), HasSubstr("cannot open it"));
}

TEST_F(OnnxExternalData, IsReadFromADownloadCacheOfLinks) {
  const std::filesystem::path data = folder().write("blobs/1", weights);
  std::filesystem::create_directory(folder() / "model");
  std::filesystem::create_symlink(folder().write("blobs/2", ""), folder() / "model/model.onnx");
  std::filesystem::create_symlink(data, folder() / "model/weights");
  EXPECT_EQ(run_with("weights"), Tensor::from<float>({2}, {1.5, -1}));
}

TEST_F(OnnxExternalData, IsNamedIfItIsMissingOrCutShort) {
  EXPECT_THAT(refusal("weights"), HasSubstr("external data file 'weights': cannot open it"));
  folder().write("model/weights", weights.substr(0, 11));
  EXPECT_THAT(refusal("weights"), HasSubstr("external data file 'weights': it is cut short"));
}

}  // namespace
}  // namespace tenon::testing
