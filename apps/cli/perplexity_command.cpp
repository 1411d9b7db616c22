#include <cmath>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"
#include "commands.hpp"
#include "common_flags.hpp"
#include "engine/scoring.hpp"
#include "terminal.hpp"

namespace spillway::cli {

int perplexity_command(const Arguments& arguments) {
  Flags flags("perplexity [-m MODEL] -f FILE [-c N] [--chunks N] [FLAGS]",
              "Scores a text in chunks of -c tokens (512 by default), predicting the second half "
              "of each.");
  add_text_flags(flags);
  flags.add("chunks", "N", "Score only the first N chunks");
  flags.add_switch("json", "Print one object");
  add_pipeline_flags(flags);
  flags.parse(arguments);

  Pipeline pipeline = pipeline_from(flags);
  pipeline.context = pipeline.context.value_or(512);
  const uint64_t most_chunks = flags.integer("chunks", UINT64_MAX);
  if (most_chunks == 0) refuse("--chunks must be 1 or more.");
  const std::string text = text_from(flags);
  catch_interrupts();
  Engine engine = open_engine(pipeline, runtime_options_from(flags));
  const auto chunks = cut_into_chunks(engine.tokenizer(), text, *pipeline.context, most_chunks);

  const uint64_t total = chunks.size() * (*pipeline.context - 1 - *pipeline.context / 2);
  uint64_t count = 0;
  double sum = 0;
  double squares = 0;
  uint64_t told_ns = now_ns();
  score_chunks(engine, chunks, [&](std::span<const float> logits, Token next) {
    const double surprise = -logprobs(logits, next, 0).chosen;
    ++count;
    sum += surprise;
    squares += surprise * surprise;
    if (seconds_since(told_ns) < 10) return;
    told_ns = now_ns();
    inform("{}% scored; {:.4f} so far", 100 * count / total,
           std::exp(sum / static_cast<double>(count)));
  });

  const auto scored = static_cast<double>(count);
  const double perplexity = std::exp(sum / scored);
  if (!std::isfinite(perplexity)) fail("the model gave a token of the text no chance at all.");
  const double variance = std::max(squares / scored - std::pow(sum / scored, 2), 0.0);
  const double error = perplexity * std::sqrt(variance / std::max(scored - 1, 1.0));
  print(
      flags.has("json")
          ? fmt::format(R"({{"perplexity": {}, "standard_error": {}, "chunks": {}, "tokens": {}}})"
                        "\n",
                        perplexity, error, chunks.size(), count)
          : fmt::format("perplexity {:.4f} +/- {:.4f} over {} tokens in {} chunks\n", perplexity,
                        error, count, chunks.size()));
  return 0;
}

}  // namespace spillway::cli
