// What kernels-cpu promises beyond the interface.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <thread>
#include <utility>

#include "conformance/kernels_rig.hpp"
#include "spillway/formats.hpp"
#include "subject.hpp"

namespace spillway::test {
namespace {

using conformance::Matrix;
using conformance::Random;
using conformance::Rig;

Matrix rows_of(const Matrix& all, const std::vector<int32_t>& rows) {
  Matrix some(rows.size(), all.columns);
  for (size_t i = 0; i < rows.size(); ++i) std::copy_n(all[rows[i]], all.columns, some[i]);
  return some;
}

std::vector<int32_t> run_of(int32_t first, size_t count) {
  std::vector<int32_t> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

spw_operand upload_list(Rig& rig, const std::vector<int32_t>& values, uint64_t columns = 1) {
  void* data = rig.allocate(values.size() * sizeof(int32_t));
  rig.write(data, values);
  return spw::integers(data, values.size() / columns, columns);
}

// The weights are cut into tiles of `tile_rows`.
Matrix project(KernelSet& kernels, const Matrix& in, const conformance::Weights& weights,
               uint64_t tile_rows) {
  Rig rig(kernels);
  const uint64_t mask = uint64_t{1} << weights.type;
  const spw_attribute types{"weight_types", static_cast<double>(mask)};
  const spw_operand packed = rig.packed(in.rows, in.columns, mask);
  const spw_operand all = rig.weights(weights.type, weights.decoded.rows, in.columns);
  rig.write(all.data, weights.bytes);
  const spw_operand out = rig.matrix(in.rows, all.rows);
  std::vector<spw::Operation> run{{SPW_PACK, {packed, rig.matrix(in)}, {types}}};
  for (uint64_t first = 0; first < all.rows; first += tile_rows) {
    spw_operand tile = all;
    spw_operand part = out;
    tile.rows = part.columns = std::min(tile_rows, all.rows - first);
    tile.data = static_cast<std::byte*>(all.data) + first * all.stride;
    part.data = static_cast<float*>(out.data) + first;
    run.push_back({SPW_PROJECT, {part, packed, tile}, {types}});
  }
  rig.run(run);
  return rig.read(out);
}

// One sequence, with seven query heads for each of two KV heads. A window comes with sinks.
class History {
 public:
  static constexpr uint64_t head_size = 72;
  static constexpr uint64_t width = 14 * head_size;

  History(KernelSet& kernels, int32_t type, int32_t window) : rig_(kernels), window_(window) {
    const uint64_t stride = SPW_PAGE_SLOTS * spw_kv_slot_bytes(type, 2, head_size);
    cache_ = {rig_.allocate(pages * stride), pages, SPW_PAGE_SLOTS, stride, type};
  }

  // A token's query, key and value all come from its row of `in`. `parents` makes a tree.
  Matrix pass(const Matrix& in, const std::vector<int32_t>& parents = {}) {
    const auto tokens = static_cast<int32_t>(in.rows);
    const int32_t words = parents.empty() ? 0 : tokens / 32 + 1;
    std::vector<int32_t> tables = run_of(0, pages);
    tables.resize(pages + tokens * words);
    std::vector<int32_t> positions = run_of(slots_, tokens);
    for (int32_t i = 0; i < std::ssize(parents); ++i) {
      positions[i] = parents[i] < 0 ? slots_ : positions[parents[i]] + 1;
      for (int32_t node = i; node >= 0; node = parents[node]) {
        if (window_ > 0 && positions[node] <= positions[i] - window_) break;
        tables[pages + i * words + node / 32] |= 1 << node % 32;
      }
    }
    const auto two_heads = [&](uint64_t first) {
      spw_operand part = rig_.matrix(in);
      part.data = static_cast<float*>(part.data) + first * head_size;
      part.columns = 2 * head_size;
      return part;
    };
    Random random(1);
    const spw_operand sinks =
        window_ > 0 ? rig_.matrix(conformance::random_matrix(random, 1, 14)) : spw::absent;
    const spw_operand out = rig_.matrix(tokens, width);
    rig_.run(
        {{SPW_ATTENTION,
          {out, rig_.matrix(in), two_heads(1), two_heads(5), cache_, upload_list(rig_, positions),
           upload_list(rig_,
                       {0, tokens, slots_, 0, words > 0 ? slots_ : INT32_MAX, pages, words, 0}, 8),
           upload_list(rig_, tables), rig_.matrix(conformance::random_matrix(random, 1, 32)),
           spw::absent, spw::absent, sinks},
          {{"head_size", head_size},
           {"scale", 0.03},
           {"window", static_cast<double>(window_)},
           {"slot_bound", pages * SPW_PAGE_SLOTS}}}});
    slots_ += tokens;
    return rig_.read(out);
  }

 private:
  static constexpr int32_t pages = 5;
  Rig rig_;
  int32_t window_;
  spw_operand cache_{};
  int32_t slots_ = 0;
};

// Three experts with biases. Token t chooses experts t % 3 and (t + 1) % 3.
class ExpertLayer {
 public:
  static constexpr uint64_t hidden = 288;
  static constexpr uint64_t inner = 352;

  ExpertLayer(KernelSet& kernels, const std::array<int32_t, 3>& types) : rig_(kernels) {
    Random random(2);
    std::vector<void*> table(9);
    operands_[SPW_EXPERTS_FACTOR] = rig_.matrix(conformance::random_matrix(random, 1, hidden));
    for (size_t i = 0; i < table.size(); ++i) {
      const auto [rows, columns] = i % 3 == 2 ? std::pair{hidden, inner} : std::pair{inner, hidden};
      spw_operand& weights = operands_[SPW_EXPERTS_GATE + i % 3];
      weights = rig_.weights(types[i % 3], rows, columns);
      rig_.write(weights.data,
                 conformance::random_weights(random, weights.type, rows, columns).bytes);
      table[i] = std::exchange(weights.data, nullptr);
      operands_[SPW_EXPERTS_GATE_BIAS + i % 3] =
          rig_.matrix(conformance::random_matrix(random, 3, rows));
    }
    operands_[SPW_EXPERTS_TABLE] = {rig_.allocate(72), 3, 3, 24, SPW_TYPE_ADDRESS};
    rig_.write(operands_[SPW_EXPERTS_TABLE].data, table);
  }

  // For these rows of `in`. A row of the result has both of a token's outputs.
  Matrix pass(const Matrix& in, const std::vector<int32_t>& tokens) {
    return passes(in, {tokens})[0];
  }

  // Queues them all before it waits for any.
  std::vector<Matrix> passes(const Matrix& in, const std::vector<std::vector<int32_t>>& lists) {
    std::vector<Rig::Run> runs;
    std::vector<spw_operand> outs;
    for (const std::vector<int32_t>& tokens : lists) {
      std::vector<int32_t> choices;
      for (const int32_t t : tokens) choices.insert(choices.end(), {t % 3, (t + 1) % 3});
      operands_[SPW_EXPERTS_OUT] = rig_.matrix(choices.size(), hidden);
      operands_[SPW_EXPERTS_IN] = rig_.matrix(rows_of(in, tokens));
      operands_[SPW_EXPERTS_CHOICES] = upload_list(rig_, choices, 2);
      runs.push_back(rig_.prepare({{SPW_EXPERTS, operands_, {{"curve", SPW_CURVE_CLAMPED}}}}));
      outs.push_back(spw::floats(operands_[SPW_EXPERTS_OUT].data, tokens.size(), 2 * hidden));
    }
    for (const Rig::Run& run : runs) rig_.submit(run);
    runs.clear();
    std::vector<Matrix> results(outs.size(), Matrix(0, 0));
    std::ranges::transform(outs, results.begin(), [&](const auto& out) { return rig_.read(out); });
    return results;
  }

 private:
  Rig rig_;
  std::vector<spw_operand> operands_{SPW_EXPERTS_DOWN_BIAS + 1};
};

// The states of a Gated DeltaNet, with three heads for each of two key heads.
class Recurrence {
 public:
  static constexpr uint64_t heads = 6;
  static constexpr uint64_t key_size = 40;
  static constexpr uint64_t value_size = 86;
  static constexpr uint64_t channels = 4 * key_size + heads * value_size;

  explicit Recurrence(KernelSet& kernels)
      : rig_(kernels),
        states_(rig_.matrix(4, spw_delta_state_floats(channels, 4, heads, key_size, value_size))) {}

  // All of a token's inputs come from its row of `in`. Each segment has the fields of
  // spw_delta_segment.
  Matrix pass(const Matrix& in, const std::vector<int32_t>& segments) {
    const spw_operand mixed = rig_.matrix(in);
    const auto part = [&](uint64_t first, uint64_t columns) {
      return spw_operand{static_cast<float*>(mixed.data) + first, in.rows, columns, mixed.stride,
                         SPW_TYPE_F32};
    };
    Random random(3);
    const auto constants = [&](uint64_t rows, uint64_t columns, float mean) {
      return rig_.matrix(
          conformance::random_matrix(random, rows, columns, std::abs(mean) / 4, mean));
    };
    const spw_operand out = rig_.matrix(in.rows, heads * value_size);
    rig_.run({{SPW_DELTA_NET,
               {out, mixed, part(1, out.columns), part(2, heads), part(9, heads), states_,
                upload_list(rig_, segments, 8), constants(channels, 4, 0.5F),
                constants(1, heads, -0.05F), constants(1, heads, 1), constants(1, value_size, 1)},
               {{"key_size", key_size}, {"value_size", value_size}, {"epsilon", 1e-6}}}});
    return rig_.read(out);
  }

 private:
  Rig rig_;
  spw_operand states_;
};

// Two instances of one instruction set, with one thread and with five.
class CpuBits : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (!one_.kernels) GTEST_SKIP() << one_.obstacle;
  }

