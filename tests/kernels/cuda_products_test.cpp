// How kernels-cuda chooses between its products, and remembers the choice. None of it needs a GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "kernels-cuda/products_cache.hpp"
#include "plugin/plugin_loader.hpp"
#include "support/files.hpp"
#include "support/refusals.hpp"

namespace spillway::test {
namespace {

namespace cuda = spw::cuda;
using cuda::Family;
using cuda::HandOver;

constexpr cuda::Path matvec = cuda::Path::matvec;
constexpr cuda::Path bf16 = cuda::Path::bf16;
constexpr cuda::Path int8 = cuda::Path::int8;
constexpr cuda::Path cublas = cuda::Path::cublas;

HandOver products(std::string_view option, int capability = 86) {
  return cuda::named_hand_over(option, capability).value();
}

// The paths from 1 to 5,000 tokens, each with the count at which it takes over.
std::string takeovers(const HandOver& hand_over, Family family) {
  std::string text;
  for (uint64_t tokens = 1; tokens <= 5000; ++tokens) {
    const cuda::Path path = hand_over.path(family, tokens);
    if (tokens > 1 && path == hand_over.path(family, tokens - 1)) continue;
    text += fmt::format("{}{} {}", tokens > 1 ? ", " : "", tokens,
                        cuda::path_names[static_cast<size_t>(path)]);
  }
  return text;
}

TEST(Products, FixedOnesAreThoseThatRanOnTheH100) {
  for (const Family family : {Family::q8_0, Family::scaled_by_32, Family::scaled_by_16}) {
    EXPECT_EQ(takeovers(products("fixed", 80), family), "1 matvec, 5 bf16, 129 cublas");
    EXPECT_EQ(takeovers(products("fixed", 75), family), "1 matvec, 9 cublas");
  }
  for (const int capability : {75, 90}) {
    const HandOver fixed = products("fixed", capability);
    EXPECT_EQ(takeovers(fixed, Family::f32), "1 matvec, 9 cublas");
    EXPECT_EQ(takeovers(fixed, Family::f16), "1 matvec, 9 cublas");
    EXPECT_EQ(takeovers(fixed, Family::experts), "1 matvec, 3 bf16");
    EXPECT_EQ(fixed.cublas_type, capability == 75 ? SPW_TYPE_F32 : SPW_TYPE_BF16);
    EXPECT_FALSE(fixed.forced);
  }
}

TEST(Products, AForcedPathTakesAllWeightsThatItCan) {
  for (const std::string name : {"matvec", "bf16", "int8"}) {
    EXPECT_EQ(takeovers(products(name), Family::scaled_by_16), "1 " + name);
    EXPECT_EQ(takeovers(products(name), Family::experts), "1 " + name);
    EXPECT_TRUE(products(name).forced);
  }
  EXPECT_EQ(takeovers(products("int8"), Family::f16), "1 matvec, 9 cublas");
  EXPECT_EQ(takeovers(products("cublas"), Family::f32), "1 cublas");
  EXPECT_EQ(takeovers(products("cublas"), Family::experts), "1 matvec, 3 bf16");
  EXPECT_FALSE(products("cublas").forced);
}

TEST(Products, CublasUsesFp16WhereTheGpuLacksBf16OrOnRequest) {
  EXPECT_EQ(products("cublas", 80).cublas_type, SPW_TYPE_BF16);
  EXPECT_EQ(products("cublas", 75).cublas_type, SPW_TYPE_F16);
  EXPECT_EQ(products("int8", 75).cublas_type, SPW_TYPE_F16);
  EXPECT_EQ(products("cublas-fp16", 90).cublas_type, SPW_TYPE_F16);
  EXPECT_EQ(products("cublas-fp16").paths, products("cublas").paths);
}

TEST(Products, RefusesAPathThatIsUnknownOrThatTheGpuLacks) {
  EXPECT_THAT(refusal_of([] { products("int4"); }), has_all({"products is int4", "timed"}));
  EXPECT_THAT([] { products("bf16", 75); }, testing::ThrowsMessage<Failure>(has_all({"8.0"})));
  EXPECT_FALSE(cuda::named_hand_over("timed", 86));
}

// The 8-bit kernel multiplies by the first group's scale alone where this holds.
TEST(Products, FormatsScaledBy32HaveOneScaleAndOffsetForEach32Weights) {
  spw::Formats::for_each([]<class Block>(Block block) {
    if constexpr (Block::quantised) {
      auto* bytes = reinterpret_cast<uint8_t*>(&block);
      // Below 0x78, so that all scales are finite.
      for (size_t i = 0; i < sizeof block; ++i) bytes[i] = (i * 37 + 11) % 0x78;
      bool shared = true;
      for (int group = 0; group < Block::weights / spw::group_weights; group += 2) {
        shared &= block.scale(group) == block.scale(group + 1) &&
                  block.offset(group) == block.offset(group + 1);
      }
      EXPECT_EQ(cuda::family_of(Block::type) != Family::scaled_by_16, shared) << Block::name;
    }
  });
}

// A card on which each path has a cost to start and one for each token.
double model_seconds(cuda::Path path, Family family, uint64_t tokens) {
  const double int8_each = family == Family::scaled_by_16 ? 1 : 0.25;
  const auto count = static_cast<double>(tokens);
  if (path == matvec) return 10 + 4 * count;
  if (path == bf16) return 20 + 2 * count;
  return path == int8 ? 60 + int8_each * count : 200 + 0.5 * count;
}

TEST(TimedProducts, HandOverWhereTheNextPathIsFaster) {
  const HandOver fastest = cuda::fastest_hand_over(model_seconds, 86);
  EXPECT_EQ(takeovers(fastest, Family::scaled_by_32), "1 matvec, 5 bf16, 17 int8");
  EXPECT_EQ(takeovers(fastest, Family::scaled_by_16), "1 matvec, 5 bf16, 33 int8, 257 cublas");
  EXPECT_EQ(takeovers(fastest, Family::f16), "1 matvec, 33 cublas");
  EXPECT_EQ(takeovers(fastest, Family::experts), "1 matvec, 5 bf16, 17 int8");
  EXPECT_FALSE(fastest.forced);
}

TEST(TimedProducts, NeverTryBf16ProjectionsOnAGpuWithout) {
  const HandOver fastest = cuda::fastest_hand_over(
      [](cuda::Path path, Family family, uint64_t tokens) {
        EXPECT_TRUE(path != bf16 || family == Family::experts);
        return model_seconds(path, family, tokens);
      },
      75);
  EXPECT_EQ(takeovers(fastest, Family::q8_0), "1 matvec, 9 int8");
  EXPECT_EQ(fastest.cublas_type, SPW_TYPE_F16);
}

TEST(TimedProducts, KeepTheirPathThroughNoise) {
  const auto with_lead = [](double lead) {
    const auto seconds = [=](cuda::Path path, Family, uint64_t tokens) {
      return path == int8 ? 1 : path == cublas && tokens == 64 ? 1 - lead : 2;
    };
    return takeovers(cuda::fastest_hand_over(seconds, 86), Family::q8_0);
  };
  EXPECT_EQ(with_lead(0.02), "1 int8");
  EXPECT_EQ(with_lead(0.04), "1 int8, 33 cublas, 65 int8");
}

TEST(TimedProducts, NeverLeaveAFewTokensToCublas) {
  const auto seconds = [](cuda::Path path, Family, uint64_t) { return path == cublas ? 1 : 2; };
  EXPECT_EQ(takeovers(cuda::fastest_hand_over(seconds, 90), Family::f32), "1 matvec, 5 cublas");
}

TEST(TimedProducts, FailOnATimeThatIsNone) {
  for (const double seconds : {0.0, -1.0, double{NAN}, double{INFINITY}}) {
    EXPECT_THAT(failure_of([&] { cuda::fastest_hand_over([&](auto...) { return seconds; }, 86); }),
                has_all({"was timed at"}));
  }
}

class ProductsCache : public testing::Test {
 protected:
  std::optional<HandOver> load(std::string_view text) const {
    write_file(file_, text);
    return cuda::load_hand_over(file_, card_);
  }

