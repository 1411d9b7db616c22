// Which files of a listing a name means. The layouts follow those of the publishers named.
#include <fmt/format.h>

#include "hub/listing.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

using Paths = std::vector<std::string>;
using Choices = std::vector<std::pair<std::string, std::string>>;  // what is asked for, and meant

ChosenFiles choose(const std::string& quant, const Paths& paths,
                   const std::map<std::string, uint64_t>& sizes = {}) {
  Listing listing;
  for (const std::string& path : paths) listing.files[path] = {path};
  for (const auto& [path, bytes] : sizes) listing.files[path] = {path, bytes};
  return select_files({"acme/tiny", quant}, listing, nullptr);
}

void expect_choices(const Paths& paths, const Choices& choices) {
  for (const auto& [quant, entry] : choices) EXPECT_EQ(choose(quant, paths).entry, entry) << quant;
}

void add_shards(Paths& paths, const std::string& stem, int count) {
  for (int number = 1; number <= count; ++number) {
    paths.push_back(fmt::format("{}-{:05}-of-{:05}.gguf", stem, number, count));
  }
}

TEST(Choice, GgmlOrgsDraftersAndProjectorsAreTakenOnlyByName) {
  const Paths add_ons = {"eagle3-m-Q8_0.gguf", "mtp-m-Q4_K_M.gguf", "dflash-m-Q4_0.gguf",
                         "dspark-m-MXFP4.gguf", "mmproj-m-Q8_0.gguf"};
  Paths paths = add_ons;
  add_shards(paths, "m-mxfp4", 3);
  expect_choices(paths, {{"", "m-mxfp4-00001-of-00003.gguf"},
                         {"MXFP4", "m-mxfp4-00001-of-00003.gguf"},
                         {"eagle3-m-Q8_0.gguf", "eagle3-m-Q8_0.gguf"},
                         {"mtp-m-Q4_K_M", "mtp-m-Q4_K_M.gguf"}});
  EXPECT_THAT(refusal_of([&] { choose("Q8_0", paths); }), has_all({"no Q8_0", "m-mxfp4-00001"}));
  EXPECT_THAT(refusal_of([&] { choose("", add_ons); }), has_all({"file of a model"}));
}

TEST(Choice, UnslothsQuantsLieInFoldersOfShards) {
  Paths paths = {"imatrix_unsloth.gguf", "mmproj-BF16.gguf", "MTP/m-Q4_K_M.gguf",
                 "MTP/BF16.gguf",        "m-UD-TQ1_0.gguf",  "config.json"};
  for (const std::string quant : {"BF16", "IQ4_XS", "UD-Q4_K_XL", "UD-Q2_K_XL", "UD-IQ1_M"}) {
    add_shards(paths, fmt::format("{0}/m-{0}", quant), 2);
  }
  const std::string usual = "UD-Q4_K_XL/m-UD-Q4_K_XL-00001-of-00002.gguf";
  expect_choices(paths, {{"", usual},
                         {"Q4_K_XL", usual},
                         {"ud-q4_k_xl", usual},
                         {"m-UD-Q4_K_XL.gguf", usual},
                         {"m-UD-Q4_K_XL-00002-of-00002.gguf", usual},
                         {"BF16", "BF16/m-BF16-00001-of-00002.gguf"}});
  EXPECT_EQ(choose("", paths).files.size(), 2);
  EXPECT_EQ(choose("", paths).files.back().path, usual);
}

TEST(Choice, BartowskisImportanceMatrixAndRepackedQuantsAreNotTheUsualOne) {
  Paths paths = {"acme_m-imatrix.gguf", "acme_m-Q4_0_4_4.gguf", "acme_m-IQ4_XS.gguf",
                 "acme_m-Q3_K_XL.gguf", "mmproj-acme_m-f16.gguf"};
  expect_choices(paths, {{"", "acme_m-IQ4_XS.gguf"}});
  paths.emplace_back("acme_m-Q4_K_L.gguf");
  add_shards(paths, "acme_m-Q4_K_M/acme_m-Q4_K_M", 2);
  expect_choices(paths, {{"", "acme_m-Q4_K_M/acme_m-Q4_K_M-00001-of-00002.gguf"}});
  expect_choices({"acme_m-imatrix.gguf", "acme_model.gguf"}, {{"", "acme_model.gguf"}});
}

