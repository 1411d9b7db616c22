#include <cstring>

#include "helpers.hpp"

namespace spillway::test {
namespace {

namespace fs = std::filesystem;

std::string shard_name(int number) { return fmt::format("formats-0000{}-of-00003.gguf", number); }
fs::path fixture_shard(int number) {
  return source_root() / "tests/model/fixtures" / shard_name(number);
}

template <class... Numbers>
std::string packed(Numbers... numbers) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&numbers), sizeof numbers), ...);
  return bytes;
}
std::string packed_text(const std::string& text) { return packed(text.size()) + text; }
std::string file_start(uint64_t tensors, uint64_t keys, uint32_t version = 3) {
  return "GGUF" + packed(version, tensors, keys);
}
std::string tensor_entry(const std::string& name, uint64_t columns, uint64_t rows, uint32_t type,
                         uint64_t offset) {
  return packed_text(name) + packed(2U, columns, rows, type, offset);
}

TEST(Gguf, ReadsEveryKindOfValueThatTheGgufPackageWrites) {
  FileSource source;
  const Metadata metadata = read_model_files(source, fixture_shard(1)).metadata;
  const Metadata::Entries expected = {{"u8", 200},
                                      {"i8", -100},
                                      {"u16", 60000},
                                      {"i16", -30000},
                                      {"u32", 4294967295},
                                      {"i32", -2000000000},
                                      {"u64", int64_t{1} << 40},
                                      {"i64", -(int64_t{1} << 40)},
                                      {"f32", 0.5},
                                      {"f64", 0.1},
                                      {"flag", true},
                                      {"text", std::string("Việt")},
                                      {"integers", Metadata::Integers{1, -2, 3}},
                                      {"reals", Metadata::Reals{0.25, -1.5}},
                                      {"flags", Metadata::Integers{1, 0}},
                                      {"texts", Metadata::Texts{"a", "", "bc"}}};
  for (const auto& [key, value] : expected) EXPECT_TRUE(metadata.entries().at(key) == value) << key;
  EXPECT_EQ(metadata.get<double>("u8"), 200.0);
  EXPECT_FALSE(metadata.find<bool>("absent"));
  EXPECT_THAT(refusal_of([&] { metadata.get<bool>("absent"); }),
              has_all({shard_name(1), "absent"}));
  EXPECT_THAT(refusal_of([&] { metadata.find<int64_t>("f32"); }),
              has_all({"f32 is a real number, but must be an integer"}));
}

TEST(Gguf, EachLinearWeightTypeDecodesAsTheGgufPackageDecodesIt) {
  FileSource source;
  ModelFiles files = read_model_files(source, fixture_shard(1));
  spw::LinearFormats::for_each([&](auto block) {
    const std::string name(decltype(block)::name);
    const Tensor& tensor = tensor_named(files, name);
    EXPECT_EQ(tensor.type, decltype(block)::type);
    const Tensor& decoded = tensor_named(files, name + ".decoded");
    std::vector<float> expected(1024);
    source.read(decoded.shard, decoded.offset, std::as_writable_bytes(std::span(expected)));
    EXPECT_EQ(decode_tensor(source, tensor), expected) << name;
  });
}

TEST(Gguf, AnyShardLoadsThemAllThoughTheFirstHasNoTensors) {
  for (const int named : {1, 2, 3}) {
    FileSource source;
    const ModelFiles files = read_model_files(source, fixture_shard(named));
    EXPECT_EQ(files.tensors.size(), 26);
    EXPECT_TRUE(files.metadata.contains("text"));
    ASSERT_EQ(files.shards.size(), 3);
    EXPECT_EQ(files.shards[2].path, fixture_shard(3));
    EXPECT_EQ(files.tensors.back().shard, files.shards[2].id);
  }
}

TEST(Gguf, AMissingSwappedOrRenamedShardIsNamed) {
  const TemporaryFolder folder;
  fs::copy(fixture_shard(1), folder.path());
  fs::copy(fixture_shard(2), folder.path());
  EXPECT_THAT(refusal_of_file(folder / shard_name(1)), has_all({"shard 3 of 3", shard_name(3)}));
  fs::copy(fixture_shard(2), folder / shard_name(3));
  EXPECT_THAT(refusal_of_file(folder / shard_name(1)), has_all({shard_name(3), "not shard 3"}));
  fs::copy(fixture_shard(1), folder / "model.gguf");
  EXPECT_THAT(refusal_of_file(folder / "model.gguf"), has_all({"Rename", "-00001-of-00003.gguf"}));
}

