// Cached state in a directory: whatever befalls its files, a request gets the right logits.

#include "../oracle/rewritten_gguf.hpp"
#include "conversations.hpp"
#include "state/state_directory.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> page_files(const TemporaryFolder& folder) {
  std::vector<fs::path> paths;
  for (const auto& entry : fs::recursive_directory_iterator(folder.path())) {
    if (entry.path().extension() == ".page") paths.push_back(entry.path());
  }
  std::ranges::sort(paths);
  return paths;
}

uint64_t bytes_of_files(const TemporaryFolder& folder) {
  uint64_t bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator(folder.path())) {
    if (entry.is_regular_file()) bytes += entry.file_size();
  }
  return bytes;
}

// Of a run of its own, whose logits must be those of a run without a directory.
uint64_t cached_in_new_run(const Pipeline& pipeline, const RuntimeOptions& options,
                           const Request& request) {
  Engine engine(pipeline, options);
  Engine plain(pipeline);
  const Ending ending = generate(engine, request).ending.value();
  EXPECT_EQ(ending.logits_hash, generate(plain, request).ending->logits_hash);
  return ending.cached_tokens;
}

class CacheDirectories : public Stories {
 protected:
  uint64_t cached(const Request& request = random_prompt(200, 3), uint64_t most_bytes = GiB) {
    return cached_in_new_run(story_pipeline("stories260K"), kept_in(folder_, most_bytes), request);
  }

  TemporaryFolder folder_;
};

TEST_F(CacheDirectories, OnlyItsOwnerCanOpenItsFiles) {
  const mode_t usual = umask(0);
  cached();
  umask(usual);
  ASSERT_EQ(page_files(folder_).size(), 4);
  for (const auto& entry : fs::recursive_directory_iterator(folder_.path())) {
    EXPECT_EQ(entry.status().permissions(), fs::perms(entry.is_directory() ? 0700 : 0600));
  }
  fs::permissions(folder_ / "spillway-state", fs::perms(0755));
  EXPECT_THAT(refusal_of([&] { cached(); }), has_all({"spillway-state", "others can open"}));
}

TEST_F(CacheDirectories, AFileInItsPlaceIsRefused) {
  write_file(folder_ / "spillway-state", "notes");
  EXPECT_THAT(refusal_of([&] { cached(); }), has_all({"--cache-dir", "Not a directory"}));
  EXPECT_EQ(read_file(folder_ / "spillway-state"), "notes");
}

TEST_F(CacheDirectories, ScopesStayApartAndARequestWithoutOneLeavesNothing) {
  const auto cached_in = [&](std::optional<std::string> scope) {
    Request request = random_prompt(200, 3);
    request.cache_scope = std::move(scope);
    return cached(request);
  };
  EXPECT_EQ(cached_in(std::nullopt), 0);
  EXPECT_TRUE(page_files(folder_).empty());
  for (const char* scope : {"a", "b", ""}) EXPECT_EQ(cached_in(scope), 0);
  for (const char* scope : {"a", "b", ""}) EXPECT_EQ(cached_in(scope), 199);
  EXPECT_EQ(cached_in(std::nullopt), 0);
}

std::map<fs::path, std::string> page_contents(const TemporaryFolder& folder) {
  std::map<fs::path, std::string> contents;
  for (const fs::path& path : page_files(folder)) {
    contents[path.lexically_relative(folder.path())] = read_file(path);
  }
  return contents;
}

