// Cached state that moves between the device, RAM and a drive.
#include "conversations.hpp"
#include "stories/dice.hpp"
#include "support/converted_model.hpp"

namespace spillway::test {
namespace {

// The second turn goes on from the first one's end, and the third from before its reply.
std::vector<Ending> later_turns(const Pipeline& pipeline, Tier tier) {
  const TemporaryFolder folder;
  Engine engine(pipeline, tier == Tier::storage ? kept_in(folder) : RuntimeOptions());
  std::optional<Generator> generator(engine);
  const Request first = random_prompt(200, 20);
  const Output reply = ask(*generator, first);
  Request rewritten = next_turn(first, {}, 30);
  rewritten.prompt[192] = 300;
  std::vector<Ending> endings;
  for (const Request& request : {next_turn(first, reply, 30), rewritten}) {
    if (tier == Tier::storage) generator.emplace(engine);
    ask_aside(*generator);
    endings.push_back(ask(*generator, request).ending.value());
  }
  return endings;
}

TEST_P(StoriesOnEach, StateGivesTheSameLogitsFromEveryTier) {
  for (const std::string model : converted_model_names) {
    const auto stayed = later_turns(converted_pipeline(model, {}, GetParam()), Tier::device);
    for (const Tier tier : {Tier::ram, Tier::storage}) {
      SCOPED_TRACE(fmt::format("{} from tier {}", model, static_cast<int>(tier)));
      const auto moved = later_turns(converted_pipeline(model, {no_idle_vram}, GetParam()), tier);
      for (const auto& [turn, cached] : {std::pair(0, 219), {1, 192}}) {
        EXPECT_EQ(stayed[turn].cached_from.values, all_from(Tier::device, cached).values);
        EXPECT_EQ(moved[turn].cached_from.values, all_from(tier, cached).values);
        EXPECT_EQ(moved[turn].logits_hash, stayed[turn].logits_hash);
      }
    }
  }
}

TEST_F(Stories, ADraftModelsStateSpillsTooAndSoDoesTheLogOfARecurrentState) {
  for (const std::string model : {"qwen35", "gemma4", "glm5-next"}) {
    const TemporaryFolder folder;
    Engine engine(converted_pipeline(model, {no_idle_vram,
                                             {"policies.draft.model", converted_model_path(model)},
                                             {"policies.draft.nodes", "6"}}),
                  kept_in(folder));
    Engine plain(converted_pipeline(model));
    std::optional<Generator> generator(engine);
    Request request = random_prompt(600, 12);
    Output reply = ask(*generator, request);
    for (const Tier tier : {Tier::ram, Tier::storage}) {
      if (tier == Tier::storage) generator.emplace(engine);
      ask_aside(*generator);
      request = next_turn(request, reply, 1);
      const uint64_t draft_passes = engine.draft_executor()->totals().passes;
      request.most_tokens = 2;
      reply = ask(*generator, request);
      EXPECT_EQ(reply.ending->cached_from[tier], request.prompt.size() - 2) << model;
      EXPECT_EQ(reply.ending->logits_hash, generate(plain, request).ending->logits_hash) << model;
      // The prompt alone would take it three.
      EXPECT_LE(engine.draft_executor()->totals().passes, draft_passes + 2) << model;
    }
  }
}

TEST_F(Stories, TwoHundredConversationsByTurnsComputeOnlyTheirNewTokens) {
  for (const char* model : {"mixtral", "gpt-oss", "qwen35", "glm5-next"}) {
    Engine engine(
        converted_pipeline(model, {{"tiers.vram", "1500KiB"}, {"tiers.device.weights", "40KiB"}}));
    Generator generator(engine);
    std::vector<Request> conversations(200);
    for (uint32_t i = 0; i < conversations.size(); ++i) conversations[i] = random_prompt(70, 1, i);
    for (int turn = 0; turn < 3; ++turn) {
      const uint64_t before = generator.totals().prompt_tokens;
      for (Request& request : conversations) {
        request = next_turn(request, ask(generator, request), 9);
      }
      if (turn == 0) continue;
      EXPECT_EQ(generator.totals().prompt_tokens - before, 200 * (1 + 9)) << model;
    }
    EXPECT_GT(generator.totals().cached_from[Tier::ram], 2 * 190 * 70) << model;
  }
}

// No cache could do with less: a pass for each token, and no token computed twice.
TEST_F(Stories, AShortChatTakesNoPassAndNoCopyOverTheLinkForTheCachesSake) {
  for (const char* model : {"mixtral", "gpt-oss", "qwen35", "glm5-next"}) {
    Engine engine(converted_pipeline(model));
    engine.load();
    engine.finish_loading();
    Generator generator(engine);
    Fences& copies = engine.runtime().device().link.copies();
    const Fence first_copy = copies.add();
    engine.totals() = {};
    Request request = random_prompt(50, 30);
    for (int turn = 0; turn < 4; ++turn) request = next_turn(request, ask(generator, request), 50);
    EXPECT_EQ(engine.totals().passes, 4 * 30) << model;
    EXPECT_EQ(engine.totals().steady_passes, 4 * 30) << model;
    EXPECT_EQ(generator.totals().prompt_tokens, 50 + 3 * (1 + 50)) << model;
    EXPECT_EQ(copies.add(), first_copy + 1) << model;
    EXPECT_EQ(generator.totals().state_bytes[Tier::ram], 0) << model;
  }
}

TEST_F(Stories, WhenRamIsFullTheConversationThatWasUsedLongestAgoGoes) {
  // A page of this model is 64 tokens of 5 layers' 32 keys and 32 values, in 16 bits: 40 KiB.
  Engine engine(story_pipeline("stories260K", {no_idle_vram, {"tiers.host.state", "280KiB"}}));
  Generator generator(engine);
  const auto cached = [&](uint32_t seed) {
    const uint64_t tokens = ask(generator, random_prompt(128, 1, seed)).ending->cached_tokens;
    EXPECT_LE(generator.totals().state_bytes[Tier::ram], 280 * KiB);
    return tokens;
  };
  for (const uint32_t seed : {1, 2, 3}) EXPECT_EQ(cached(seed), 0);
  EXPECT_EQ(cached(1), 127);
  for (const uint32_t seed : {4, 5}) EXPECT_EQ(cached(seed), 0);
  EXPECT_EQ(cached(1), 127);
  EXPECT_EQ(cached(2), 0);
}

TEST_F(Stories, ANewConversationGoesOnFromTheEndOfTheSystemPrompt) {
  for (const char* model : {"gemma3", "qwen35"}) {
    Engine engine(converted_pipeline(model));
    Generator generator(engine);
    Request system = random_prompt(300, 3);
    for (Token& token : system.prompt) token = engine.tokenizer().ends_turn(token) ? 99 : token;
    system.prompt.push_back(engine.tokenizer().vocabulary().eos.value());
    const Request first = next_turn(system, {}, 200, 50);
    ask(generator, first);
    EXPECT_EQ(ask(generator, next_turn(system, {}, 200, 51)).ending->cached_tokens, 301) << model;
    EXPECT_GE(ask(generator, first).ending->cached_tokens, 501 - 8) << model;
  }
}

TEST_F(Stories, ALongPromptThatIsEditedGoesOnFromACheckpointNearby) {
  Engine engine(converted_pipeline("qwen35", {{"context", "5000"}, {"pass_tokens", "512"}}));
  Generator generator(engine);
  Request request = random_prompt(4800, 1);
  ask(generator, request);
  request.prompt[4500] = 300;
  EXPECT_GE(ask(generator, request).ending->cached_tokens, 4500 - 2048);
}

TEST_F(Stories, AnInterruptedPromptKeepsThePassesThatItHasFinished) {
  for (const char* model : {"mixtral", "gpt-oss", "qwen35", "qwen4exp", "glm-dsa"}) {
    Engine engine(converted_pipeline(model, {no_idle_vram, {"pass_tokens", "100"}}));
    Generator generator(engine);
    const Request request = random_prompt(450, 3);
    const RequestId id = generator.submit(request);
    for (int pass = 0; pass < 3; ++pass) generator.step();
    generator.cancel(id);
    ask_aside(generator);
    const Ending ending = ask(generator, request).ending.value();
    EXPECT_EQ(ending.cached_from[Tier::ram], 300) << model;
    EXPECT_EQ(ending.logits_hash, generate(engine, request).ending->logits_hash) << model;
  }
}

// How many tokens a stream gets while a prompt of 3,000 is computed.
int stream_tokens_during_prompt(const Pipeline& pipeline, Owner prompt_owner) {
  Engine engine(pipeline);
  Generator generator(engine);
  generator.submit(random_prompt(5, 500));
  generator.step();
  const RequestId prompt = generator.submit(random_prompt(3000, 1, 2), prompt_owner);
  for (int tokens = 1;; ++tokens) {
    const std::vector<Output> outputs = generator.step();
    if (std::ranges::count(outputs, prompt, &Output::request) > 0) return tokens;
    EXPECT_EQ(outputs.size(), 1);
  }
}

TEST_F(Stories, AStreamKeepsMovingBesideAnothersLongPrompt) {
  const Pipeline resident = story_pipeline("stories260K", {{"context", "4096"}});
  EXPECT_EQ(stream_tokens_during_prompt(resident, {.group = 1}), 6);
  EXPECT_EQ(stream_tokens_during_prompt(resident, {.group = 0}), 1);
  const Pipeline from_drive = converted_pipeline("qwen3moe", {{"context", "4096"},
                                                              {"pass_tokens", "1024"},
                                                              {"tiers.device.experts", "0"},
                                                              {"tiers.host.experts", "0"}});
  EXPECT_GT(stream_tokens_during_prompt(from_drive, {.client = 1}), 60);
}

void try_conversations(uint32_t seed, TierTokens& reused) {
  Dice dice(seed);
  const std::string model = converted_model_names[seed % converted_model_names.size()];
  Keys keys{{"pass_tokens", dice.one_of({"50", "4096"})},
            {"tiers.vram", dice.one_of({"auto", "1500KiB"})},
            {"tiers.device.state", dice.one_of({"0", "60KiB", "auto"})},
            {"tiers.host.state", dice.one_of({"0", "100KiB", "300KiB", "auto"})}};
  if (dice.below(3) == 0) keys.emplace_back("policies.draft", "{plugin: draft-lookup, nodes: 5}");
  SCOPED_TRACE(fmt::format("seed {}, {}: {}", seed, model, testing::PrintToString(keys)));
  const TemporaryFolder folder;
  const bool has_directory = dice.below(2) == 0;
  Engine engine(
      converted_pipeline(model, keys, seed % 2 == 0 ? "cpu" : "lazy"),
      has_directory ? kept_in(folder, dice.below(2) == 0 ? 300 * KiB : GiB) : RuntimeOptions());
  Engine plain(converted_pipeline(model));
  std::optional<Generator> generator(engine);
  std::vector<Request> conversations{random_prompt(90, 4), random_prompt(150, 4)};
  conversations.push_back(random_prompt(64, 4, 2));
  for (int round = 0; round < 5; ++round) {
    if (has_directory && dice.below(3) == 0) generator.emplace(engine);
    std::swap(conversations[0], conversations[dice.below(3)]);
    const std::vector asked(conversations.begin(), conversations.end() - dice.below(3));
    const std::vector<Output> outputs = generate(*generator, asked);
    for (size_t i = 0; i < asked.size(); ++i) {
      EXPECT_EQ(outputs[i].ending->logits_hash, generate(plain, asked[i]).ending->logits_hash);
      reused += outputs[i].ending->cached_from;
      conversations[i] = next_turn(asked[i], outputs[i], 0);
      std::vector<Token>& prompt = conversations[i].prompt;
      prompt.resize(prompt.size() - dice.below(2) * dice.below(12));
      prompt.insert(prompt.end(), dice.below(40), static_cast<Token>(dice.below(99)));
      prompt.resize(std::min(prompt.size(), engine.context() - 4));
    }
  }
}

TEST_F(Stories, ConversationsGetThePlainLogitsWhateverRoomEachTierHas) {
  constexpr uint32_t trials = 2 * converted_model_names.size();
  TierTokens reused;
  for (uint32_t seed = first_seed(trials); seed < first_seed(trials) + trials; ++seed) {
    try_conversations(seed, reused);
  }
  EXPECT_GT(std::ranges::min(reused.values), 0);
}

}  // namespace
}  // namespace spillway::test
