#include "plugin/pipeline.hpp"

#include "base/units.hpp"
#include "plugin/plugin_loader.hpp"
#include "support/files.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

using testing::ElementsAre;

class PipelineFile : public testing::Test {
 protected:
  Pipeline read(std::string_view text, const std::vector<Override>& overrides = {}) {
    write_file(folder_ / "my.yaml", text);
    return read_pipeline(folder_ / "my.yaml", overrides);
  }
  std::string refusal(std::string_view text) {
    return refusal_of([&] { read(text); });
  }

  TemporaryFolder folder_;
};

TEST_F(PipelineFile, FlagsBeatTheFileWhichBeatsTheDefaults) {
  const Pipeline pipeline = read("context: 512\ntiers: {tile: 16KiB, host: {weights: 1GB}}",
                                 {{"tiers.host.weights", "0"}});
  EXPECT_EQ(pipeline.context, 512);
  EXPECT_EQ(pipeline.tile_bytes, 16384);
  EXPECT_EQ(pipeline.ram_weights, 0);
  EXPECT_EQ(pipeline.device_weights, std::nullopt);
  EXPECT_THAT(pipeline.ram_memory.plugins, ElementsAre("storage-pinned"));
}

TEST_F(PipelineFile, ReadsTheSameWithAByteOrderMarkAndCarriageReturns) {
  const Pipeline pipeline = read("\xEF\xBB\xBFmodel: a b.gguf\r\ntiers:\r\n  vram: 24 GiB\r\n");
  EXPECT_EQ(pipeline.model, folder_ / "a b.gguf");
  EXPECT_EQ(pipeline.vram_of(0), 24 * GiB);
}

TEST_F(PipelineFile, PathsAreRelativeToTheFileOrToTheHomeFolder) {
  const Pipeline pipeline =
      read("model: ~/models/a.gguf\ntiers: {storage: {plugin: [lib/mine.so, storage-mmap]}}");
  EXPECT_EQ(pipeline.model, std::getenv("HOME") + std::string("/models/a.gguf"));
  EXPECT_THAT(pipeline.storage.plugins, ElementsAre(folder_ / "lib/mine.so", "storage-mmap"));
}

TEST_F(PipelineFile, NoneEmptiesASlot) {
  EXPECT_TRUE(read("kernels: {host: {plugin: none}}").cpu_kernels.empty());
}

TEST_F(PipelineFile, AChosenStoragePluginAlsoStreams) {
  EXPECT_FALSE(read("").streaming_storage.empty());
  EXPECT_TRUE(read("tiers: {storage: {plugin: storage-mmap}}").streaming_storage.empty());
}

TEST_F(PipelineFile, AFlagsValueIsNeverReadAsYaml) {
  EXPECT_EQ(read("", {{"model", "a: [b] #c.gguf", "--model"}}).model, "a: [b] #c.gguf");
}

TEST_F(PipelineFile, AnUnknownKeyGetsItsLineAndTheNearestKey) {
  EXPECT_THAT(refusal("context: 8\ntiers:\n  devise: {}\n"),
              has_all({"my.yaml:3", "tiers.devise", "tiers.device"}));
}

TEST_F(PipelineFile, BadValuesAreNamed) {
  EXPECT_THAT(refusal("tiers: {tile: big}"), has_all({"tiers.tile", "big"}));
  EXPECT_THAT(refusal("context: 0"), has_all({"context", "from 1"}));
  EXPECT_THAT(refusal("context: 1\ncontext: 2"), has_all({"twice"}));
  EXPECT_THAT(refusal("tiers: [1"), has_all({"not valid YAML"}));
  EXPECT_THAT(refusal("tiers:\n\tram: 1G\n\tvram: 1G"), has_all({"my.yaml:", "tabs"}));
  EXPECT_THAT(refusal("model:\u00A0a.gguf\ncontext: 8"), has_all({"my.yaml:", "no-break"}));
  EXPECT_THAT(refusal("kernels: {host: {share: .nan}}"), has_all({"share"}));
}

TEST_F(PipelineFile, SizeAndNestingHaveLimits) {
  EXPECT_THAT(refusal(std::string(MiB, '#')), has_all({"larger"}));
  EXPECT_THAT(refusal(std::string(100'000, '[')), has_all({"my.yaml"}));
}

TEST_F(PipelineFile, UnknownPluginsAndOptionsGetTheNearestName) {
  const auto refusal_of_slot = [&](std::string_view text) {
    return refusal_of([&] { PluginLoader().validate(read(text).storage); });
  };
  EXPECT_THAT(refusal_of_slot("tiers: {storage: {plugin: storage-map}}"),
              has_all({"storage-map", "storage-mmap"}));
  EXPECT_THAT(refusal_of_slot("tiers: {storage: {options: {thread: 2}}}"),
              has_all({"options.thread", "threads"}));
}

TEST(Configs, EachIsAValidPipeline) {
  int count = 0;
  for (const auto& file : std::filesystem::directory_iterator(source_root() / "configs")) {
    if (file.path().extension() != ".yaml") continue;
    EXPECT_NO_THROW(read_pipeline(file)) << file;
    ++count;
  }
  EXPECT_GT(count, 1);
}

TEST(Sizes, AreReadAsPeopleWriteThem) {
  EXPECT_EQ(parse_size("0"), 0);
  EXPECT_EQ(parse_size("200KiB"), 204800);
  EXPECT_EQ(parse_size("1.5 GB"), 1'500'000'000);
  EXPECT_EQ(parse_size("24G"), 25'769'803'776);
  EXPECT_EQ(parse_size("24gib"), 25'769'803'776);
  for (const char* bad : {"", "GiB", "-1", "1 XB", "nan", "1e30GiB"}) {
    EXPECT_EQ(parse_size(bad), std::nullopt) << bad;
  }
}

}  // namespace
}  // namespace spillway::test