  Subject one_{"kernels-cpu", {{"instructions", GetParam()}, {"threads", "1"}}};
  Subject five_{"kernels-cpu", {{"instructions", GetParam()}, {"threads", "5"}}};
  Random random_{11};
};

TEST_P(CpuBits, AProjectionDependsOnNeitherOtherTokensNorTilesNorThreads) {
  spw::Formats::for_each([&]<class Block>(Block) {
    const uint64_t columns = 1280 + (Block::weights == 1 ? 5 : Block::weights);
    const auto weights = conformance::random_weights(random_, Block::type, 53, columns);
    const Matrix in = conformance::random_matrix(random_, 75, columns);
    const Matrix all = project(*five_.kernels, in, weights, 53);
    for (const std::vector<int32_t>& tokens : {std::vector{0},
                                               {74},
                                               {9, 3},
                                               run_of(1, 3),
                                               run_of(70, 4),
                                               run_of(60, 5),
                                               run_of(20, 6),
                                               run_of(35, 7)}) {
      EXPECT_EQ(project(*one_.kernels, rows_of(in, tokens), weights, 18).values,
                rows_of(all, tokens).values)
          << Block::name << ", " << tokens.size() << " tokens";
    }
  });
}

TEST_P(CpuBits, AttentionIsTheSameInAPromptAStepAndATree) {
  const Matrix in = conformance::random_matrix(random_, 200, History::width);
  for (const auto& [type, window] : {std::pair{SPW_TYPE_KV_F16, 0},
                                     {SPW_TYPE_KV_Q8, 0},
                                     {SPW_TYPE_KV_F16, 9},
                                     {SPW_TYPE_KV_Q8, 70}}) {
    const Matrix prompt = History(*one_.kernels, type, window).pass(rows_of(in, run_of(0, 140)));
    History history(*five_.kernels, type, window);
    int32_t done = 0;
    for (const int32_t count : {1, 56, 1, 2}) {
      const std::vector<int32_t> tokens = run_of(done, count);
      EXPECT_EQ(history.pass(rows_of(in, tokens)).values, rows_of(prompt, tokens).values)
          << done << ", window " << window;
      done += count;
    }
    // The rest of the prompt as one path through a tree, with a stray leaf before every other node.
    std::vector<int32_t> tokens;
    std::vector<int32_t> parents;
    std::vector<int32_t> path;
    for (int32_t token = done; token < 140; ++token) {
      if (token % 2 == 0) tokens.push_back(token + 60);
      tokens.push_back(token);
      parents.resize(tokens.size(), path.empty() ? -1 : path.back());
      path.push_back(static_cast<int32_t>(tokens.size()) - 1);
    }
    EXPECT_EQ(rows_of(history.pass(rows_of(in, tokens), parents), path).values,
              rows_of(prompt, run_of(done, 140 - done)).values)
        << "window " << window;
  }
}

TEST_P(CpuBits, AnExpertDependsOnNeitherOtherTokensNorThreads) {
  const Matrix in = conformance::random_matrix(random_, 290, ExpertLayer::hidden);
  for (const std::array<int32_t, 3>& types :
       {std::array<int32_t, 3>{SPW_TYPE_MXFP4, SPW_TYPE_MXFP4, SPW_TYPE_Q8_0},
        {SPW_TYPE_F16, SPW_TYPE_Q4_0, SPW_TYPE_BF16}}) {
    ExpertLayer alone(*one_.kernels, types);
    ExpertLayer shared(*five_.kernels, types);
    const Matrix all = shared.pass(in, run_of(0, in.rows));
    for (const std::vector<int32_t>& tokens :
         {std::vector{0}, {289}, {9, 3}, run_of(100, 5), run_of(250, 32)}) {
      EXPECT_EQ(alone.pass(in, tokens).values, rows_of(all, tokens).values) << tokens.size();
      EXPECT_EQ(shared.pass(in, tokens).values, rows_of(all, tokens).values) << tokens.size();
    }
  }
}

TEST_P(CpuBits, ExpertsLeftRunningEndBeforeTheNextRun) {
  const Matrix in = conformance::random_matrix(random_, 40, ExpertLayer::hidden);
  const std::vector<std::vector<int32_t>> lists{run_of(0, 40), {7}, run_of(10, 20)};
  for (const Subject* subject : {&one_, &five_}) {
    ExpertLayer layer(*subject->kernels, {SPW_TYPE_Q8_0, SPW_TYPE_Q8_0, SPW_TYPE_Q8_0});
    const std::vector<Matrix> queued = layer.passes(in, lists);
    for (size_t i = 0; i < lists.size(); ++i) {
      EXPECT_EQ(queued[i].values, layer.pass(in, lists[i]).values) << i;
    }
  }
}

TEST_P(CpuBits, ARecurrenceIsTheSameThroughPassesLogsAndSnapshots) {
  // Tokens from 40 on are drafts that are dropped, or another sequence's.
  const Matrix in = conformance::random_matrix(random_, 60, Recurrence::channels);
  const Matrix prompt =
      Recurrence(*one_.kernels).pass(rows_of(in, run_of(0, 40)), {0, 40, -1, 0, 0, 40, -1, 0});
  Recurrence recurrence(*five_.kernels);
  const auto expect_same = [&](int32_t first, int32_t count, int32_t strays,
                               const std::vector<int32_t>& segments) {
    std::vector<int32_t> tokens = run_of(first, count);
    for (int32_t i = 0; i < strays; ++i) tokens.push_back(40 + i);
    EXPECT_EQ(rows_of(recurrence.pass(rows_of(in, tokens), segments), run_of(0, count)).values,
              rows_of(prompt, run_of(first, count)).values)
        << "from token " << first;
  };
  expect_same(0, 2, 3, {0, 5, -1, 0, 0, 0, -1, 0});
  expect_same(2, 1, 0, {0, 1, 0, 0, 2, 1, -1, 0});
  expect_same(3, 9, 4, {0, 13, 0, 0, 2, 6, -1, 0});
  expect_same(12, 10, 20, {0, 10, 0, 2, 5, 15, 3, 8, 10, 20, -1, 1, 0, 20, -1, 0});
  expect_same(22, 18, 0, {0, 18, 2, 2, 0, 18, -1, 0});
  expect_same(15, 25, 0, {0, 25, 3, 3, 0, 25, -1, 0});
  expect_same(7, 12, 0, {0, 12, 0, 0, 0, 12, 1, 2});
  expect_same(9, 31, 0, {0, 31, 1, 1, 0, 15, -1, 0});
}

TEST_P(CpuBits, AnActivationThatIsNotFiniteShowsInItsTokenAlone) {
  const auto weights = conformance::random_weights(random_, SPW_TYPE_Q4_K, 1, 256);
  Matrix in = conformance::random_matrix(random_, 3, 256);
  in[0][17] = std::nanf("");
  in[2][255] = INFINITY;
  const Matrix out = project(*one_.kernels, in, weights, 1);
  EXPECT_FALSE(std::isfinite(out[0][0]));
  EXPECT_TRUE(std::isfinite(out[1][0]));
  EXPECT_FALSE(std::isfinite(out[2][0]));
}

// Random quants seldom come near the limits of the 16-bit sums, so these bytes are all alike.
TEST_P(CpuBits, TheLargestQuantsDoNotOverflow) {
  spw::Formats::for_each([&]<class Block>(Block) {
    if constexpr (Block::quantised) {
      for (const uint8_t byte : {0x00, 0x77, 0x80, 0x7f, 0xff}) {
        const auto weights = conformance::weights_from_bytes(
            random_, Block::type, 1, 256,
            std::vector<uint8_t>(256 / Block::weights * sizeof(Block), byte));
        Matrix in(1, 256);
        std::ranges::fill(in.values, -1.0F);
        const std::vector<float>& decoded = weights.decoded.values;
        double size = 0;
        for (const float weight : decoded) size += std::abs(weight);
        EXPECT_NEAR(project(*one_.kernels, in, weights, 1)[0][0],
                    -std::accumulate(decoded.begin(), decoded.end(), 0.0), 1e-4 * size + 1e-5)
            << Block::name << " of bytes " << int{byte};
      }
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Each, CpuBits,
                         testing::Values("portable", "avx2", "avxvnni", "avx512", "avx512vbmi"),
                         [](const auto& set) { return std::string(set.param); });

// Rows end on every chunk of a stretch, and the weights are many enough to use every point.
void expect_the_same_bits(const char* extended_set, const char* base_set) {
  const Subject extended("kernels-cpu", {{"instructions", extended_set}});
  if (!extended.kernels) GTEST_SKIP() << extended.obstacle;
  const Subject base("kernels-cpu", {{"instructions", base_set}});
  Random random(13);
  spw::Formats::for_each([&]<class Block>(Block) {
    for (const uint64_t columns : {256, 512, 768, 1024, 1280}) {
      const auto weights = conformance::random_weights(random, Block::type, 45, columns);
      for (const uint64_t tokens : {1, 6}) {
        const Matrix in = conformance::random_matrix(random, tokens, columns);
        EXPECT_EQ(project(*extended.kernels, in, weights, 45).values,
                  project(*base.kernels, in, weights, 45).values)
            << Block::name << " of " << columns << " columns, " << tokens << " tokens";
      }
    }
  });
}

TEST(CpuInstructions, AvxVnniGivesTheBitsOfAvx2) { expect_the_same_bits("avxvnni", "avx2"); }

TEST(CpuInstructions, VbmiGivesTheBitsOfAvx512) { expect_the_same_bits("avx512vbmi", "avx512"); }

TEST(CpuThreads, WorkIsWholeWhetherWorkersSpinOrSleep) {
  const Subject one("kernels-cpu", {{"threads", "1"}});
  const Subject many("kernels-cpu", {{"threads", "9"}});
  Random random(12);
  const auto weights = conformance::random_weights(random, SPW_TYPE_Q8_0, 700, 512);
  for (int turn = 0; turn < 60; ++turn) {
    const Matrix in = conformance::random_matrix(random, 1 + turn % 3, 512);
    std::this_thread::sleep_for(std::chrono::microseconds(turn % 6 * 2000));
    ASSERT_EQ(project(*many.kernels, in, weights, 1 + turn * 7).values,
              project(*one.kernels, in, weights, 700).values);
  }
}

TEST(CpuOptions, BadValuesAreRefusedByName) {
  for (const auto& option : {std::pair{"instructions", "neon"}, {"threads", "100000"}}) {
    spw_error error{};
    EXPECT_EQ(spw::guard(&error, [&] { const Subject subject("kernels-cpu", {option}); }),
              SPW_BAD_INPUT);
    EXPECT_THAT(error.message, testing::AllOf(testing::HasSubstr(option.first),
                                              testing::HasSubstr(option.second)));
  }
}

}  // namespace
}  // namespace spillway::test