TEST(Gguf, AVocabularyLoadsInAFewLargeReadsButIsNoModel) {
  REQUIRE_TEST_DATA();
  const fs::path path = data_file("vocab/ggml-vocab-llama-bpe.gguf");
  FileSource source;
  const ModelFiles files = read_model_files(source, path);
  EXPECT_EQ(files.metadata.get<Metadata::Texts>("tokenizer.ggml.tokens").size(), 128256);
  EXPECT_LE(source.reads, (fs::file_size(path) >> 20) + 2);
  EXPECT_THAT(refusal_of_file(path), has_all({"no weights"}));
}

TEST(Gguf, ASizeThatIsOnlyAnUpperBoundGivesTheSameTable) {
  const SyntheticModel model("tiny-qwen3");
  FileSource drive;
  drive.slack_bytes = uint64_t{1} << 40;
  const ModelFiles files = read_model_files(drive, model.path);
  EXPECT_EQ(files.shards.at(0).bytes, fs::file_size(model.path));
  EXPECT_EQ(files.tensors.back().offset, model.files.tensors.back().offset);
  EXPECT_EQ(drive.reads, 1);
}

TEST(Gguf, Version2WithItsOwnAlignmentAndTensorsBeyond32BitsIsRead) {
  const TemporaryFolder folder;
  constexpr uint64_t rows = uint64_t{1} << 20;
  constexpr uint64_t large_bytes = rows * 8192 * 2;
  write_file(folder / "m", file_start(2, 1, 2) + packed_text("general.alignment") +
                               packed(4U, 4096U) +
                               tensor_entry("after", 32, 3, SPW_TYPE_Q8_0, large_bytes) +
                               tensor_entry("large", 8192, rows, SPW_TYPE_F16, 0));
  fs::resize_file(folder / "m", 4096 + large_bytes + 3 * 34);
  FileSource source;
  ModelFiles files = read_model_files(source, folder / "m");
  EXPECT_EQ(tensor_named(files, "large").bytes(), large_bytes);
  EXPECT_EQ(tensor_named(files, "after").offset, 4096 + large_bytes);
}

TEST(Gguf, NestedListsAndAnyAlignmentThatTheSpecificationAllowsAreRead) {
  const TemporaryFolder folder;
  const std::string nested = packed(9U, 9U, uint64_t{2}) + packed(2U, uint64_t{2}, 7U) +
                             packed(8U, uint64_t{1}) + packed_text("a");
  const std::string header = file_start(1, 2) + packed_text("maker.table") + nested +
                             packed_text("general.alignment") + packed(4U, 1000U) +
                             tensor_entry("t", 8, 1, SPW_TYPE_F32, 2000);
  write_file(folder / "m", header + std::string(4096, 'x'));
  FileSource source;
  EXPECT_EQ(read_model_files(source, folder / "m").tensors.at(0).offset, 3000);
}

TEST(Gguf, AFileCutAnywhereIsRefusedAsCutShort) {
  const SyntheticModel model("tiny-qwen2");
  const uint64_t size = fs::file_size(model.path);
  fs::resize_file(model.path, size - 1);
  EXPECT_THAT(refusal_of_file(model.path),
              has_all({"cut short", fmt::format("output.weight ends at byte {}", size)}));
  for (uint64_t cut = size / 2; cut >= 4; cut = cut * 7 / 8) {
    fs::resize_file(model.path, cut);
    EXPECT_THAT(refusal_of_file(model.path), has_all({model.path, "cut short"})) << cut;
  }
}

TEST(Gguf, AnUnsupportedTypeInTheLastLayerIsNamedBeforeAnyWeightIsRead) {
  const SyntheticModel model("tiny-llama", "F32");
  std::string bytes = read_file(model.path);
  const std::string name = "blk.3.ffn_down.weight";
  bytes.replace(bytes.find(name) + name.size() + 4 + 2 * 8, 4, packed(35U));
  write_file(model.path, bytes);
  FileSource source;
  EXPECT_THAT(refusal_of([&] { read_model_files(source, model.path); }), has_all({name, "TQ2_0"}));
  EXPECT_EQ(source.reads, 1);
}

