#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "text/vocabulary.hpp"

namespace spillway {

// Applied in this order: bias and penalties, temperature, top-k, top-p, min-p.
struct SamplingSettings {
  float temperature = 0.7F;  // 0 is greedy
  int32_t top_k = 40;        // 0 keeps all
  float top_p = 0.9F;        // 1 keeps all
  float min_p = 0;           // as a share of the likeliest token's probability

  float repeat_penalty = 1;    // scales the logits of recent tokens, the prompt's too
  int32_t repeat_window = 64;  // -1 is the whole history
  // As OpenAI defines them, over the generated tokens.
  float presence_penalty = 0;
  float frequency_penalty = 0;
  std::map<Token, float> logit_bias;
  std::vector<Token> suppressed;  // never sampled, whatever their bias

  uint64_t seed = 0;

  // Refuses a value that is out of range, naming it.
  void validate() const;
};

// For when the user gives none.
uint64_t random_seed();

struct ScoredToken {
  Token token = 0;
  float score = 0;
};

// Holds only settings and scratch space. A sample is a function of its arguments, so the nodes of a
// draft tree can be sampled in any order and give the tokens of plain decoding.
class Sampler {
 public:
  explicit Sampler(SamplingSettings settings);

  // `history` is the prompt and then the `generated` tokens that came before this one.
  // Fails if a logit is NaN or +infinity, or if all are -infinity.
  Token sample(std::span<const float> logits, std::span<const Token> history, size_t generated);

  const SamplingSettings& settings() const { return settings_; }

 private:
  std::span<const float> penalise(std::span<const float> logits, std::span<const Token> history,
                                  size_t generated);
  void truncate(std::span<const float> logits);

  SamplingSettings settings_;
  std::vector<float> penalised_;
  std::vector<Token> recent_;
  std::vector<ScoredToken> candidates_;
};

// The sample is the surviving token with the highest logit / temperature + gumbel_noise. A draft
// that adds the same noise to its own logits predicts the sample and not merely its distribution.
float gumbel_noise(uint64_t seed, size_t generated, Token token);

// Fills `best` with the `count` highest logits, highest first; the lower id wins a tie. Leaves out
// those that are -infinity, and fails as `sample` does.
void top_logits(std::span<const float> logits, size_t count, std::vector<ScoredToken>& best);

// Natural logarithms of the model's own probabilities, before any setting applies.
struct Logprobs {
  float chosen = 0;
  std::vector<ScoredToken> top;
};
Logprobs logprobs(std::span<const float> logits, Token chosen, size_t top_count);

}  // namespace spillway
