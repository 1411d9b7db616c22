#include "engine/skipping.hpp"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/log.hpp"
#include "base/units.hpp"
#include "engine/stored_model.hpp"
#include "pass/executor.hpp"
#include "pass/steps.hpp"
#include "spillway/skip.h"

namespace spillway {

namespace {

constexpr std::string_view probe_text =
    "The old bridge over the river was built of stone in 1742. Every spring, when the snow melts, "
    "the water rises almost to its arches, and the people of the town come out to watch. \"Will "
    "it hold this year?\" asked the girl. Her father said that it always had.";

double cosine(std::span<const float> one, std::span<const float> other) {
  const auto dot = [](auto left, auto right) {
    return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
  };
  return std::min(dot(one, other) / std::sqrt(dot(one, one) * dot(other, other)), 1.0);
}

void report(const Model& model, std::span<const spw_block> blocks, const spw_skip_advice& advice) {
  size_t count = 0;
  uint64_t bytes = 0;
  for (size_t i = 0; i < blocks.size(); ++i) {
    count += advice.skipped[i] != 0 ? 1 : 0;
    bytes += advice.skipped[i] != 0 ? blocks[i].bytes : 0;
  }
  if (count == 0) {
    inform("the skip policy leaves out nothing of {}.", model.name);
    return;
  }
  const std::string cost =
      advice.measured != 0
          ? fmt::format(
                "Measured cost: perplexity {:.3f} against {:.3f}, KL divergence {:.4f}, the same "
                "top token {:.1f}% of the time.",
                advice.perplexity, advice.full_perplexity, advice.kl_divergence,
                100 * advice.top_agreement)
          : "The cost was not measured; `spillway calibrate` does that.";
  warn("skipping {} of {} blocks ({}), which changes the answers. {}", count, blocks.size(),
       decimal_size(bytes), cost);
}

// For each layer, the mean cosine similarity of its output to its input, on a fixed text.
std::vector<double> measure_similarity(Runtime& runtime, StoredModel& stored,
                                       const Tokenizer& tokenizer) {
  const Model& model = stored.model;
  const std::vector<Token> tokens = tokenizer.encode(probe_text);
  // Each weight is needed once, so none is kept.
  Budgets budgets = runtime.budgets();
  budgets.device_weights = budgets.ram_weights = 0;
  budgets.device_experts = budgets.ram_experts = 0;
  const Footprint footprint = footprint_of(model, runtime);
  const Limits limits = footprint.limits(budgets, tokens.size(), tokens.size(), {});
  // A shorter text could rank the layers differently, and the budget would then change the answers.
  if (limits.context < tokens.size()) {
    refuse("the memory budget leaves room for {} tokens, and choosing layers to skip takes {}.",
           limits.context, tokens.size());
  }
  Executor executor(runtime, footprint, stored.drive,
                    {budgets, limits, {}, Allowance::Role::probe});

  std::vector<double> similarity(model.layers);
  std::vector<float> input;
  size_t done = 0;
  const auto observe = [&](size_t block, std::span<const float> residual) {
    const bool inside = block > 0 && block < model.blocks.size() &&
                        model.blocks[block].layer == model.blocks[block - 1].layer;
    if (inside) return;
    const size_t hidden = std::max(model.hidden(), model.streams_width());
    // The first token is left out: it soaks up attention, and is like no other.
    for (size_t token = done == 0 ? 1 : 0; block > 0 && token * hidden < residual.size(); ++token) {
      similarity[model.blocks[block - 1].layer] +=
          cosine(std::span(input).subspan(token * hidden, hidden),
                 residual.subspan(token * hidden, hidden)) /
          static_cast<double>(tokens.size() - 1);
    }
    input.assign(residual.begin(), residual.end());
  };
  Sequence sequence(executor.cache());
  for (; done < tokens.size(); done = sequence.slots()) {
    const size_t count = std::min(tokens.size() - done, limits.pass_tokens);
    executor.run(
        {.feeds = {{&sequence, std::span(tokens).subspan(done, count)}}, .observe = observe});
  }
  for (double& mean : similarity) mean = std::min(mean, 1.0);
  return similarity;
}

}  // namespace

std::string fingerprint(Engine& engine) {
  StoredModel& stored = engine.stored();
  uint64_t hash = 0;
  const auto add = [&](const void* data, size_t bytes) {
    hash = XXH3_64bits_withSeed(data, bytes, hash);
  };
  for (const auto& vector : stored.model.vectors) add(vector.data(), vector.size() * sizeof(float));
  for (const Tensor& tensor : stored.model.tensors) {
    const std::array<uint64_t, 3> shape{static_cast<uint64_t>(tensor.type), tensor.rows,
                                        tensor.columns};
    std::vector<std::byte> sample(std::min<uint64_t>(tensor.bytes(), 256));
    stored.drive.read(tensor.shard, tensor.offset, sample);
    add(shape.data(), sizeof shape);
    add(sample.data(), sample.size());
  }
  return fmt::format("{:016x}", hash);
}

std::vector<uint64_t> bytes_of_blocks(const Model& model) {
  std::vector<uint64_t> bytes;
  for (const Block& block : model.blocks) bytes.push_back(block_bytes(model, block));
  return bytes;
}

void skip_blocks(Engine& engine) {
  Runtime& runtime = engine.runtime();
  Model& model = engine.stored().model;
  std::vector<spw_block> blocks;
  for (const Block& block : model.blocks) {
    const bool attention = block.kind == Block::Kind::attention;
    blocks.push_back({block_bytes(model, block), block.layer,
                      attention ? SPW_BLOCK_ATTENTION : SPW_BLOCK_FEED_FORWARD});
  }
  std::function measure = [&] {
    return measure_similarity(runtime, engine.stored(), engine.tokenizer());
  };
  const std::string print = fingerprint(engine);
  const spw_skip_view view{sizeof view,
                           model.name.c_str(),
                           print.c_str(),
                           model.layers,
                           blocks.data(),
                           blocks.size(),
                           &measure,
                           [](void* context, double* similarity, spw_error* error) {
                             return spw::guard(error, [&] {
                               std::ranges::copy((*static_cast<decltype(measure)*>(context))(),
                                                 similarity);
                             });
                           }};
  std::vector<uint8_t> skipped(blocks.size());
  spw_skip_advice advice{.size = sizeof advice, .skipped = skipped.data()};
  const Plugin policy = runtime.plugins().create(runtime.pipeline().skip);
  policy.call(policy.table<spw_skip>(SPW_SKIP_INTERFACE).choose, &view, &advice);
  std::vector<bool> left_out(skipped.begin(), skipped.end());
  model.skip_borrowers(left_out);
  std::ranges::copy(left_out, skipped.begin());
  advice.skipped = skipped.data();
  report(model, blocks, advice);
  model.remove_blocks(left_out);
}

}  // namespace spillway
