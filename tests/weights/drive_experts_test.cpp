// Experts that fit neither cache, or only both together.
#include <nlohmann/json.hpp>

#include "base/user_cache.hpp"
#include "engine/forced_sequence.hpp"
#include "engine/popularity.hpp"
#include "model/synth.hpp"
#include "stories/stories.hpp"

namespace spillway::test {
namespace {

// 16 layers of 32 experts.
class DriveExperts : public testing::Test {
 protected:
  DriveExperts() {
    synthesize({.shape = "tiny-qwen3moe", .mix = "Q8_0", .layers = 16}, path_);
    Engine whole(pipeline({}));
    layer = whole.executor().footprint().tiling().experts[0];
  }
  Pipeline pipeline(Keys keys) const {
    keys.insert(keys.begin(), {"context", "2048"});
    Pipeline made = story_pipeline("", keys);
    made.model = path_;
    return made;
  }
  Pipeline with_room(uint64_t on_device, uint64_t in_ram, Keys keys = {}) const {
    keys.emplace_back("tiers.device.experts",
                      std::to_string(on_device * layer.slot_bytes(Tier::device)));
    keys.emplace_back("tiers.host.experts", std::to_string(in_ram * layer.slot_bytes(Tier::ram)));
    return pipeline(keys);
  }
  // Tokens that choose anew each time, as what random weights write would not.
  static void decode(Engine& engine, size_t tokens, uint32_t seed = 1) {
    ForcedSequence sequence(engine);
    for (const Token token : random_prompt(tokens, 1, seed).prompt) sequence.feed({&token, 1});
  }
  static void load(Engine& engine) {
    engine.load();
    engine.finish_loading();
    engine.totals() = {};
  }
  static uint64_t cached(Engine& engine, std::span<const ExpertId> ids) {
    const WeightStore& store = engine.executor().memory().store();
    return std::ranges::count_if(ids, [&](ExpertId id) {
      return store.holds(id, Tier::device) || store.holds(id, Tier::ram);
    });
  }
  static std::vector<ExpertId> touched(Engine& engine) {
    std::vector<ExpertId> ids;
    const std::vector<bool>& marks = engine.totals().experts.touched;
    for (ExpertId id = 0; id < marks.size(); ++id) {
      if (marks[id]) ids.push_back(id);
    }
    return ids;
  }

  TemporaryFolder folder;
  ExpertLayer layer;