// The other's pages, with drafts in the logs of its recurrent states, are free to be used again.
// With spans, that happens within a pass too.
TEST_F(Stories, AScopesFilesAreTheSameWhateverOtherScopesHaveComputed) {
  for (const char* model : {"gpt-oss", "qwen35moe", "qwen4exp", "glm5-next"}) {
    for (const char* span_tokens : {"1", "auto"}) {
      const auto files_beside = [&](uint32_t others_seed) {
        const TemporaryFolder folder;
        Engine engine(converted_pipeline(model, {{"pass_tokens", "50"},
                                                 {"span_tokens", span_tokens},
                                                 {"tiers.device.experts", "20KiB"},
                                                 {"tiers.host.experts", "20KiB"}}),
                      kept_in(folder));
        std::optional<Generator> generator(engine);
        Request other = random_prompt(400, 1, others_seed);
        other.cache_scope.reset();
        {
          Sequence drafted(engine.executor().cache());
          const std::array<Branch, 2> guesses{{{other.prompt[0], -1}, {other.prompt[1], 0}}};
          engine.executor().run({{{&drafted, std::span(other.prompt).first(45), 1, guesses}}});
        }
        ask(*generator, random_prompt(9, 1, 8));
        generate(*generator, {other, random_prompt(140, 1, 9)});
        ask(*generator, random_prompt(20, 1, 7));
        generator.reset();
        return page_contents(folder);
      };
      SCOPED_TRACE(fmt::format("{}, spans of {}", model, span_tokens));
      // Whether a page stays beside a longer one that begins alike depends on the drive's pace.
      const auto others = files_beside(2);
      int compared = 0;
      for (const auto& [path, content] : files_beside(1)) {
        if (!others.contains(path)) continue;
        EXPECT_TRUE(content == others.at(path)) << path;
        ++compared;
      }
      EXPECT_GE(compared, 5);
    }
  }
}

TEST_F(CacheDirectories, WhateverChangesTheStateIsAMiss) {
  const TemporaryFolder models;
  const Pipeline usual = story_pipeline("stories260K");
  const auto edited = [&](const char* name, const TensorEdit& edit, const Metadata::Entries& keys) {
    Pipeline pipeline = usual;
    pipeline.model = models / name;
    rewrite_gguf(usual.model, pipeline.model, edit, keys);
    return pipeline;
  };
  const TensorEdit unchanged = [](Tensor&, std::string&) {};
  const TensorEdit tuned = [](Tensor& tensor, std::string& bytes) {
    if (tensor.name == "blk.0.attn_k.weight") bytes[1] ^= 1;
  };
  const auto cached_by = [&](const Pipeline& pipeline) {
    return cached_in_new_run(pipeline, kept_in(folder_), random_prompt(200, 3));
  };
  cached();
  EXPECT_EQ(cached_by(edited("copy.gguf", unchanged, {})), 199);
  EXPECT_EQ(cached_by(story_pipeline("stories260K", {{"tiers.device.weights", "0"}})), 199);
  EXPECT_EQ(cached_by(edited("tuned.gguf", tuned, {})), 0);
  EXPECT_EQ(cached_by(edited("rope.gguf", unchanged, {{"llama.rope.freq_base", 500.0}})), 0);
  EXPECT_EQ(cached_by(story_pipeline("stories260K", {{"kv_cache", "q8"}})), 0);
  for (const char* layer : {"1", "2"}) {
    EXPECT_EQ(cached_by(story_pipeline("stories260K", {{"policies.skip.plugin", "skip-policy"},
                                                       {"policies.skip.options.layers", layer}})),
              0);
  }
  write_file(models / "kernels-cpu.so", read_file(built("lib/spillway/kernels-cpu.so")) + "!");
  EXPECT_EQ(
      cached_by(story_pipeline("stories260K", {{"kernels.device.plugin", models / "kernels-cpu.so"},
                                               {"kernels.device.options.threads", "1"}})),
      0);
}

TEST_F(Stories, ADamagedPageIsAMissAndIsWrittenAgain) {
  const std::vector<std::function<void(std::string&)>> damages{
      [](std::string& bytes) { bytes[bytes.size() / 2] ^= 1; },
      [](std::string& bytes) { bytes[8] = 2; },    // the version
      [](std::string& bytes) { bytes[36] ^= 1; },  // how many tokens are logged
      [](std::string& bytes) { bytes.pop_back(); }, [](std::string& bytes) { bytes.clear(); }};
  for (const char* model : {"gpt-oss", "qwen35"}) {
    const TemporaryFolder folder;
    const Pipeline pipeline = converted_pipeline(model);
    const Request request = random_prompt(140, 1);
    const auto cached = [&] { return cached_in_new_run(pipeline, kept_in(folder), request); };
    cached();
    const uint64_t whole = cached();
    ASSERT_GE(whole, 132);
    for (const auto& damage : damages) {
      for (const fs::path& path : page_files(folder)) {
        std::string bytes = read_file(path);
        damage(bytes);
        write_file(path, bytes);
      }
      EXPECT_EQ(cached(), 0) << model;
      // A page beyond the first that was damaged is found out only in a later run.
      for (int run = 0; run < 8 && cached() < whole;) ++run;
      EXPECT_EQ(cached(), whole) << model;
    }
  }
}

