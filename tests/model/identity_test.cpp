#include "model/identity.hpp"

#include <fstream>

#include "helpers.hpp"

namespace spillway::test {
namespace {

class Identity : public testing::Test {
 protected:
  uint64_t identity() {
    return model_identity(model_.files, blocks_, [&](std::span<const ByteRange> ranges) {
      ++batches_;
      for (const ByteRange& range : ranges)
        model_.source.read(range.shard, range.offset, range.out);
    });
  }

  // Doing it twice restores the file.
  void invert(uint64_t offset, uint64_t bytes) {
    std::fstream file(model_.path, std::ios::in | std::ios::out | std::ios::binary);
    std::string content(bytes, '\0');
    file.seekg(static_cast<std::streamoff>(offset)).read(content.data(), std::ssize(content));
    for (char& byte : content) byte = static_cast<char>(~byte);
    file.seekp(static_cast<std::streamoff>(offset)).write(content.data(), std::ssize(content));
  }

  bool notices(uint64_t offset, uint64_t bytes) {
    invert(offset, bytes);
    const uint64_t changed = identity();
    invert(offset, bytes);
    return changed != original_;
  }

  SyntheticModel model_{"tiny-qwen3moe", "Q4_0"};
  std::vector<Block> blocks_ = model_.describe().blocks;
  uint64_t batches_ = 0;
  const uint64_t original_ = identity();
};

TEST_F(Identity, ChangesWithTheEndOfAnyTensor) {
  for (const Tensor& tensor : model_.files.tensors) {
    EXPECT_TRUE(notices(tensor.offset + tensor.bytes() - 1, 1)) << tensor.name;
  }
  EXPECT_EQ(identity(), original_);
}

TEST_F(Identity, ChangesWithAnyOneExpert) {
  const auto experts = model_.files.metadata.get<int64_t>("qwen3moe.expert_count");
  const Tensor& down = tensor_named(model_.files, "blk.1.ffn_down_exps.weight");
  const uint64_t bytes = down.bytes() / experts;
  ASSERT_GT(experts, 4);
  for (int64_t expert = 0; expert < experts; ++expert) {
    EXPECT_TRUE(notices(down.offset + expert * bytes, bytes)) << expert;
  }
}

TEST_F(Identity, ChangesWithMetadataThatChangesAnswersAndWithSkippedBlocks) {
  const Metadata untouched = model_.files.metadata;
  for (const auto& [key, value] :
       Metadata::Entries{{"qwen3moe.rope.freq_base", 123.0},
                         {"tokenizer.chat_template", std::string("{{ messages }}")},
                         {"tokenizer.ggml.suppress_tokens", Metadata::Integers{5}}}) {
    model_.files.metadata.set(key, value);
    EXPECT_NE(identity(), original_) << key;
    model_.files.metadata = untouched;
  }
  blocks_.pop_back();
  EXPECT_NE(identity(), original_);
}

TEST_F(Identity, IgnoresTheNameTheSplitAndTheOrderOfTensors) {
  model_.files.metadata.set("general.name", std::string("renamed"));
  model_.files.metadata.set("split.count", int64_t{3});
  std::ranges::reverse(model_.files.tensors);
  EXPECT_EQ(identity(), original_);
}

TEST_F(Identity, ReadsLittleAndManyRangesAtOnce) {
  const Metadata& metadata = model_.files.metadata;
  const uint64_t experts = metadata.get<int64_t>("qwen3moe.expert_count") *
                           metadata.get<int64_t>("qwen3moe.block_count");
  model_.source.reads = model_.source.bytes_read = batches_ = 0;
  identity();
  EXPECT_LE(model_.source.bytes_read, 4096 * model_.files.tensors.size() + 1024 * experts);
  EXPECT_LE(batches_, 1 + model_.source.reads / 500);
}

}  // namespace
}  // namespace spillway::test