 private:
  std::filesystem::path path_ = folder / "model.gguf";
};

TEST_F(DriveExperts, CachesThatHoldThemAllBetweenThemReadNothingAfterLoading) {
  Engine engine(with_room(300, 230));
  load(engine);
  generate(engine, random_prompt(100, 1));
  decode(engine, 100);
  EXPECT_GT(engine.totals().experts.ram_hits, 1000);
  EXPECT_EQ(engine.totals().experts.bytes_read, 0);
  EXPECT_EQ(engine.totals().bytes[Tier::storage], 0);
}

TEST_F(DriveExperts, TheLinkIsChargedOnlyForTheCopiesDownThatItMakes) {
  const auto swap_share = [&](uint64_t in_ram, const char* strategy) {
    Engine engine(with_room(100, in_ram, {{"policies.prefetch.options.strategy", strategy}}));
    load(engine);
    decode(engine, 60);
    return engine.executor().memory().experts().swap_share();
  };
  EXPECT_EQ(swap_share(512, "none"), 0);
  EXPECT_GT(swap_share(415, "none"), 0.9);
  EXPECT_LT(swap_share(490, "deadline"), 0.6);
}

// Its experts are more than the device holds, and are not the ones that were loaded.
TEST_F(DriveExperts, WithFewSlotsOnTheDeviceTheCacheInRamStillFollowsTheText) {
  Engine engine(with_room(8, 200));
  load(engine);
  const Token token = 5;
  for (int i = 0; i < 40; ++i) {
    if (i == 20) engine.totals() = {};
    ForcedSequence(engine).feed({&token, 1});
  }
  EXPECT_EQ(engine.totals().bytes[Tier::storage], 0);
}

TEST_F(DriveExperts, GuessesAreReadAheadAndCostFewOtherReads) {
  const auto run = [&](const char* strategy) {
    Engine engine(with_room(100, 150, {{"policies.prefetch.options.strategy", strategy}}));
    load(engine);
    decode(engine, 60);
    return engine.totals();
  };
  const PassTotals plain = run("none");
  const PassTotals ahead = run("deadline");
  EXPECT_EQ(plain.experts.guesses_used + plain.experts.guesses_wasted, 0);
  EXPECT_GT(ahead.experts.guesses_used, ahead.experts.chosen / 10);
  EXPECT_LT(ahead.bytes[Tier::storage], plain.bytes[Tier::storage] * 11 / 10);
}

TEST_F(DriveExperts, ALongPromptReadsTheDriveOnceAndGivesTheLogitsOfSeparatePasses) {
  const Request request = random_prompt(1000, 3);
  Engine whole(pipeline({{"pass_tokens", "128"}}));
  Engine engine(with_room(100, 150, {{"pass_tokens", "128"}}));
  load(engine);
  Generator generator(engine);
  generator.submit(request);
  generator.step();
  EXPECT_EQ(engine.totals().passes, 1);
  EXPECT_GE(engine.totals().experts.fetched_ahead, 300);
  // What no cache holds, and the layer that made way in each.
  EXPECT_LE(engine.totals().experts.bytes_read,
            (512 - 250 + 2 * 32) * (layer.bytes() + 3 * page_bytes));
  EXPECT_EQ(generate(engine, request).ending->logits_hash,
            generate(whole, request).ending->logits_hash);
}

// With room to spare for one layer, and for two.
TEST_F(DriveExperts, WithoutADriveALongPromptCrossesTheLinkOnceAndAheadOfItsLayers) {
  const Request request = random_prompt(1000, 1);
  Engine whole(pipeline({{"pass_tokens", "128"}}));
  for (const uint64_t in_ram : {360, 400}) {
    SCOPED_TRACE(in_ram);
    Engine engine(with_room(200, in_ram, {{"pass_tokens", "128"}}));
    load(engine);
    for (int i = 0; i < 8; ++i) decode(engine, 1, 7);
    const std::vector<ExpertId> hot = touched(engine);
    engine.totals() = {};
    EXPECT_EQ(generate(engine, request).ending->logits_hash,
              generate(whole, request).ending->logits_hash);
    EXPECT_EQ(engine.totals().passes, 1);
    EXPECT_LE(engine.totals().traffic[Road::link], (512 - 200 + 2 * 32) * layer.bytes());
    EXPECT_GE(engine.totals().experts.fetched_ahead, 512 - 200 - 2 * 32);
    EXPECT_EQ(engine.totals().experts.bytes_read, 0);
    const WeightStore& store = engine.executor().memory().store();
    EXPECT_TRUE(
        std::ranges::all_of(hot, [&](ExpertId id) { return store.holds(id, Tier::device); }));
  }
}

TEST_F(DriveExperts, WhatDecodingHadCachedIsStillThereAfterAPrompt) {
  for (const char* pass_tokens : {"128", "1024"}) {
    Engine engine(with_room(100, 200, {{"pass_tokens", pass_tokens}}));
    load(engine);
    for (int i = 0; i < 8; ++i) decode(engine, 2, 7);
    const std::vector<ExpertId> hot = touched(engine);
    ASSERT_GT(hot.size(), 64);
    ASSERT_EQ(cached(engine, hot), hot.size());
    generate(engine, random_prompt(600, 1));
    EXPECT_EQ(cached(engine, hot), hot.size()) << pass_tokens;
  }
}

// Windows, recurrent states and shared pages, with prompts that end anywhere in a chunk.
TEST_P(StoriesOnEach, ASpanHasTheLogitsOfItsChunksRunInTurn) {
  for (const char* model :
       {"gpt-oss", "qwen35moe", "glm4moe", "qwen4exp", "glm5-next", "glm-dsa"}) {
    const auto hashes = [&](const char* span_tokens) {
      Engine engine(converted_pipeline(model,
                                       {{"pass_tokens", "50"},
                                        {"span_tokens", span_tokens},
                                        {"tiers.device.experts", "20KiB"},
                                        {"tiers.host.experts", "20KiB"}},
                                       GetParam()));
      Generator generator(engine);
      std::vector<uint64_t> found;
      for (const size_t length : {151, 203, 457, 300}) {
        found.push_back(generate(generator, {random_prompt(length, 3)})[0].ending->logits_hash);
      }
      return std::pair(found, engine.totals().passes);
    };
    const auto [expected, passes] = hashes("1");
    const auto [found, spans] = hashes("auto");
    // On a GPU, a checkpoint in another place changes the sizes of later passes.
    EXPECT_EQ(found[0], expected[0]) << model;
    EXPECT_TRUE(GetParam() == "cuda" || found == expected) << model;
    EXPECT_LT(spans, passes) << model;
  }
}

TEST_F(Stories, RequestsThatShareASpanHaveTheirOwnLogits) {
  for (const char* model : {"gpt-oss", "qwen35moe", "qwen4exp", "glm-dsa"}) {
    std::vector<Request> requests{random_prompt(70, 4), random_prompt(400, 4, 2),
                                  random_prompt(333, 4), random_prompt(9, 4, 3)};
    const auto hashes = [&](const Keys& keys) {
      Engine engine(converted_pipeline(model, keys));
      Generator generator(engine);
      generate(generator, {random_prompt(90, 2)});
      std::vector<uint64_t> found;
      for (const Output& output : generate(generator, requests))
        found.push_back(output.ending->logits_hash);
      return found;
    };
    EXPECT_EQ(hashes({{"pass_tokens", "40"},
                      {"tiers.device.experts", "20KiB"},
                      {"tiers.host.experts", "20KiB"}}),
              hashes({}))
        << model;
  }
}

TEST_F(DriveExperts, ABadBlockFailsOnlyTheRequestThatNeedsIt) {
  const std::string faulty = built("lib/test-plugins/faulty-storage-mmap.so");
  const std::vector<Request> requests{random_prompt(1, 1, 1), random_prompt(1, 1, 2)};
  Engine whole(with_room(511, 512));
  const Output spared = generate(whole, requests[0]);
  const std::vector<bool> first = whole.totals().experts.touched;
  generate(whole, requests[1]);
  const std::vector<bool>& both = whole.totals().experts.touched;
  const auto bad = static_cast<ExpertId>(
      both.rend() - std::mismatch(both.rbegin(), both.rend(), first.rbegin()).first - 1);
  const Extent extent = whole.executor().memory().store().layer_of(bad).extent(bad, 1);

  for (const auto& [how, message] : {std::pair("", "bad block"), {"lose", "has not returned"}}) {
    Engine engine(with_room(4, 8, {{"tiers.storage", "{plugin: '" + faulty + "', timeout: 0.5}"}}));
    load(engine);
    engine.runtime().plugins().create(
        choose_plugin(faulty, {{"fail", how}, {"bad_byte", std::to_string(extent.offset + 9)}}));
    Generator generator(engine);
    std::vector<Ending> endings(2);
    for (const Request& request : requests) generator.submit(request);
    while (!generator.idle()) {
      for (const Output& output : generator.step())
        endings.at(output.request - 1) = output.ending.value();
    }
    EXPECT_EQ(endings[0].logits_hash, spared.ending->logits_hash);
    EXPECT_THAT(endings[1].error, testing::HasSubstr(message));
    EXPECT_EQ(generate(generator, {requests[0]})[0].ending->logits_hash,
              spared.ending->logits_hash);
  }
}

TEST_F(DriveExperts, APinnedExpertWhoseReadFailedKeepsItsSlotWhenItsOtherCopyMakesWay) {
  const std::string faulty = built("lib/test-plugins/faulty-storage-mmap.so");
  for (const auto& [pinned, leaving] :
       {std::pair(Tier::device, Tier::ram), {Tier::ram, Tier::device}}) {
    Engine engine(with_room(4, 8, {{"tiers.storage.plugin", faulty}}));
    load(engine);
    WeightStore& store = engine.executor().memory().store();
    for (ExpertId id = 0; id < store.experts(); ++id) {
      for (const Tier tier : {Tier::device, Tier::ram}) store.evict(id, tier);
    }
    engine.runtime().plugins().create(choose_plugin(faulty, {{"fail", "submit"}}));
    const ExpertId id = 7;
    ASSERT_TRUE(store.request(id, Tier::device));
    EXPECT_THROW(store.pin({&id, 1}, pinned), Failure);

    store.evict(id, leaving);
    ASSERT_TRUE(store.holds(id, pinned));
    EXPECT_THROW(store.pin({&id, 1}, pinned), Failure);
  }
}

class WarmStart : public DriveExperts {
 protected:
  WarmStart() { setenv("XDG_CACHE_HOME", folder.path().c_str(), 1); }
  ~WarmStart() override { setenv("XDG_CACHE_HOME", usual_.c_str(), 1); }

