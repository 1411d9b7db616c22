#include <cmath>
#include <cstring>
#include <map>
#include <set>

#include "helpers.hpp"
#include "model/synth/blueprint.hpp"

namespace spillway::test {
namespace {

uint64_t weight_bytes(const Blueprint& blueprint) {
  uint64_t bytes = 0;
  for (const Tensor& tensor : blueprint.tensors) bytes += tensor.bytes();
  return bytes;
}

TEST(Synth, ShapesAreAsLargeAsThePublishedFiles) {
  const std::vector<std::tuple<std::string, std::string, double>> gigabytes = {
      {"llama-3.1-70b", "Q4_K_M", 42.52}, {"llama-3.1-70b", "Q6_K", 57.89},
      {"llama-3.1-8b", "Q4_K_M", 4.92},   {"llama-3.1-8b", "Q8_0", 8.54},
      {"llama-3.1-70b", "IQ4_XS", 37.90}, {"llama-3.1-8b", "IQ4_XS", 4.45},
      {"llama-3.2-1b", "q4_k_m", 0.81},   {"Llama-3.2-1B", "F16", 2.48},
      {"qwen3-30b-a3b", "Q8_0", 32.48},   {"qwen3-30b-a3b", "", 18.56},
      {"gpt-oss-120b", "", 63.39},        {"deepseek-v4-flash", "", 86.72}};
  for (const auto& [shape, mix, size] : gigabytes) {
    double vocabulary_gigabytes = 0.008;
    if (shape.starts_with("qwen") || shape.starts_with("deepseek")) vocabulary_gigabytes = 0.006;
    if (shape.starts_with("gpt-oss")) vocabulary_gigabytes = 0.013;
    const uint64_t bytes = weight_bytes(draw_blueprint({.shape = shape, .mix = mix}));
    EXPECT_NEAR(static_cast<double>(bytes) / 1e9 + vocabulary_gigabytes, size, 0.005) << shape;
  }
}

// For each type, how many tensors and bytes the headers of Unsloth's files list.
TEST(Synth, PublishedMixesHaveTheTensorsOfThePublishedFiles) {
  using Census = std::map<std::string_view, std::pair<int, uint64_t>>;
  const auto census = [](const char* shape) {
    Census found;
    for (const Tensor& tensor : draw_blueprint({.shape = shape}).tensors) {
      auto& [count, bytes] = found[spw::format_info(tensor.type).name];
      ++count;
      bytes += tensor.bytes();
    }
    return found;
  };
  EXPECT_EQ(census("qwen3.8-flash-next"), (Census{{"F32", {557, 313'495'040}},
                                                  {"BF16", {24, 39'321'600}},
                                                  {"Q8_0", {503, 9'609'216'000}},
                                                  {"Q5_1", {43, 27'053'260'800}},
                                                  {"Q4_K", {94, 44'354'764'800}},
                                                  {"Q5_K", {2, 1'153'433'600}},
                                                  {"IQ4_NL", {1, 28'800'138'240}}}));
  EXPECT_EQ(census("glm-5.3-flash"), (Census{{"F32", {638, 225'467'768}},
                                             {"Q8_0", {346, 860'372'992}},
                                             {"Q2_K", {2, 1'585'446'912}},
                                             {"Q3_K", {1, 1'038'090'240}},
                                             {"Q4_K", {1, 356'843'520}},
                                             {"Q5_K", {181, 3'251'961'856}},
                                             {"Q6_K", {117, 2'358'558'720}},
                                             {"IQ2_XS", {82, 57'264'832'512}},
                                             {"IQ3_XXS", {41, 37'918'605'312}},
                                             {"IQ4_XS", {3, 3'850'371'072}}}));
}

TEST(Synth, WeightsOfEveryTypeAreCentredAndKeepTheSizeOfTheirInput) {
  SyntheticModel model("tiny-llama-biased", "EVERY");
  std::set<int32_t> types;
  for (const Tensor& tensor : model.describe().tensors) {
    types.insert(tensor.type);
    double sum = 0;
    double squares = 0;
    const std::vector<float> weights = decode_tensor(model.source, tensor);
    for (const double weight : weights) {
      sum += weight;
      squares += weight * weight;
    }
    const auto count = static_cast<double>(weights.size());
    const double deviation = 1 / std::sqrt(tensor.columns);
    EXPECT_NEAR(sum / count, 0, 5 * deviation / std::sqrt(count)) << tensor.name;
    EXPECT_NEAR(std::sqrt(squares / count), deviation, 0.1 * deviation) << tensor.name;
  }
  EXPECT_EQ(types.size(), 25);
}

TEST(Synth, ExpertsAndHeadsAreStackedInAThirdDimension) {
  std::string file = read_file(SyntheticModel("tiny-gpt-oss", "MXFP4").path);
  const auto dimensions = [&](std::string_view name) {
    const char* count = file.data() + file.find(name) + name.size();
    std::vector<uint64_t> sizes(static_cast<size_t>(*count));
    std::memcpy(sizes.data(), count + sizeof(uint32_t), sizes.size() * sizeof(uint64_t));
    return sizes;
  };
  EXPECT_THAT(dimensions("blk.3.ffn_down_exps.weight"), testing::ElementsAre(96, 288, 32));
  EXPECT_THAT(dimensions("blk.3.ffn_down_exps.bias"), testing::ElementsAre(288, 32));
  EXPECT_THAT(dimensions("blk.3.ffn_gate_inp.weight"), testing::ElementsAre(288, 32));

  file = read_file(SyntheticModel("tiny-glm5-next").path);
  EXPECT_THAT(dimensions("blk.3.attn_k_b.weight"), testing::ElementsAre(64, 128, 4));
  EXPECT_THAT(dimensions("blk.3.attn_v_b.weight"), testing::ElementsAre(128, 64, 4));
  EXPECT_THAT(dimensions("blk.0.ssm_conv1d_q.weight"), testing::ElementsAre(4, 1, 256));
}

TEST(Synth, NgramMultipliersKeepAllTheirBits) {
  const SyntheticModel model("tiny-qwen4exp");
  EXPECT_THAT(model.files.metadata.get<Metadata::Integers>("qwen4exp.ple.layer_multipliers"),
              testing::ElementsAre(23'703'573'157'769, 20'109'073'645'365, 8'052'911'324'071));
}

TEST(Synth, SkewChangesTheRoutersAndNothingElse) {
  for (const auto& [shape, mix] :
       {std::pair{"tiny-gpt-oss", "MXFP4"}, {"tiny-deepseek4", "IQ2XXS-w2Q2K"}}) {
    SyntheticModel even(shape, mix);
    synthesize({.shape = shape, .mix = mix, .skew = 1}, even.folder / "skewed.gguf");
    const std::string before = read_file(even.path);
    std::string after = read_file(even.folder / "skewed.gguf");
    for (const Tensor& tensor : even.files.tensors) {
      if (!tensor.name.ends_with("ffn_gate_inp.weight")) continue;
      const std::string router = before.substr(tensor.offset, tensor.bytes());
      EXPECT_NE(after.compare(tensor.offset, router.size(), router), 0) << tensor.name;
      after.replace(tensor.offset, router.size(), router);
    }
    EXPECT_TRUE(after == before) << shape;
  }
}

TEST(Synth, ASkewThatCannotBeMadeIsRefused) {
  const auto refusal = [](const char* shape, double skew) {
    return refusal_of([&] { draw_blueprint({.shape = shape, .skew = skew}); });
  };
  EXPECT_THAT(refusal("tiny-llama", 1), has_all({"no routed experts"}));
  for (const double skew : {-1.0, 5.0, std::nan("")}) {
    EXPECT_THAT(refusal("tiny-qwen3moe", skew), has_all({"from 0 to 4"}));
  }
}

TEST(Synth, ShapesWithExpertsAreDescribedInSeveralMixes) {
  for (const char* shape : {"tiny-qwen3moe", "tiny-gpt-oss"}) {
    for (const char* mix : {"Q4_K_M", "IQ4_XS", "MXFP4", "EVERY"}) {
      const Model model = SyntheticModel(shape, mix).describe();
      EXPECT_EQ(std::get<Experts>(model.blocks.back().steps.back()).count, 32) << shape << mix;
    }
  }
}

TEST(Synth, EveryShapeIsOneThatItsArchitectureTakes) {
  for (const std::string& shape : synth_shapes()) {
    const Blueprint blueprint = draw_blueprint({.shape = shape});
    const ModelFiles files{
        .metadata = blueprint.metadata, .tensors = blueprint.tensors, .shards = {{shape}}};
    EXPECT_FALSE(outline_model(files).blocks.empty()) << shape;
    if (has_draft_head(files)) {
      EXPECT_EQ(outline_model(files, ModelPart::draft_head).blocks.size(), 2) << shape;
    }
  }
}

TEST(Synth, TheTablesOfChoicesNameDistinctExpertsAndEachAsOften) {
  const SyntheticModel model("tiny-deepseek4");
  const std::string file = read_file(model.path);
  std::set<std::vector<int32_t>> tables;
  for (const Tensor& tensor : model.files.tensors) {
    if (!tensor.name.ends_with(choice_table_name)) continue;
    std::vector<int32_t> table(size_t{512} * 4);
    ASSERT_EQ(tensor.bytes(), table.size() * sizeof(int32_t));
    std::memcpy(table.data(), &file[tensor.offset], tensor.bytes());
    for (auto row = table.begin(); row != table.end(); row += 4)
      EXPECT_EQ(std::set(row, row + 4).size(), 4);
    for (int32_t expert = 0; expert < 32; ++expert)
      EXPECT_EQ(std::ranges::count(table, expert), 64);
    tables.insert(table);
  }
  EXPECT_EQ(tables.size(), 2);
}

TEST(Synth, TheBytesDependOnTheSeedAndNotOnThreadsOrTheFileSystem) {
  const TemporaryFolder folder;
  const auto made = [](const std::filesystem::path& path, uint64_t seed, uint32_t threads) {
    const uint64_t size = synthesize({"smollm2-135m", "Q4_0", seed, 1, threads}, path);
    std::string bytes = read_file(path);
    EXPECT_EQ(bytes.size(), size);
    return bytes;
  };
  const std::string first = made(folder / "a", 1, 1);
  EXPECT_TRUE(made(folder / "a", 1, 5) == first);
  EXPECT_FALSE(made(folder / "a", 2, 1) == first);
  const std::filesystem::path in_ram = "/dev/shm" / folder.path().filename();
  EXPECT_TRUE(made(in_ram, 1, 3) == first);
  std::filesystem::remove(in_ram);
}

TEST(Synth, ProgressRisesToTheFilesSize) {
  const TemporaryFolder folder;
  std::vector<uint64_t> seen;
  const auto note = [&](uint64_t done, uint64_t) { seen.push_back(done); };
  const uint64_t size = synthesize({"tiny-qwen2", "F16", 0, 2, 1, note}, folder / "m");
  EXPECT_GT(seen.size(), 10);
  EXPECT_TRUE(std::ranges::is_sorted(seen));
  EXPECT_EQ(seen.back(), size);
}

TEST(Synth, AnInterruptedOrFailedRunLeavesNothing) {
  const TemporaryFolder folder;
  const auto stop = [](uint64_t, uint64_t) { fail("interrupted"); };
  EXPECT_EQ(failure_of([&] {
              synthesize({"tiny-llama", "F32", 0, 0, 3, stop}, folder / "m");
            }),
            "interrupted");

  const std::string message = failure_of([&] {
    const FileSizeLimit full(1 << 20);
    synthesize({"tiny-llama", "F32"}, folder / "m");
  });
  EXPECT_THAT(message, has_all({"cannot write", "too large"}));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

TEST(Synth, BadRequestsAreRefusedAndNoOtherFileIsOverwritten) {
  const TemporaryFolder folder;
  const auto refusal = [&](const SynthRequest& request, std::string_view name = "m") {
    return refusal_of([&] { synthesize(request, folder / name); });
  };
  EXPECT_THAT(refusal({"gpt-5"}), has_all({"gpt-5", "llama-3.1-70b"}));
  EXPECT_THAT(refusal({"tiny-llama", "Q9"}), has_all({"Q9", "Q4_K_M"}));
  EXPECT_THAT(refusal({"tiny-llama", "UD-Q2_K_XL"}), has_all({"UD-Q2_K_XL", "glm5-next"}));
  EXPECT_THAT(refusal({"tiny-llama", "F16", 0, 1025}), has_all({"1025", "1024"}));
  EXPECT_THAT(refusal({"tiny-llama"}, "absent/m"), has_all({"absent", "No such file"}));
  write_file(folder / "m", "GGUF, and precious");
  EXPECT_THAT(refusal({"tiny-llama"}), has_all({"not a synthetic model"}));
  EXPECT_EQ(read_file(folder / "m"), "GGUF, and precious");
  const auto never = [](uint64_t, uint64_t) { fail("3.5 TB were taken to fit in RAM"); };
  EXPECT_THAT(refusal_of([&] {
                synthesize({"llama-3.1-70b", "F32", 0, 1024, 1, never},
                           "/dev/shm" / folder.path().filename());
              }),
              has_all({"needs 3.5", "has room for"}));
}

}  // namespace
}  // namespace spillway::test
