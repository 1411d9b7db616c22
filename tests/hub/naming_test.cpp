#include <cstdlib>

#include "hub/hub.hpp"
#include "hub/listing.hpp"
#include "support/files.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

Selection choose(const std::string& quant, const std::vector<std::string>& paths) {
  Listing listing;
  for (const std::string& path : paths) listing.files[path] = {path};
  return select_files({"acme/tiny", quant}, listing, nullptr);
}

TEST(Naming, ANameHasAnOwnerARepositoryAndPerhapsAQuant) {
  EXPECT_EQ(ModelName::parse("hf:Qwen/Qwen2.5-7B_x").repository, "Qwen/Qwen2.5-7B_x");
  EXPECT_EQ(ModelName::parse("hf:a/b").quant, "");
  EXPECT_EQ(ModelName::parse("hf:a/b:Q8_0/c.gguf").quant, "Q8_0/c.gguf");
  for (const std::string bad : {"hf:", "hf:a", "hf:a/", "hf:/b", "hf:a/b/c", "hf:../b", "hf:a/b?c",
                                "hf:a--b/c", "hf:a/b c"}) {
    EXPECT_THAT(refusal_of([&] { ModelName::parse(bad); }), has_all({bad, "hf:owner/repo"}));
  }
}

TEST(Naming, AQuantMatchesAsAWholeWordInAnyCase) {
  const std::vector<std::string> paths = {
      "m-BF16.gguf",   "big-m-F16.gguf",      "mmproj-F16.gguf", "m-IQ4_K_M.gguf",
      "m.q4_k_m.gguf", "m-UD-Q4_K_M.gguf",    "m-Q6_K_L.gguf",   "big-m-Q6_K.gguf",
      "m-Q8_0.gguf",   "m-Q4_K_M.gguf.sha256"};
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "m.q4_k_m.gguf"},       {"Q4_K_M", "m.q4_k_m.gguf"},
      {"f16", "big-m-F16.gguf"},   {"UD-Q4_K_M", "m-UD-Q4_K_M.gguf"},
      {"Q6_K", "big-m-Q6_K.gguf"}, {"m-Q8_0.gguf", "m-Q8_0.gguf"}};
  for (const auto& [quant, expected] : cases) EXPECT_EQ(choose(quant, paths).entry, expected);
  EXPECT_THAT(refusal_of([&] { choose("Q4_K", paths); }), has_all({"no Q4_K", "m-Q8_0.gguf"}));
}

TEST(Naming, WithoutAQuantTheNearestToTheUsualOneIsTaken) {
  EXPECT_EQ(choose("", {"m-f16.gguf", "m-q8_0.gguf"}).entry, "m-q8_0.gguf");
  EXPECT_EQ(choose("", {"only.gguf", "README.md"}).entry, "only.gguf");
  EXPECT_THAT(refusal_of([] { choose("", {"a.gguf", "b.gguf"}); }), has_all({"a.gguf", "b.gguf"}));
}

TEST(Naming, ARepositoryWithoutTheWholeModelIsRefused) {
  EXPECT_THAT(refusal_of([] {
                choose("", {"m-00001-of-00003.gguf", "m-00003-of-00003.gguf"});
              }),
              has_all({"m-00002-of-00003.gguf"}));
  const std::vector<std::string> folder = {"config.json", "model.safetensors"};
  EXPECT_THAT(refusal_of([&] { choose("", folder); }), has_all({"tokenizer.json"}));
  EXPECT_THAT(refusal_of([&] { choose("Q8_0", folder); }), has_all({"Leave out :Q8_0"}));
}

TEST(Naming, TheEnvironmentMeansWhatItMeansToHuggingFacesTools) {
  const TemporaryFolder home;
  for (const char* name : {"HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME",
                           "HF_TOKEN", "HF_TOKEN_PATH", "HF_ENDPOINT", "HF_HUB_OFFLINE",
                           "HF_HUB_DISABLE_IMPLICIT_TOKEN", "HUGGING_FACE_HUB_TOKEN"}) {
    unsetenv(name);
  }
  const auto with = [](const char* name, const std::string& value) {
    setenv(name, value.c_str(), 1);
    return HubSettings::from_environment();
  };
  EXPECT_EQ(with("HOME", home.path()).cache, home / ".cache/huggingface/hub");
  EXPECT_EQ(with("XDG_CACHE_HOME", home / "x").cache, home / "x/huggingface/hub");
  write_file(home / "token", "\xEF\xBB\xBFhf_saved\r\n");
  EXPECT_EQ(with("HF_HOME", "~").cache, home / "hub");
  EXPECT_EQ(with("HF_HUB_CACHE", "~/models").cache, home / "models");
  EXPECT_EQ(with("HF_HUB_CACHE", "$HOME/${HF_HOME}x/$UNSET_/${HOME/$").cache,
            home / "~x/$UNSET_/${HOME/$");
  EXPECT_EQ(with("HF_TOKEN", "").token, "hf_saved");
  EXPECT_EQ(with("HUGGING_FACE_HUB_TOKEN", "hf_older").token, "hf_older");
  EXPECT_THAT(refusal_of([&] { with("HF_TOKEN", "a\r\nb"); }), has_all({"HF_TOKEN", "line break"}));
  EXPECT_EQ(with("HF_TOKEN", " hf_given\n").token, "hf_given");
  EXPECT_THAT(refusal_of([&] { with("HF_HUB_ETAG_TIMEOUT", "5m"); }), has_all({"5m", "seconds"}));
  EXPECT_EQ(with("HF_HUB_ETAG_TIMEOUT", "7").list_timeout.count(), 7);
  EXPECT_EQ(with("HF_HUB_DOWNLOAD_TIMEOUT", "300").download_timeout.count(), 300);
  EXPECT_EQ(with("HF_HUB_DISABLE_IMPLICIT_TOKEN", "ON").token, "");
  EXPECT_TRUE(with("TRANSFORMERS_OFFLINE", "1").offline);
  EXPECT_TRUE(with("HF_HUB_OFFLINE", "True").offline);
  EXPECT_FALSE(with("HF_HUB_OFFLINE", "0").offline);
  EXPECT_THAT(refusal_of([&] { with("HF_ENDPOINT", "mirror"); }), has_all({"HF_ENDPOINT"}));
  EXPECT_EQ(with("HF_ENDPOINT", "http://127.0.0.1/hub/").endpoint, "http://127.0.0.1/hub");
}

}  // namespace
}  // namespace spillway::test