TEST_F(CacheDirectories, PagesThatHaveChangedPlacesAreMisses) {
  cached();
  const std::vector<fs::path> paths = page_files(folder_);
  const std::string first = read_file(paths[0]);
  for (size_t i = 0; i < paths.size(); ++i) {
    write_file(paths[i], i + 1 < paths.size() ? read_file(paths[i + 1]) : first);
  }
  EXPECT_EQ(cached(), 0);
}

TEST_F(CacheDirectories, ItStaysWithinItsCapAndRemovesOnlyItsOwnOldestPages) {
  constexpr uint64_t cap = 400 * KiB;  // for eight pages of 40 KiB, with their blocks and folders
  cached(random_prompt(128, 1, 1), cap);
  const std::array foreign{folder_ / "notes", folder_ / "spillway-state/notes",
                           page_files(folder_)[0].parent_path() / "notes"};
  for (const fs::path& path : foreign) write_file(path, "mine");
  for (uint32_t seed = 2; seed < 8; ++seed) {
    EXPECT_EQ(cached(random_prompt(128, 1, seed), cap), 0);
    EXPECT_EQ(cached(random_prompt(128, 1, 2), cap), 127);
    EXPECT_LE(bytes_of_files(folder_), cap);
  }
  EXPECT_EQ(cached(random_prompt(128, 1, 7), cap), 127);
  EXPECT_EQ(cached(random_prompt(128, 1, 1), cap), 0);
  for (const fs::path& path : foreign) EXPECT_EQ(read_file(path), "mine");
}

TEST_F(CacheDirectories, AFullDriveFailsNoRequestAndLeavesNoPartOfAPage) {
  {
    const FileSizeLimit full(20 * KiB);
    EXPECT_EQ(cached(), 0);
  }
  EXPECT_EQ(bytes_of_files(folder_), 0);
  EXPECT_EQ(cached(), 0);
  EXPECT_EQ(cached(), 199);
}

TEST_F(CacheDirectories, AConversationLargerThanItsRamGoesThereAndBack) {
  const Pipeline pipeline = story_pipeline("stories260K", {{"tiers.host.state", "0"}});
  for (const uint64_t expected : {0, 499}) {
    EXPECT_EQ(cached_in_new_run(pipeline, kept_in(folder_), random_prompt(500, 3)), expected);
  }
}

TEST_F(CacheDirectories, AConversationComesBackFromTheDriveBesideARunningStream) {
  const Request request = random_prompt(400, 3);
  cached(request);
  Engine engine(story_pipeline("stories260K"), kept_in(folder_));
  Generator generator(engine);
  const auto outputs = generate(generator, {random_prompt(5, 50, 2), request});
  EXPECT_EQ(outputs[1].ending->cached_from[Tier::storage], 399);
  Engine plain(story_pipeline("stories260K"));
  EXPECT_EQ(outputs[1].ending->logits_hash, generate(plain, request).ending->logits_hash);
}

// tests/state/page-format1.page, which must stay as it is.
TEST(PageFiles, TheFirstFormatIsReadAndWrittenByteForByte) {
  const PageKey key{
      {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}, StateKind::recurrent, {7, 70000, 9}};
  const std::string content = "A page is opaque.";
  const std::string sample = read_file(source_root() / "tests/state/page-format1.page");
  const TemporaryFolder folder;
  StateDirectory directory({folder.path()});
  directory.write(key, 2, std::as_bytes(std::span(content)), StateDirectory::Time::clock::now());
  const fs::path path = page_files(folder).at(0);
  EXPECT_EQ(path, folder /
                      "spillway-state/0102030405060708090a0b0c0d0e0f10.2/"
                      "887764c574764e146e67667504c3ec68.page");
  EXPECT_EQ(read_file(path), sample);

  write_file(path, sample);
  std::string found(content.size(), ' ');
  EXPECT_EQ(directory.read(key, std::as_writable_bytes(std::span(found))), 2);
  EXPECT_EQ(found, content);
}

}  // namespace
}  // namespace spillway::test
