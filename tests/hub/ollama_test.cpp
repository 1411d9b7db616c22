#include "hub/ollama.hpp"

#include "support/files.hpp"

namespace spillway::test {
namespace {

TEST(OllamaStores, AreTheUsersAndThenTheServicesUnlessOneIsNamed) {
  const TemporaryFolder root;
  unsetenv("OLLAMA_MODELS");
  const std::string usual = root / "usr/share/ollama/.ollama/models";
  const auto after_the_users = [&] {
    const auto stores = ollama_stores(root.path());
    const bool has_home =
        stores.front().string().ends_with("/.ollama/models") && stores.front() != usual;
    return std::vector<std::string>(stores.begin() + (has_home ? 1 : 0), stores.end());
  };
  EXPECT_THAT(after_the_users(), testing::ElementsAre(usual));

  create_directories(root / "etc/systemd/system/ollama.service.d");
  write_file(root / "etc/systemd/system/ollama.service",
             "[Service]\nEnvironment=OLLAMA_MODELS=/var/lib/ollama A=b\n");
  EXPECT_THAT(after_the_users(), testing::ElementsAre((root / "var/lib/ollama").string(), usual));
  write_file(root / "etc/systemd/system/ollama.service.d/override.conf",
             "[Service]\r\n  Environment=\"A=b\" \"OLLAMA_MODELS=/big disk/models\"\r\n"
             "# Environment=\"OLLAMA_MODELS=/old\"\r\n");
  EXPECT_THAT(after_the_users(), testing::ElementsAre((root / "big disk/models").string(), usual));

  setenv("OLLAMA_MODELS", "/named", 1);
  EXPECT_THAT(ollama_stores(root.path()), testing::ElementsAre(std::filesystem::path("/named")));
}

}  // namespace
}  // namespace spillway::test
