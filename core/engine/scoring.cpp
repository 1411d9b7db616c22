#include "engine/scoring.hpp"

#include <algorithm>
#include <deque>

#include "pass/executor.hpp"

namespace spillway {

std::vector<std::vector<Token>> cut_into_chunks(const Tokenizer& tokenizer, std::string_view text,
                                                uint64_t context, uint64_t most_chunks) {
  if (context < 4) refuse("a context of {} leaves nothing to score. Use 4 or more.", context);
  const std::vector<Token> tokens = tokenizer.encode(text);
  if (tokens.size() < context) {
    refuse("the text has {} tokens, and one chunk needs {}. Use a longer text or a lower -c.",
           tokens.size(), context);
  }
  std::vector<std::vector<Token>> chunks;
  for (uint64_t i = 0; i < std::min(tokens.size() / context, most_chunks); ++i) {
    const auto chunk = std::span(tokens).subspan(i * context, context);
    chunks.emplace_back(chunk.begin(), chunk.end());
    if (const auto bos = tokenizer.leading_bos()) chunks.back()[0] = *bos;
  }
  return chunks;
}

// Chunks share passes, since a streamed pass costs the same however few tokens it carries.
void score_chunks(Engine& engine, std::span<const std::vector<Token>> chunks,
                  const ScoreVisit& visit, const std::vector<bool>& skipped) {
  Executor& executor = engine.executor();
  const Limits& limits = executor.limits();
  const KvShape& kv = executor.footprint().kv();
  // The first is that of the first chunk that is not done.
  std::deque<Sequence> sequences;
  while (!chunks.empty()) {
    Pass pass{.skipped = skipped};
    std::vector<Token> next;
    uint64_t room = limits.pass_tokens;
    uint64_t bytes = 0;
    for (const std::vector<Token>& chunk : chunks) {
      if (chunk.size() > engine.context()) {
        refuse("a chunk of {} tokens is longer than the {} that fit.", chunk.size(),
               engine.context());
      }
      bytes += kv.bytes(kv.sequence_pages(chunk.size(), limits.pass_tokens));
      const bool fits = pass.feeds.empty() || bytes <= limits.cache_bytes;
      if (!fits || pass.feeds.size() == most_pass_sequences) break;
      if (pass.feeds.size() == sequences.size()) sequences.emplace_back(executor.cache());
      Sequence& sequence = sequences[pass.feeds.size()];
      const uint64_t start = sequence.slots();
      const uint64_t first_scored = std::max(start, chunk.size() / 2);
      const uint64_t end = std::min(
          {chunk.size() - 1, start + room, first_scored + limits.pass_outputs - next.size()});
      if (end == start) break;
      const uint64_t outputs = less(end, first_scored);
      pass.feeds.push_back({&sequence, std::span(chunk).subspan(start, end - start), outputs});
      for (uint64_t i = end - outputs; i < end; ++i) next.push_back(chunk[i + 1]);
      room -= end - start;
      if (end < chunk.size() - 1) break;
    }
    executor.run(pass);
    for (size_t output = 0; output < next.size(); ++output)
      visit(executor.logits(output), next[output]);
    while (!sequences.empty() && sequences.front().slots() == chunks.front().size() - 1) {
      sequences.pop_front();
      chunks = chunks.subspan(1);
    }
  }
}

}  // namespace spillway
