// Contexts that are longer than the device holds, against the same run with everything resident.
#include "base/log.hpp"
#include "conversations.hpp"
#include "engine/scoring.hpp"
#include "engine/stored_model.hpp"
#include "model/synth.hpp"
#include "stories/dice.hpp"
#include "support/converted_model.hpp"

namespace spillway::test {
namespace {

constexpr uint64_t long_prompt = 900;

// The smallest budget that holds the whole context, of which most then lies in RAM.
Pipeline overflowing(Pipeline pipeline) {
  set_log_level(SPW_LOG_WARNING + 1);
  const auto holds_context = [&](uint64_t bytes) {
    pipeline.vram = {bytes};
    try {
      return Engine(pipeline).report().longest_context >= pipeline.context;
    } catch (const Failure& failure) {
      if (!is_refusal(failure)) throw;
      return false;
    }
  };
  uint64_t bytes = 200 * KiB;
  while (bytes < GiB && !holds_context(bytes)) bytes += bytes / 32;
  // A GPU's runtime takes so much of its budget that the last step was many pages.
  for (uint64_t step = bytes / 64; step > 8 * KiB; step /= 2) {
    if (holds_context(bytes - step)) bytes -= step;
  }
  pipeline.vram = {bytes};
  EXPECT_LT(Engine(pipeline).report().resident_context, long_prompt - 100) << pipeline.model;
  set_log_level(SPW_LOG_INFO);
  return pipeline;
}

Pipeline long_stories(Keys keys = {}, const std::string& kernels = "cpu") {
  keys.insert(keys.begin(), {{"context", "1024"}, {"pass_tokens", "16"}});
  return story_pipeline("stories260K", keys, kernels);
}

uint64_t pages_in_ram(Engine& engine) {
  return engine.executor().cache().pool(StateKind::full).overflow().used();
}

uint64_t full_page_bytes(Engine& engine) {
  return engine.executor().footprint().kv().pages[StateKind::full].bytes();
}

// A prompt, a turn that goes on from its end, and one that parts from it within an early page.
void expect_resident_logits(const Pipeline& resident) {
  SCOPED_TRACE(resident.model);
  Engine engine(overflowing(resident));
  Pipeline same_passes = resident;
  same_passes.pass_tokens = engine.report().pass_tokens;
  Engine plain(same_passes);
  Generator generator(engine);
  Generator plain_generator(plain);
  const auto expect_same = [&](const Request& request) {
    Output output = ask(generator, request);
    EXPECT_EQ(output.ending->logits_hash, ask(plain_generator, request).ending->logits_hash);
    return output;
  };
  const Request first = random_prompt(long_prompt, 8);
  const Output reply = expect_same(first);
  EXPECT_GT(pages_in_ram(engine), 1);
  EXPECT_EQ(pages_in_ram(plain), 0);
  EXPECT_EQ(expect_same(next_turn(first, reply, 70)).ending->cached_tokens, long_prompt + 7);
  expect_same(next_turn(random_prompt(100, 2), {}, 9));
}

TEST_P(StoriesOnEach, AConversationThatOverflowsToRamHasTheSameLogits) {
  expect_resident_logits(long_stories({{"kv_cache", "q8"}}, GetParam()));
  for (const char* model : {"gemma4", "glm-dsa"}) {
    expect_resident_logits(
        converted_pipeline(model, {{"pass_tokens", "16"}, {"span_tokens", "1"}}, GetParam()));
  }
}

struct Trial {
  std::vector<float> logits;
  std::vector<PageNeeds> needs;  // of each pass
  uint64_t moved_bytes = 0;
};

// A prompt, and then single tokens with guesses, of which some hold, across the end of a page.
Trial run_passes(Executor& executor) {
  const std::vector<Token> text = random_prompt(790, 1).prompt;
  const bool forks = !executor.footprint().kv().chains_only;
  const std::array<Branch, 3> guesses{{{7, -1}, {8, forks ? -1 : 0}, {9, 1}}};
  Trial trial;
  Sequence sequence(executor.cache());
  while (sequence.slots() < text.size()) {
    const bool in_prompt = sequence.slots() < 750;
    const Pass pass{{{&sequence, std::span(text).subspan(sequence.slots(), in_prompt ? 50 : 1), 1,
                      std::span(guesses).first(in_prompt ? 0 : 3)}}};
    trial.needs.push_back(page_needs(pass, executor.cache(), 50));
    executor.run(pass);
    trial.moved_bytes += executor.state_stream().moved_bytes();
    for (uint64_t output = 0; output < pass.feeds[0].outputs(); ++output) {
      const auto logits = executor.logits(output);
      trial.logits.insert(trial.logits.end(), logits.begin(), logits.end());
    }
    const std::array path{forks ? 1 : 0, forks ? 2 : 1};
    sequence.keep(std::span(path).first(in_prompt ? 0 : 2));
  }
  return trial;
}

// With the smallest cache on the device that those passes can do with.
void expect_same_passes(const Pipeline& pipeline) {
  Engine engine(pipeline);
  const Trial resident = run_passes(engine.executor());
  const Footprint& footprint = engine.executor().footprint();
  Allowance small = engine.executor().memory().allowance();
  small.role = Allowance::Role::probe;
  small.limits.overflow_bytes = GiB;
  small.limits.cache_bytes = 0;
  for (const PageNeeds& needs : resident.needs) {
    while (!lay_out(footprint.kv(), needs, small.limits.cache_bytes, GiB)) {
      small.limits.cache_bytes += footprint.kv().pages[StateKind::full].bytes();
    }
  }
  Executor executor(engine.runtime(), footprint, engine.stored().drive, small);
  const Trial streamed = run_passes(executor);
  EXPECT_EQ(resident.moved_bytes, 0) << pipeline.model;
  EXPECT_GT(streamed.moved_bytes, 0) << pipeline.model;
  EXPECT_TRUE(streamed.logits == resident.logits) << pipeline.model;
}

// The fixtures of the two hybrid models have a single layer of full attention.
TEST_P(StoriesOnEach, EveryKindOfAttentionReadsItsOverflowAsIfItWereResident) {
  for (const char* model :
       {"gemma4", "deepseek2", "glm-dsa", "minimax-m3", "deepseek4", "deepseek41"}) {
    expect_same_passes(converted_pipeline(model, {}, GetParam()));
  }
  const TemporaryFolder folder;
  for (const char* shape : {"tiny-qwen4exp", "tiny-glm5-next"}) {
    Pipeline pipeline = converted_pipeline(shape, {}, GetParam());
    pipeline.model = folder / shape;
    synthesize({.shape = shape, .layers = 8}, pipeline.model);
    expect_same_passes(pipeline);
  }
}

TEST_F(Stories, WithoutARamTierTheContextEndsWhereTheDeviceIsFull) {
  const Keys small{{"tiers.vram", "600KiB"}};
  const Report usual = Engine(long_stories(small)).report();
  EXPECT_GT(usual.longest_context, usual.resident_context);
  const Report none = Engine(long_stories({small[0], {"tiers.host.plugin", "none"}})).report();
  EXPECT_EQ(none.longest_context, none.resident_context);
}

TEST_F(Stories, EachPartOfTheOverflowCrossesTheLinkOnceAndAheadOfItsLayer) {
  std::function<void()> before_stage;
  RuntimeOptions options;
  options.checkpoint = [&] {
    if (before_stage) before_stage();
  };
  Engine engine(overflowing(long_stories()), options);
  Generator generator(engine);
  generator.submit(random_prompt(long_prompt, 5));
  while (generator.totals().generated_tokens < 2) generator.step();
  const uint64_t layer_bytes = pages_in_ram(engine) * full_page_bytes(engine) / 5;
  ASSERT_GT(layer_bytes, 0);
  std::set<uint64_t> under_way;
  before_stage = [&] { under_way.insert(engine.executor().state_stream().moved_bytes()); };
  generator.step();
  EXPECT_EQ(under_way,
            (std::set{2 * layer_bytes, 3 * layer_bytes, 4 * layer_bytes, 5 * layer_bytes}));
}

// A token chooses 12 others in each layer, and the indexers read every page's keys.
TEST_F(Stories, SparseAttentionMovesOnlyThePagesThatItHasChosen) {
  Engine engine(overflowing(converted_pipeline("glm-dsa", {{"pass_tokens", "16"}})));
  Generator generator(engine);
  generator.submit(random_prompt(long_prompt, 20));
  while (generator.totals().generated_tokens < 2) generator.step();
  uint64_t moved = 0;
  uint64_t held = 0;
  while (generator.totals().generated_tokens < 19) {
    generator.step();
    moved += engine.executor().state_stream().moved_bytes();
    held += pages_in_ram(engine) * full_page_bytes(engine);
  }
  EXPECT_GT(moved, 0);
  // Twelve even choices miss (14 / 15)^12, or 44%, of 15 pages.
  EXPECT_LT(moved, held * 85 / 100);
}

TEST_F(Stories, ALongConversationComesBackFromRamOrADriveIntoItsOverflow) {
  Engine plain(long_stories());
  const Request first = random_prompt(long_prompt, 4);
  for (const Tier tier : {Tier::ram, Tier::storage}) {
    // Its 15 pages of 45 KiB, and too few more for those that overflow to be there twice.
    const Pipeline pipeline = long_stories({no_idle_vram, {"tiers.host.state", "1000KiB"}});
    const TemporaryFolder folder;
    Engine engine(overflowing(pipeline), tier == Tier::ram ? RuntimeOptions() : kept_in(folder));
    std::optional<Generator> generator(engine);
    const Request second = next_turn(first, ask(*generator, first), 30);
    ASSERT_GT(pages_in_ram(engine), 5);
    if (tier == Tier::storage) generator.emplace(engine);
    ask_aside(*generator);
    EXPECT_EQ(engine.executor().cache().pool(StateKind::full).overflow().bytes(), 0);
    const Ending ending = ask(*generator, second).ending.value();
    EXPECT_EQ(ending.cached_from.values, all_from(tier, long_prompt + 3).values);
    EXPECT_EQ(ending.logits_hash, generate(plain, second).ending->logits_hash);
    EXPECT_LE(generator->totals().state_bytes[Tier::ram], 1000 * KiB);
  }
}

TEST_F(Stories, OthersAreServedBesideARequestThatOverflows) {
  Pipeline pipeline = overflowing(long_stories());
  *pipeline.vram[0] += 160 * KiB;
  Engine engine(pipeline);
  Generator generator(engine);
  generator.submit(random_prompt(long_prompt, 50));
  while (generator.totals().generated_tokens == 0) generator.step();
  ASSERT_GT(pages_in_ram(engine), 0);
  generator.submit(random_prompt(5, 1, 2), {.client = 1});
  EXPECT_EQ(generator.step().size(), 2);
}

TEST_F(Stories, ATextThatOverflowsIsScoredAsIfItWereResident) {
  const auto scores = [](const Pipeline& pipeline) {
    Engine engine(pipeline);
    std::vector<float> found;
    const std::vector chunks{random_prompt(long_prompt, 1).prompt,
                             random_prompt(long_prompt, 1, 2).prompt};
    score_chunks(engine, chunks,
                 [&](std::span<const float> logits, Token next) { found.push_back(logits[next]); });
    return found;
  };
  EXPECT_EQ(scores(overflowing(long_stories())), scores(long_stories()));
}

// Long and short conversations that begin alike, with drafts and any room for idle state.
void try_overflow(uint32_t seed) {
  Dice dice(seed);
  Keys keys{{"pass_tokens", dice.one_of({"16", "70"})},
            {"tiers.host.state", dice.one_of({"0", "400KiB", "auto"})}};
  if (dice.below(2) == 0) keys.emplace_back("policies.draft", "{plugin: draft-lookup, nodes: 12}");
  const std::string model = dice.one_of({"stories260K", "glm-dsa"});
  SCOPED_TRACE(fmt::format("seed {}, {}: {}", seed, model, testing::PrintToString(keys)));
  const auto pipeline_of = [&](const Keys& all) {
    return model == "glm-dsa" ? converted_pipeline(model, all) : long_stories(all);
  };
  Pipeline pipeline = overflowing(pipeline_of(keys));
  *pipeline.vram[0] += dice.below(3) * *pipeline.vram[0] / 12;
  const TemporaryFolder folder;
  Engine engine(pipeline, dice.below(2) == 0 ? kept_in(folder) : RuntimeOptions());
  Engine plain(pipeline_of({}));
  Generator generator(engine);
  Generator plain_generator(plain);
  for (int round = 0; round < 3; ++round) {
    std::vector<Request> requests(1 + dice.below(3));
    for (Request& request : requests) {
      const size_t length = dice.below(2) == 0 ? 800 + dice.below(180) : 1 + dice.below(300);
      request = next_turn(random_prompt(length, 1 + dice.below(25), dice.below(2)), {},
                          dice.below(15), static_cast<Token>(dice.below(99)));
    }
    const std::vector<Output> outputs = generate(generator, requests);
    const std::vector<Output> expected = generate(plain_generator, requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(outputs[i].ending->logits_hash, expected[i].ending->logits_hash) << round;
    }
  }
}

TEST_F(Stories, RequestsThatOverflowBesideOthersGetThePlainLogits) {
  constexpr uint32_t trials = 5;
  for (uint32_t seed = first_seed(trials); seed < first_seed(trials) + trials; ++seed) {
    try_overflow(seed);
  }
}

}  // namespace
}  // namespace spillway::test