TEST(Choice, MradermachersPartsAreSaidToNeedJoining) {
  const Paths paths = {"m.imatrix.gguf",   "m.mmproj-Q8_0.gguf",      "m.i1-IQ3_M.gguf",
                       "m.i1-Q4_K_S.gguf", "m.i1-Q6_K.gguf.part1of2", "m.i1-Q6_K.gguf.part2of2"};
  expect_choices(paths, {{"", "m.i1-Q4_K_S.gguf"}, {"i1-IQ3_M", "m.i1-IQ3_M.gguf"}});
  EXPECT_THAT(refusal_of([&] { choose("Q6_K", paths); }), has_all({"m.i1-Q6_K.gguf in parts"}));
}

TEST(Choice, AModelMayHaveAnAddOnsWordInItsName) {
  expect_choices({"m-Q4_K_M-imatrix.gguf", "m-Q8_0.gguf"},
                 {{"m-Q4_K_M-imatrix.gguf", "m-Q4_K_M-imatrix.gguf"},
                  {"Q4_K_M", "m-Q4_K_M-imatrix.gguf"},
                  {"", "m-Q4_K_M-imatrix.gguf"}});
  EXPECT_EQ(choose("", {}, {{"m-MTP-Q4_K_M.gguf", 480}, {"m-BF16.gguf", 1600}}).entry,
            "m-MTP-Q4_K_M.gguf");
  EXPECT_EQ(choose("", {}, {{"m-MTP-Q4_K_M.gguf", 20}, {"m-BF16.gguf", 1600}}).entry,
            "m-BF16.gguf");
}

TEST(Choice, AnExactNameBeatsOneThatContainsIt) {
  expect_choices({"a/m-Q8_0.gguf", "old/a/m-Q8_0.gguf", "M-Q8_0.gguf", "m-Q8_0.gguf"},
                 {{"m-Q8_0.gguf", "m-Q8_0.gguf"},
                  {"M-Q8_0.gguf", "M-Q8_0.gguf"},
                  {"a/m-Q8_0.gguf", "a/m-Q8_0.gguf"}});
}

TEST(Choice, OfTwoQuantsInANameTheLastCounts) {
  expect_choices({"m-qat-Q4_0-Q8_0.gguf", "m-qat-Q4_0-UD-Q4_0.gguf"},
                 {{"", "m-qat-Q4_0-UD-Q4_0.gguf"}, {"Q4_0", "m-qat-Q4_0-UD-Q4_0.gguf"}});
}

// By the bits of each type in ggml's block layouts.
TEST(Choice, EachQuantBeatsThoseFurtherFromFourAndAHalfBits) {
  Paths paths;
  for (const char* quant :
       {"F32", "fp16", "Q8_0", "UD-IQ1_M", "IQ2XXS-w2Q2K", "Q6_K_L", "Q2_K", "IQ3_XXS", "Q3_K_M",
        "Q5_K_S", "Q4_1", "MXFP4_MOE", "q4", "IQ4_NL", "Q4_0", "UD-Q4_K_XL", "Q4_K_M"}) {
    paths.push_back(fmt::format("Qwen3_{}.gguf", quant));
    EXPECT_EQ(choose("", paths).entry, paths.back());
  }
}

TEST(Choice, AQuantMatchesAsAWholeWordInAnyCase) {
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

TEST(Choice, WithoutAQuantTheNearestToTheUsualOneIsTaken) {
  EXPECT_EQ(choose("", {"m-f16.gguf", "m-q8_0.gguf"}).entry, "m-q8_0.gguf");
  EXPECT_EQ(choose("", {"only.gguf", "README.md"}).entry, "only.gguf");
  EXPECT_THAT(refusal_of([] { choose("", {"a.gguf", "b.gguf"}); }), has_all({"a.gguf", "b.gguf"}));
}

TEST(Choice, ARepositoryWithoutTheWholeModelIsRefused) {
  EXPECT_THAT(refusal_of([] {
                choose("", {"m-00001-of-00003.gguf", "m-00003-of-00003.gguf"});
              }),
              has_all({"m-00002-of-00003.gguf"}));
  const std::vector<std::string> folder = {"config.json", "model.safetensors"};
  EXPECT_THAT(refusal_of([&] { choose("", folder); }), has_all({"tokenizer.json"}));
  EXPECT_THAT(refusal_of([&] { choose("Q8_0", folder); }), has_all({"Leave out :Q8_0"}));
}

}  // namespace
}  // namespace spillway::test
