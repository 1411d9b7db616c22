// The wide story model, with one matrix as llama-quantize stores it in each IQ type and MXFP4.
#include <cmath>

#include "engine/scoring.hpp"
#include "loaded_model.hpp"
#include "rewritten_gguf.hpp"
#include "support/files.hpp"
#include "text/sampler.hpp"

namespace spillway::test {
namespace {

double perplexity_of(const Pipeline& pipeline, uint64_t chunks) {
  Engine engine(pipeline);
  const std::string text = read_file(data_file("wikitext-2/wiki.test.raw")).substr(0, 10000);
  double sum = 0;
  int count = 0;
  score_chunks(engine, cut_into_chunks(engine.tokenizer(), text, 128, chunks),
               [&](std::span<const float> logits, Token next) {
                 sum -= logprobs(logits, next, 0).chosen;
                 ++count;
               });
  return std::exp(sum / count);
}

class Requantized : public OnEachKernelSet {};
ON_EACH_KERNEL_SET(Requantized);

TEST_P(Requantized, EachTypeHasLlamaCppsPerplexityWithin2Percent) {
  REQUIRE_TEST_DATA();
  const std::filesystem::path fixtures = source_root() / "tests/oracle/requantized";
  const JsonDocument document("expected.json", read_file(fixtures / "expected.json"));
  const JsonValue expected = document.root();
  const auto perplexity_with = [&](int64_t type, const std::string& stored) {
    const TemporaryFolder folder;
    rewrite_gguf(data_file("stories260K/stories-wide-Q8_0.gguf"), folder / "model.gguf",
                 [&](Tensor& tensor, std::string& bytes) {
                   if (tensor.name != expected["matrix"].text_or()) return;
                   tensor.type = static_cast<int32_t>(type);
                   tensor.row_bytes = stored.size() / tensor.rows;
                   bytes = stored;
                 });
    return perplexity_of(pipeline_for(folder / "model.gguf"), expected["chunks"].get<int64_t>());
  };

  constexpr double allowed = 0.02;
  ASSERT_EQ(expected["cases"].items().size(), 10);
  for (const JsonValue& each : expected["cases"].items()) {
    const std::string name(each["name"].text_or());
    const auto type = each["type"].get<int64_t>();
    const auto wanted = each["perplexity"].get<double>();
    const std::string stored = read_file(fixtures / (name + ".bin"));
    const double found = perplexity_with(type, stored);
    RecordProperty(name, std::to_string(found));
    EXPECT_NEAR(found, wanted, allowed * wanted) << name;
    if (type == SPW_TYPE_MXFP4) {  // without the matrix, that would fail
      EXPECT_GT(perplexity_with(type, std::string(stored.size(), '\0')), (1 + allowed) * wanted);
    }
  }
}

}  // namespace
}  // namespace spillway::test