TEST(Gguf, AFileThatIsNoModelOrHasAnAbsurdHeaderIsRefusedSayingWhy) {
  constexpr uint64_t huge = ~uint64_t{0};
  const std::string one_key = file_start(0, 1) + packed_text("k");
  const std::string flag_key = packed_text("k") + packed(7U, true);
  const std::string data(1024, 'x');
  std::string lists_in_lists;
  for (int level = 0; level < 64; ++level) lists_in_lists += packed(9U, uint64_t{1});
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "is empty"},
      {std::string(4096, '\0'), "unfinished download"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"},
      {"<!DOCTYPE html><html>", "web page"},
      {"\xEF\xBB\xBF\r\n<html lang=en>", "web page"},
      {"Entry not found\x1B[0m", "not a GGUF file: it starts with \"Entry not found?[0m\""},
      {file_start(0, 0, 1), "version 1"},
      {file_start(0, 0, 4), "version 4"},
      {file_start(0, 0, 0x03000000), "big-endian"},
      {file_start(huge, 0), "18446744073709551615 tensors, and the limit is 262144"},
      {file_start(0, 65537), "65537 keys, and the limit is 65536"},
      {file_start(0, 1) + packed(uint64_t{65536}), "bytes in a key, and the limit is 65535"},
      {file_start(1, 0) + packed(uint64_t{65}), "tensor's name, and the limit is 64"},
      {one_key + packed(8U, huge), "past the limit of 64"},
      {one_key + packed(9U, 8U, huge / 8 + 2), "in k take its lists past the limit of 4194304"},
      {one_key + packed(9U) + lists_in_lists, "limit of 64 levels"},
      {one_key + packed(7U, uint8_t{2}), "k holds a flag of 2"},
      {one_key + packed(9U, 7U, uint64_t{1}, uint8_t{255}), "k holds a flag of 255"},
      {file_start(0, 1) + packed_text("general.quantization_version") + packed(4U, 3U),
       "quantization_version is 3"},
      {file_start(0, 1) + packed_text("general.alignment") + packed(4U, 12U), "alignment is 12"},
      {one_key + packed(13U), "type 13"},
      {file_start(0, 2) + flag_key + flag_key, "\"k\" twice"},
      {file_start(0, 1) + packed_text("general.alignment") + packed(4U, 0U), "alignment is 0"},
      {file_start(0, 2) + packed_text("split.count") + packed(4U, 1001U) + packed_text("split.no") +
           packed(4U, 0U),
       "the limit is 1000 shards"},
      {file_start(1, 0) + packed_text("t") + packed(5U), "5 dimensions in t"},
      {file_start(1, 0) + tensor_entry("t", 1ULL << 32, 1ULL << 32, 0, 0),
       "dimension of 4294967296"},
      {file_start(1, 0) + tensor_entry("t", 0, 1, 0, 0), "dimension of 0"},
      {file_start(1, 0) + tensor_entry("t", 32, 1, 0xFFFFFFFF, 0), "type number 4294967295"},
      {file_start(1, 0) + tensor_entry("t", 288, 1, SPW_TYPE_Q4_K, 0), "blocks of 256"},
      {file_start(1, 0) + tensor_entry("t", 8, 1, 0, 4) + data, "no multiple of 32"},
      {file_start(1, 0) + tensor_entry("t", 8, 1, 0, huge - 31) + data, "t starts at byte 18446"},
      {file_start(2, 0) + tensor_entry("a", 16, 1, 0, 0) + tensor_entry("b", 8, 1, 0, 32) + data,
       "b overlaps a"},
      {file_start(2, 0) + tensor_entry("a", 8, 1, 0, 0) + tensor_entry("a", 8, 1, 0, 32) + data,
       "tensor a twice"},
  };
  const TemporaryFolder folder;
  for (const auto& [content, message] : cases) {
    write_file(folder / "bad.gguf", content);
    EXPECT_THAT(refusal_of_file(folder / "bad.gguf"), has_all({"bad.gguf", message}));
  }
}

}  // namespace
}  // namespace spillway::test
