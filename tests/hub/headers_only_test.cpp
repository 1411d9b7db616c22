// The commands that need no weights, for a model that is only on the hub.
#include "fake_hub.hpp"
#include "model/synth.hpp"

namespace spillway::test {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

class HeadersOnly : public FakeHub {
 protected:
  void publish(const std::string& shape) {
    synthesize({.shape = shape, .mix = "F32"}, home_ / "tiny.gguf");
    files_["tiny.gguf"] = read_file(home_ / "tiny.gguf");
  }

  void expect_as_from_disk(const std::string& words, const std::string& path) {
    EXPECT_EQ(output_of(words + " -m hf:acme/tiny"), output_of(words + " -m " + path));
    EXPECT_THAT(cached_files(), IsEmpty());
  }

  const std::string plan_ = "plan --json --gpu rtx3090 --ram 8GiB --set tiers.device.weights=1MB";
};

TEST_F(HeadersOnly, APlanIsThatOfTheFileAndOnlyItsFirstMebibyteIsRead) {
  for (const char* shape : {"tiny-llama", "tiny-qwen3moe"}) {
    publish(shape);
    ASSERT_GT(files_["tiny.gguf"].size(), 4 * MiB);
    expect_as_from_disk(plan_, "tiny.gguf");
  }
  ASSERT_EQ(store_.requests().size(), 2);
  for (const Request& request : store_.requests()) {
    EXPECT_EQ(request.header("Range"), "bytes=0-1048575");
  }
}

TEST_F(HeadersOnly, SafetensorsArePlannedAndTokenizedToo) {
  const std::filesystem::path folder = source_root() / "tests/oracle/fixtures/mistral";
  add_folder(folder);
  std::filesystem::copy(folder, home_ / "folder");
  for (const std::string& words : {plan_, std::string("tokenize -p 'Once upon a time'")}) {
    EXPECT_EQ(output_of(words + " -m hf:acme/tiny"), output_of(words + " -m folder"));
  }
  // The cache may hold the index, which names the shards.
  EXPECT_LE(cached_files().size(), 1);
}

TEST_F(HeadersOnly, TokensAreThoseOfTheFile) {
  publish("tiny-llama");
  expect_as_from_disk("tokenize -p 'Once upon a time'", "tiny.gguf");
}

TEST_F(HeadersOnly, TheSpeedOfADriveThatHoldsNothingYetIsSaidToBeAssumed) {
  publish("tiny-llama");
  EXPECT_THAT(output_of("plan -m hf:acme/tiny --set kernels.device.plugin=kernels-cpu "
                        "--set tiers.device.weights=0 --set tiers.host.weights=0"),
              HasSubstr("drive 3.5"));
  EXPECT_THAT(read_file(home_ / "err"), HasSubstr("assumed, not measured"));
}

TEST_F(HeadersOnly, ACachedCopyServesWithOrWithoutTheHub) {
  publish("tiny-llama");
  fetch();
  const std::string expected = output_of(plan_ + " -m tiny.gguf");
  EXPECT_EQ(output_of(plan_ + " -m hf:acme/tiny"), expected);
  meddle_with_hub_ = [](const Request&, Reply& reply) { reply = {500}; };
  EXPECT_EQ(output_of(plan_ + " -m hf:acme/tiny"), expected);
  EXPECT_EQ(store_.requests().size(), 1);
}

TEST_F(HeadersOnly, APlanIsOfTheQuantThatWouldRunAndNotOfAnotherInTheCache) {
  publish("tiny-qwen3moe");
  files_["tiny-Q8_0.gguf"] = files_["tiny.gguf"];
  fetch("Q8_0");
  publish("tiny-llama");
  files_["tiny-Q4_K_M.gguf"] = files_["tiny.gguf"];
  EXPECT_EQ(output_of(plan_ + " -m hf:acme/tiny"), output_of(plan_ + " -m tiny.gguf"));
}

TEST_F(HeadersOnly, ASkipPolicyGetsTheWeights) {
  publish("tiny-llama");
  output_of("plan -m hf:acme/tiny --set kernels.device.plugin=kernels-cpu --skip-threshold 1");
  EXPECT_THAT(cached_files(), testing::Contains("blobs/" + hash_of("tiny.gguf")));
}

}  // namespace
}  // namespace spillway::test
