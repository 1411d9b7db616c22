#include <cstdlib>

#include "hub/hub.hpp"
#include "hub/listing.hpp"
#include "support/files.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

TEST(Naming, ANameHasAnOwnerARepositoryAndPerhapsAQuant) {
  EXPECT_EQ(ModelName::parse("hf:Qwen/Qwen2.5-7B_x").repository, "Qwen/Qwen2.5-7B_x");
  EXPECT_EQ(ModelName::parse("hf:a/b").quant, "");
  EXPECT_EQ(ModelName::parse("hf:a/b:Q8_0/c.gguf").quant, "Q8_0/c.gguf");
  for (const std::string bad : {"hf:", "hf:a", "hf:a/", "hf:/b", "hf:a/b/c", "hf:../b", "hf:a/b?c",
                                "hf:a--b/c", "hf:a/b c"}) {
    EXPECT_THAT(refusal_of([&] { ModelName::parse(bad); }), has_all({bad, "hf:owner/repo"}));
  }
}

TEST(Naming, ARevisionFollowsTheRepositoryOrTheQuant) {
  for (const char* text : {"hf:a/b@refs/pr/1:Q8_0", "hf:a/b:Q8_0@refs/pr/1"}) {
    const ModelName name = ModelName::parse(text);
    EXPECT_EQ(name.repository, "a/b");
    EXPECT_EQ(name.revision, "refs/pr/1");
    EXPECT_EQ(name.quant, "Q8_0");
  }
  EXPECT_EQ(ModelName::parse("hf:a/b:c@d.gguf").quant, "c@d.gguf");
  for (const std::string bad : {"hf:a/b@", "hf:a/b@../c", "hf:a/b@/c", "hf:a/b@c d"}) {
    EXPECT_THAT(refusal_of([&] { ModelName::parse(bad); }), has_all({bad, "@revision"}));
  }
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
