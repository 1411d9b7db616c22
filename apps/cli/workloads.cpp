#include "workloads.hpp"

#include "base/units.hpp"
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
  Request request{.most_tokens = most_tokens, .ignore_turn_end = true};
  for (uint64_t i = 0; i < prompt_tokens; ++i) {
    request.prompt.push_back(static_cast<Token>(random_() % engine_.tokenizer().size()));
  }
  return request;
}

void Workloads::first_token() {
  Generator generator(engine_);
  generator.submit(random_request(std::min<uint64_t>(16, engine_.context()), 1));
  finish_all(generator);
}

Measurement Workloads::decode(uint64_t tokens, uint64_t filled, uint64_t sequences) {
  const bool drafts = engine_.uses_draft_policy() || engine_.draft_runner() != nullptr;
  if (engine_.runner().memory().experts().size() > 0 && sequences == 1 && !drafts) {
    return decode_random(tokens, filled);
  }
  Generator generator(engine_);
  for (uint64_t i = 0; i < sequences; ++i) generator.submit(random_request(filled, UINT64_MAX));
  while (!generator.idle() && generator.totals().decode_passes < settling_passes) {
    step_or_fail(generator);
  }
  engine_.runner().reset_totals();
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
  Runner& runner = engine_.runner();
  const std::vector<Token> text = random_request(filled + settling_passes + tokens, 1).prompt;
  Sequence sequence(runner.cache());
  const auto feed_up_to = [&](uint64_t end, uint64_t at_once) {
    while (sequence.slots() < end) {
      const uint64_t count = std::min(at_once, end - sequence.slots());
      runner.run({{{&sequence, std::span(text).subspan(sequence.slots(), count), 1}}});
    }
  };
  feed_up_to(filled, runner.limits().pass_tokens);
  feed_up_to(filled + settling_passes, 1);
  runner.reset_totals();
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
  constexpr int32_t roots = 16;
  Runner& runner = engine_.runner();
  if (nodes > most_branches) refuse("a tree has at most {} nodes.", most_branches);
  const std::vector<Token> tokens = random_request(1, 1).prompt;
  std::vector<Branch> branches;
  branches.reserve(nodes);
  for (int32_t i = 0; i < static_cast<int32_t>(nodes); ++i) {
    branches.push_back({random_request(1, 1).prompt[0], std::max(i - roots, -1)});
  }
  return repeat(fmt::format("tree of {}", nodes), nodes, [&] {
    Sequence sequence(runner.cache());
    runner.run({{{&sequence, tokens, 1, branches}}});
  });
}

Measurement Workloads::repeat(std::string work, uint64_t tokens,
                              const std::function<void()>& body) {
  Runner& runner = engine_.runner();
  // A long prompt moves weights every time, as its cache grows.
  const uint64_t most_rehearsals = tokens > runner.limits().pass_tokens ? 0 : settling_passes;
  for (uint64_t i = 0; i < most_rehearsals; ++i) {
    runner.reset_totals();
    body();
    if (runner.totals().steady_passes == runner.totals().passes) break;
  }
  runner.reset_totals();
  const uint64_t start_ns = now_ns();
  for (uint64_t i = 0; i < repeats_; ++i) body();
  return conclude(std::move(work), tokens * repeats_, seconds_since(start_ns),
                  std::min(tokens, runner.limits().pass_tokens));
}

Measurement Workloads::conclude(std::string work, uint64_t tokens, double seconds,
                                uint64_t pass_tokens) {
  Runner& runner = engine_.runner();
  return {std::move(work),
          tokens,
          seconds,
          runner.totals(),
          bottleneck(runner, runner.totals(), pass_tokens),
          runner.prediction(pass_tokens).seconds,
          runner.memory().store().plan().device_ring};
}

}  // namespace spillway::cli
