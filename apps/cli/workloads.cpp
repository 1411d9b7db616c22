#include "workloads.hpp"

#include "base/error.hpp"
#include "base/units.hpp"
#include "engine/forced_sequence.hpp"
#include "figures.hpp"

namespace spillway::cli {

namespace {

// Enough for the workspace of an earlier, larger pass to go back to the weights.
constexpr uint64_t settling_passes = 6;

void step_or_fail(Generator& generator) {
  for (const Output& output : generator.step()) {
    if (output.ending && output.ending->reason == Ending::Reason::error) {
      fail("{}", output.ending->error);
    }
  }
}

void finish_all(Generator& generator) {
  while (!generator.idle()) step_or_fail(generator);
}

}  // namespace

Request Workloads::random_request(uint64_t prompt_tokens, uint64_t most_tokens) {
  if (prompt_tokens > engine_.context()) {
    refuse("this work needs a context of {}, and there are {}. Raise -c.", prompt_tokens,
           engine_.context());
  }
  return {
      .prompt = random_tokens(prompt_tokens), .most_tokens = most_tokens, .ignore_turn_end = true};
}

std::vector<Token> Workloads::random_tokens(uint64_t count) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random_() % engine_.tokenizer().size());
  return tokens;
}

void Workloads::first_token() {
  Generator generator(engine_);
  generator.submit(random_request(std::min<uint64_t>(16, engine_.context()), 1));
  finish_all(generator);
}

Measurement Workloads::decode(uint64_t tokens, uint64_t filled, uint64_t sequences) {
  const Report report = engine_.report();
  if (report.experts > 0 && sequences == 1 && !report.drafts) {
    return decode_random(tokens, filled);
  }
  Generator generator(engine_);
  for (uint64_t i = 0; i < sequences; ++i) generator.submit(random_request(filled, UINT64_MAX));
  while (!generator.idle() && generator.totals().decode_passes < settling_passes) {
    step_or_fail(generator);
  }
  engine_.totals() = {};
  const GeneratorTotals before = generator.totals();
  const auto decoded = [&] { return generator.totals().decode_tokens - before.decode_tokens; };
  const uint64_t start_ns = now_ns();
  while (decoded() < tokens * sequences) {
    if (generator.idle()) {
      refuse("the context of {} ends before the tokens to time do. Raise -c.", engine_.context());
    }
    step_or_fail(generator);
  }
  const uint64_t passes = generator.totals().decode_passes - before.decode_passes;
  const uint64_t drafted = generator.totals().drafted_tokens - before.drafted_tokens;
  return conclude(sequences > 1 ? fmt::format("decode {} at once", sequences)
                                : fmt::format("decode after {}", filled),
                  decoded(), seconds_since(start_ns), sequences + drafted / passes);
}

// What random weights write soon repeats itself, which would flatter a cache of experts.
Measurement Workloads::decode_random(uint64_t tokens, uint64_t filled) {
  const std::vector<Token> text = random_request(filled + settling_passes + tokens, 1).prompt;
  ForcedSequence sequence(engine_);
  uint64_t fed = 0;
  const auto feed_up_to = [&](uint64_t end, uint64_t at_once) {
    for (; fed < end; fed = std::min(fed + at_once, end)) {
      sequence.feed(std::span(text).subspan(fed, std::min(at_once, end - fed)));
    }
  };
  feed_up_to(filled, engine_.report().span_tokens);
  feed_up_to(filled + settling_passes, 1);
  engine_.totals() = {};
  const uint64_t start_ns = now_ns();
  feed_up_to(text.size(), 1);
  return conclude(fmt::format("decode after {}", filled), tokens, seconds_since(start_ns), 1);
}

Measurement Workloads::prompt(uint64_t tokens) {
  return repeat(fmt::format("prompt of {}", tokens), tokens, [&] {
    Generator generator(engine_);
    generator.submit(random_request(tokens, 1));
    finish_all(generator);
  });
}

Measurement Workloads::tree(uint64_t nodes) {
  const std::vector<Token> tokens = random_tokens(1 + std::min<uint64_t>(nodes, 1 << 20));
  return repeat(fmt::format("tree of {}", nodes), nodes, [&] {
    ForcedSequence(engine_).feed(std::span(tokens).first(1), std::span(tokens).subspan(1));
  });
}

Measurement Workloads::repeat(std::string work, uint64_t tokens,
                              const std::function<void()>& body) {
  const uint64_t pass_tokens = engine_.report().pass_tokens;
  // A long prompt moves weights every time, as its cache grows.
  const uint64_t most_rehearsals = tokens > pass_tokens ? 0 : settling_passes;
  for (uint64_t i = 0; i < most_rehearsals; ++i) {
    engine_.totals() = {};
    body();
    if (engine_.totals().steady_passes == engine_.totals().passes) break;
  }
  engine_.totals() = {};
  const uint64_t start_ns = now_ns();
  for (uint64_t i = 0; i < repeats_; ++i) body();
  return conclude(std::move(work), tokens * repeats_, seconds_since(start_ns),
                  std::min(tokens, engine_.report().span_tokens));
}

Measurement Workloads::conclude(std::string work, uint64_t tokens, double seconds,
                                uint64_t pass_tokens) {
  const Forecast forecast = engine_.forecast(pass_tokens);
  return {std::move(work),
          tokens,
          seconds,
          engine_.totals(),
          bottleneck(engine_, pass_tokens),
          forecast.seconds,
          forecast.device_ring};
}

}  // namespace spillway::cli
