// `spillway models pull`, and llama.cpp's flags for the hub.
#include "base/error.hpp"
#include "fake_hub.hpp"
#include "model/synth.hpp"

namespace spillway::test {
namespace {

class Pull : public FakeHub {
 protected:
  // Each repository's name and bytes, and then any complaints.
  std::string as_huggingface_hub_sees_it() const {
    const std::string command = fmt::format(
        "'{}' -c 'import huggingface_hub, sys; cache = "
        "huggingface_hub.scan_cache_dir(sys.argv[1]); "
        "print(*((each.repo_id, each.size_on_disk) for each in cache.repos), cache.warnings)' '{}' "
        ">'{}'",
        python_.string(), settings_.cache.string(), (home_ / "scan").string());
    EXPECT_EQ(std::system(command.c_str()), 0);
    return read_file(home_ / "scan");
  }

  const std::filesystem::path python_ = source_root() / ".venv/bin/python";
};

TEST_F(Pull, WhatIsPulledAndRemovedIsWhatHuggingFacesOwnToolsSee) {
  REQUIRE_OR_SKIP(exists(python_), "the tests' Python packages");
  files_ = {{"tiny-Q4_K_M.gguf", noise(1000)},
            {"Q8_0/tiny-Q8_0-00001-of-00002.gguf", noise(200)},
            {"Q8_0/tiny-Q8_0-00002-of-00002.gguf", noise(30)}};
  EXPECT_THAT(output_of("models pull hf:acme/tiny"),
              testing::EndsWith(commit_ + "/tiny-Q4_K_M.gguf\n"));
  EXPECT_THAT(output_of("models pull acme/tiny:q8_0 --json"),
              testing::HasSubstr(R"("name":"hf:acme/tiny:Q8_0","bytes":230)"));
  EXPECT_EQ(as_huggingface_hub_sees_it(), "('acme/tiny', 1230) []\n");
  output_of("models rm -y hf:acme/tiny:Q4_K_M");
  EXPECT_EQ(as_huggingface_hub_sees_it(), "('acme/tiny', 230) []\n");
  output_of("models rm -y hf:acme/tiny");
  EXPECT_EQ(as_huggingface_hub_sees_it(), "[]\n");
}

TEST_F(Pull, ItTakesTheNewestVersionAndFailsWithoutTheHub) {
  files_ = {{"tiny.gguf", "old"}};
  output_of("models pull hf:acme/tiny");
  commit_ = std::string(40, 'b');
  files_ = {{"tiny.gguf", "new"}};
  output_of("models pull hf:acme/tiny");
  EXPECT_EQ(read_file(in_cache("snapshots/" + commit_ + "/tiny.gguf")), "new");
  meddle_with_hub_ = [](const Request&, Reply& reply) { reply = {401}; };
  EXPECT_EQ(output_of("models pull hf:acme/tiny", 2), "");
}

TEST_F(Pull, LlamaCppsFlagsNameTheRepositoryTheFileAndTheToken) {
  synthesize({.shape = "tiny-llama"}, home_ / "tiny.gguf");
  files_ = {{"tiny-Q8_0.gguf", read_file(home_ / "tiny.gguf")}, {"tiny-Q4_K_M.gguf", "no model"}};
  const std::string ids = output_of("tokenize -p Hi -m tiny.gguf");
  EXPECT_EQ(output_of("tokenize -p Hi -hf acme/tiny:Q8_0"), ids);
  EXPECT_THAT(hub_.requests("Bearer hf_given"), testing::IsEmpty());
  EXPECT_EQ(output_of("tokenize -p Hi -hff tiny-Q8_0.gguf -hf acme/tiny:Q4_K_M -hft hf_given"),
            ids);
  EXPECT_THAT(hub_.requests("Bearer hf_given"), testing::Not(testing::IsEmpty()));
  const size_t asked = hub_.requests().size();
  output_of("tokenize -p Hi -hf acme/tiny:Q8_0 --offline", 2);
  EXPECT_EQ(hub_.requests().size(), asked);
}

}  // namespace
}  // namespace spillway::test
