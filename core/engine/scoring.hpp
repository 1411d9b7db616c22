// Scoring a text as llama-perplexity does: it is cut into chunks of one context each, and the
// second half of every chunk is predicted.
#pragma once

#include "engine/engine.hpp"

namespace spillway {

// Each starts with the model's BOS. Refuses a text that fills no chunk.
std::vector<std::vector<Token>> cut_into_chunks(const Tokenizer& tokenizer, std::string_view text,
                                                uint64_t context, uint64_t most_chunks);

// Gets the logits at each scored position, in order, and the token that really came next.
using ScoreVisit = std::function<void(std::span<const float> logits, Token next)>;

// `skipped` is as in Pass.
void score_chunks(Engine& engine, std::span<const std::vector<Token>> chunks,
                  const ScoreVisit& visit, const std::vector<bool>& skipped = {});

}  // namespace spillway
