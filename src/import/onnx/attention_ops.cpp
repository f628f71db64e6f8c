// ONNX's kinds of attention, with the rotary embedding and the cache of keys and values.
#include <cmath>

#include "compose/control.h"
#include "compose/indexing.h"
#include "compose/resize.h"
#include "compose/sizes.h"
#include "compose/views.h"
#include "import/importers.h"
#include "import/onnx/common.h"

namespace tenon {
namespace {

using F = ScalarFunction;

/// [batch, tokens, all features] as [batch, heads, tokens, features].
Value split_heads(Builder& builder, Value given, int64_t heads) {
  if (given.rank() != 3 || heads < 1) {
    throw error("cannot split {} into {} heads", given, heads);
  }
  const Shape& shape = given.shape();
  return move_axis(builder, reshape(builder, given, {shape[0], shape[1], heads, shape[2] / heads}),
                   2, 1);
}

/// An input with an axis of heads. If it has none yet, an attribute counts them.
Value read_heads(Builder& builder, const NodeReader& node, int number, std::string_view count) {
  const Value given = node.input(number);
  return given.rank() == 4 ? given
                           : split_heads(builder, given, node.attribute_or<int64_t>(count, 0));
}

/// Gives heads the form of the first input again.
Value joined_heads(Builder& builder, const NodeReader& node, Value heads) {
  const Shape& shape = heads.shape();
  return node.input(0).rank() == 4 ? heads
                                   : reshape(builder, move_axis(builder, heads, 1, 2),
                                             {shape[0], shape[2], shape[1] * shape[3]});
}

/// Neighbouring heads of the queries share one of the keys or values.
Value shared_among(Builder& builder, Value heads, const Expr& count) {
  const Expr& own = heads.shape()[1];
  builder.require_equal(count % own, 0,
                        [&] { return error("{} heads cannot share those of {}", count, heads); });
  IndexMap map = IndexMap::identity(heads.shape());
  map.shape[1] = count;
  map.source[1] = Expr::index(1, count) / (count / own);
  return own == count ? heads : builder.view(heads, map);
}

/// What all masks add to scores of this shape, if there are any.
std::optional<Formula> read_bias(Builder& builder, const NodeReader& node, const Shape& scores) {
  const Formula zero = node[0].number(0);
  std::optional<Formula> bias;
  const auto allow_only = [&](Formula allowed) {
    bias = where(allowed, bias.value_or(zero), zero.number(-HUGE_VAL));
  };
  if (node.has_input(3)) {
    const Value mask = node.input(3);
    const bool is_logical = mask.element() == DataType::boolean;
    Shape missing(mask.rank());
    const int keys_axis = normalize_axis(-1, mask.rank());
    missing[keys_axis] = scores[3] - mask.shape()[keys_axis];
    const Formula whole(
        builder, pad(builder, cast(builder, mask, is_logical ? DataType::boolean : zero.element()),
                     Shape(mask.rank()), missing, PadMode::constant, is_logical ? 0 : -HUGE_VAL));
    if (is_logical) {
      allow_only(whole);
    } else {
      bias = whole;
    }
  }
  const Formula keys(builder, positions_along(builder, {scores[3]}, 0));
  Formula queries(builder, positions_along(builder, {scores[2], 1}, 0));
  // The queries are the last of the tokens that the cache holds.
  if (node.has_input(4)) {
    queries = queries + dimension_value(builder, node.input(4).shape()[2]);
  } else if (node.has_input(6)) {
    const Formula lengths(builder, reshape(builder, node.input(6), {scores[0], 1, 1, 1}));
    queries = queries + lengths - dimension_value(builder, scores[2]);
    allow_only(keys < lengths);
  }
  const auto behind = node.attribute_or<int64_t>("left_window_size", -1);
  const int64_t ahead =
      node.flag("is_causal") ? 0 : node.attribute_or<int64_t>("right_window_size", -1);
  if (behind >= 0) {
    allow_only((queries - keys).call(F::less_equal, static_cast<double>(behind)));
  }
  if (ahead >= 0) {
    allow_only((keys - queries).call(F::less_equal, static_cast<double>(ahead)));
  }
  return bias;
}

Values import_attention(Builder& builder, const NodeReader& node) {
  const Formula queries(builder, read_heads(builder, node, 0, "q_num_heads"));
  const auto cached = [&](int number, int past) {
    const Value fresh = read_heads(builder, node, number, "kv_num_heads");
    return node.has_input(past) ? concatenate(builder, {node.input(past), fresh}, 2) : fresh;
  };
  const Value keys = cached(1, 4);
  const Value values = cached(2, 5);
  const Expr heads = queries.shape()[1];
  const Value scale =
      node.has_attribute("scale")
          ? queries.number(node.attribute<double>("scale"))
          : real_extent(builder, queries.shape()[3]).call(F::rsqrt).as(queries.element());
  // Scaling first keeps a product in FP16 from overflowing.
  const Formula products(builder,
                         matmul(builder, queries * scale,
                                swap_last_axes(builder, shared_among(builder, keys, heads))));
  const double cap = node.attribute_or("softcap", 0.0);
  const Formula capped = cap > 0 ? (products / cap).call(F::tanh) * cap : products;
  const std::optional<Formula> bias = read_bias(builder, node, products.shape());
  const Formula scores = bias ? capped + *bias : capped;
  const Value weights = builder.add(Normalize{NormalizeKind::softmax, 3}, {scores});
  const auto unless_masked = [&](Value rows) -> Value {
    if (!bias || (!node.has_input(3) && !node.has_input(6))) {
      return rows;
    }
    const Formula best(builder, reduce(builder, F::max, *bias, {-1}, true));
    return where(best.call(F::equal, -HUGE_VAL), builder.scalar(rows.element(), 0), rows);
  };
  const Value mixed = matmul(builder, cast(builder, weights, values.element()),
                             shared_among(builder, values, heads));
  Values results{joined_heads(builder, node, unless_masked(mixed)), keys, values};

  // ONNX first put the mask before the cap, which let masked keys through, and later swapped them.
  const auto stage = node.attribute_or<int64_t>("qk_matmul_output_mode", 0);
  const bool is_early = node.opset() < 25;
  if (node.output_count() > 3 && is_early && bias && cap > 0 && (stage == 1 || stage == 2)) {
    throw error("with both a mask and softcap, releases of ONNX differ on the scores in mode {}",
                stage);
  }
  const std::array<Value, 4> stages{products, is_early && cap <= 0 ? scores : capped, scores,
                                    unless_masked(weights)};
  results.push_back(stages.at(normalize_axis(stage, count_of(stages))));
  return results;
}

bool has_one_feature(Value tokens) {
  return tokens.shape()[normalize_axis(-1, tokens.rank())] == 1;
}

/// Each head of the values has a matrix, which decays, and to which each token adds its key times
/// its value. With a rate, only what the matrix does not yet give for that key is added.
Values import_linear_attention(Builder& builder, const NodeReader& node) {
  const std::string rule =
      read_choice(node, "update_rule", {"gated_delta", "linear", "gated", "delta"});
  const auto key_heads = node.attribute<int64_t>("kv_num_heads");
  const int64_t heads = std::max(node.attribute_or<int64_t>("v_num_heads", 0), key_heads);
  const auto query_heads = node.attribute<int64_t>("q_num_heads");
  // As [tokens, batch, heads, features].
  const auto sequence = [&](int number, int64_t own, int64_t wanted) {
    const Value parts = split_heads(builder, widened(node[number]), own);
    return Formula(builder, move_axis(builder, shared_among(builder, parts, wanted), 2, 0));
  };
  const Formula queries = sequence(0, query_heads, std::max(query_heads, heads));
  const Formula keys = sequence(1, key_heads, heads);
  const Formula values = sequence(2, heads, heads);
  const std::optional<Value> decays =
      rule.starts_with("gated") ? std::optional<Value>(sequence(4, heads, heads).call(F::exp))
                                : std::nullopt;
  const std::optional<Value> rates =
      rule.ends_with("delta")
          ? std::optional<Value>(sequence(5, has_one_feature(node.input(5)) ? 1 : heads, heads))
          : std::nullopt;

  const Shape& shape = queries.shape();
  const Shape matrices{shape[1], heads, shape[3], values.shape()[3]};
  const auto zeros = [&](Shape slice) {
    slice.insert(slice.begin(), shape[0]);
    return broadcast_to(builder, keys.number(0), slice);
  };
  const Recurrence initial{
      {broadcast_to(builder, node.has_input(3) ? widened(node[3]) : keys.number(0), matrices)},
      {zeros({shape[1], shape[2], matrices[3]}), zeros(matrices)}};
  const auto add_step = [&](Closure& body, Value step, const Values& state) {
    Builder& inner = body.builder();
    const auto token = [&](Value tokens, int new_axis) {
      const Value own = read_slice(inner, body.capture(tokens), step);
      return Formula(inner, unsqueeze(inner, own, {new_axis}));
    };
    const Formula kept = decays ? token(*decays, 3) * state[0] : Formula(inner, state[0]);
    Formula added = token(values, 2);
    if (rates) {
      added = token(*rates, 2) * (added - matmul(inner, token(keys, 2), kept));
    }
    const Value next = kept + token(keys, 3) * added;
    const Value read = matmul(inner, token(queries, 2), shared_among(inner, next, shape[2]));
    return Recurrence{{next}, {squeeze(inner, read, {2}), next}};
  };
  const auto [state, outputs] =
      recur(builder, dimension_value(builder, shape[0]), initial, add_step);

  const double given_scale = node.attribute_or("scale", 0.0);
  const Formula scale = given_scale != 0
                            ? keys.number(given_scale)
                            : real_extent(builder, shape[3]).as(keys.element()).call(F::rsqrt);
  const Value mixed = joined_heads(builder, node, move_axis(builder, scale * outputs[0], 0, 2));
  const DataType state_type = node[node.has_input(3) ? 3 : 0].element();
  return {cast(builder, mixed, node[0].element()), cast(builder, state[0], state_type),
          cast(builder, move_axis(builder, outputs[1], 0, 1), state_type)};
}

Value import_rotary_embedding(Builder& builder, const NodeReader& node) {
  const Value heads = read_heads(builder, node, 0, "num_heads");
  const Expr& features = heads.shape()[3];
  const auto given = node.attribute_or<int64_t>("rotary_embedding_dim", 0);
  const Expr half = (given == 0 ? features : given) / 2;
  const Values parts = split(builder, heads, 3, {2 * half, features - 2 * half});
  // The two elements of a pair are neighbours, or lie half of the features apart.
  const bool interleaved = node.flag("interleaved");
  const int pair_axis = interleaved ? 4 : 3;
  Shape paired = heads.shape();
  paired.back() = half;
  paired.insert(paired.begin() + pair_axis, 2);
  const Formula pairs(builder, reshape(builder, parts[0], paired));
  const auto angles = [&](int number) {
    const Value table = node.input(number);
    const Value rows = node.has_input(3) ? builder.add(Gather{0}, {table, node.input(3)}) : table;
    return Formula(builder, unsqueeze(builder, rows, {1, pair_axis}));
  };
  const Formula signs(builder, builder.constant(Tensor::from<float>(
                                   interleaved ? Extents{2} : Extents{2, 1}, {-1, 1})));
  const Value turned = pairs * angles(1) +
                       angles(2) * signs.as(heads.element()) * reversed(builder, pairs, pair_axis);
  return joined_heads(
      builder, node,
      concatenate(builder, {reshape(builder, turned, parts[0].shape()), parts[1]}, 3));
}

/// Each place of the cache looks up the update that lands on it.
Value import_tensor_scatter(Builder& builder, const NodeReader& node) {
  const Value cache = node.input(0);
  const int axis = read_axis(node, -2);
  const auto failure = [&] {
    return error("cannot write {} along axis {} of {}", node.input(1), axis, cache);
  };
  if (axis == 0 || node.input(1).rank() != cache.rank()) {
    throw failure();
  }
  TensorType type = cache.type();
  const Expr count = type.shape[axis] = node.input(1).shape()[axis];
  const Value updates = conformed(builder, node.input(1), type, failure);
  const Shape places(cache.shape().begin(), cache.shape().begin() + axis + 1);
  Formula sources(builder, positions_along(builder, places, axis));
  if (node.has_input(2)) {
    sources = sources - along_axis(builder, node.input(2), sources, 0);
  }
  if (read_choice(node, "mode", {"linear", "circular"}) == "circular") {
    sources = sources.call(F::floor_mod, dimension_value(builder, places.back()));
  }
  const Formula is_written = (sources < 0.0)
                                 .call(F::logical_not)
                                 .call(F::logical_and, sources < dimension_value(builder, count));
  const Value moved = gather_batched(builder, updates, sources, axis, axis);
  return where({builder, unsqueeze(builder, is_written, axes_between(axis + 1, cache.rank()))},
               moved, cache);
}

}  // namespace

ImporterTable onnx_attention_importers() {
  return {
      {"Attention", import_attention},
      {"LinearAttention", import_linear_attention},
      {"RotaryEmbedding", import_rotary_embedding},
      {"TensorScatter", import_tensor_scatter},
  };
}

}  // namespace tenon