  TemporaryFolder folder_;
  std::filesystem::path file_ = folder_ / "products.txt";
  cuda::Card card_{"A Card, 82 SMs, sm_86, CUDA 13000", 86};
  std::string sample_ = read_file(source_root() / "tests/kernels/cuda-products-1.txt");
};

TEST_F(ProductsCache, ReadsAndWritesTheFrozenSample) {
  const HandOver loaded = load(sample_).value();
  EXPECT_EQ(takeovers(loaded, Family::f32), "1 matvec, 17 cublas");
  EXPECT_EQ(takeovers(loaded, Family::scaled_by_16), "1 matvec, 5 bf16, 17 int8, 513 cublas");
  EXPECT_EQ(takeovers(loaded, Family::experts), "1 matvec, 2 int8");
  ASSERT_TRUE(cuda::save_hand_over(folder_ / "new/folder/file", card_, loaded));
  EXPECT_EQ(read_file(folder_ / "new/folder/file"), sample_);
}

TEST_F(ProductsCache, GivesBackWhatWasTimed) {
  for (const int capability : {75, 120}) {
    card_.capability = capability;
    const HandOver fastest = cuda::fastest_hand_over(model_seconds, capability);
    ASSERT_TRUE(cuda::save_hand_over(file_, card_, fastest));
    EXPECT_TRUE(cuda::load_hand_over(file_, card_) == fastest);
  }
}

TEST_F(ProductsCache, IgnoresAFileThatIsCutShortOrDamagedAnywhere) {
  EXPECT_FALSE(cuda::load_hand_over(file_, card_));
  EXPECT_FALSE(cuda::load_hand_over(folder_.path(), card_));
  EXPECT_FALSE(load(sample_ + sample_));
  for (size_t at = 0; at < sample_.size(); ++at) {
    EXPECT_FALSE(load(sample_.substr(0, at))) << at;
    std::string damaged = sample_;
    damaged[at] ^= 1;
    EXPECT_FALSE(load(damaged)) << at;
  }
}

TEST_F(ProductsCache, IgnoresAPathThatCannotRun) {
  std::string edited = sample_;
  EXPECT_FALSE(load(edited.replace(edited.find("f16 matvec"), 10, "f16 int8")));
  card_.capability = 75;
  EXPECT_FALSE(load(sample_));
}

TEST_F(ProductsCache, KeepsTheOldFileWhenTheDiskIsFull) {
  write_file(file_, sample_);
  {
    const FileSizeLimit limit(100);
    EXPECT_FALSE(cuda::save_hand_over(file_, card_, cuda::fastest_hand_over(model_seconds, 86)));
  }
  EXPECT_EQ(read_file(file_), sample_);
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 1);
}

TEST_F(ProductsCache, HasAFileForEachCardInTheUsersCache) {
  const auto exit_with_file = [&](const char* cache) {
    setenv("HOME", "/home/ada", 1);
    setenv("XDG_CACHE_HOME", cache, 1);
    fmt::print(stderr, "{}", cuda::hand_over_file({"../A Card, 82 SMs", 86}).string());
    std::_Exit(0);
  };
  EXPECT_EXIT(exit_with_file("/cache"), testing::ExitedWithCode(0),
              "^/cache/spillway/cuda-products-A-Card-82-SMs.txt$");
  EXPECT_EXIT(exit_with_file("relative"), testing::ExitedWithCode(0),
              "^/home/ada/.cache/spillway/");
}

TEST(Products, AreTimedByDefaultAndFixedInTheRepeatablePipeline) {
  const PluginLoader loader;
  if (!loader.files().contains("kernels-cuda")) GTEST_SKIP() << "this build has no kernels-cuda";
  const Pipeline repeatable = read_pipeline(source_root() / "configs/repeatable.yaml");
  EXPECT_EQ(repeatable.device_kernels.options.at("kernels-cuda.products").text(), "fixed");
  const PluginLibrary library(loader.files().at("kernels-cuda"));
  const std::span options(library.entry().options, library.entry().option_count);
  const auto option = std::ranges::find(options, std::string_view("products"), &spw_option::name);
  ASSERT_NE(option, options.end());
  EXPECT_STREQ(option->default_value, "timed");
}

}  // namespace
}  // namespace spillway::test