  // The bytes that a new process needs from the drive for the same text.
  uint64_t missed_bytes() {
    Engine engine(with_room(60, 140, {{"tiers.warm_start", "true"}}));
    identity = engine.identity();
    engine.load();
    engine.finish_loading();
    engine.totals() = {};
    decode(engine, 1);
    const uint64_t missed = engine.totals().bytes[Tier::storage];
    decode(engine, 1);
    return missed;
  }
  uint64_t identity = 0;

 private:
  std::string usual_ = cache_path("").parent_path().parent_path();
};

TEST_F(WarmStart, FillsTheCachesWithWhatTheLastRunChose) {
  EXPECT_GT(missed_bytes(), 0);
  EXPECT_EQ(missed_bytes(), 0);
}

TEST_F(WarmStart, IgnoresAFileThatIsDamagedOrForeign) {
  missed_bytes();
  ASSERT_EQ(load_popularity(identity, 512).size(), 512);
  const std::filesystem::path file = cache_path(popularity_file_name(identity));
  const std::string good = read_file(file);
  const auto changed = [&](const char* key, const nlohmann::json& value) {
    nlohmann::json stored = nlohmann::json::parse(good);
    stored[nlohmann::json::json_pointer(key)] = value;
    return stored.dump();
  };
  for (const std::string& text :
       {good.substr(0, good.size() / 2), std::string("[]"), changed("/model", "0123456789abcdef"),
        changed("/version", 2), changed("/shares/3", -1), changed("/shares/512", 0)}) {
    write_file(file, text);
    EXPECT_THAT(load_popularity(identity, 512), testing::IsEmpty());
  }
  EXPECT_GT(missed_bytes(), 0);
}

TEST_F(WarmStart, ReadsVersion1) {
  std::filesystem::create_directories(cache_path("experts"));
  std::filesystem::copy(source_root() / "tests/weights/popularity1.json",
                        cache_path(popularity_file_name(0xabc)));
  EXPECT_THAT(load_popularity(0xabc, 4), testing::ElementsAre(0.5F, 0, 1, 1.25e-05F));
}

}  // namespace
}  // namespace spillway::test
