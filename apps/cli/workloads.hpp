// What `bench` times, on random tokens.
#pragma once

#include <random>

#include "engine/engine.hpp"
#include "engine/generator.hpp"

namespace spillway::cli {

struct Measurement {
  std::string work;
  uint64_t tokens = 0;  // that count towards the speed
  double seconds = 0;
  PassTotals passes;
  Road bottleneck = Road::device;
  double predicted_seconds = 0;  // for one pass
  uint64_t ring_bytes = 0;
};

class Workloads {
 public:
  Workloads(Engine& engine, uint64_t repeats) : engine_(engine), repeats_(repeats) {}

  void first_token();
  // `tokens` for each of `sequences`, after prompts of `filled` tokens.
  Measurement decode(uint64_t tokens, uint64_t filled, uint64_t sequences);
  Measurement prompt(uint64_t tokens);
  // One pass over a draft tree.
  Measurement tree(uint64_t nodes);

 private:
  std::vector<Token> random_tokens(uint64_t count);
  Request random_request(uint64_t prompt_tokens, uint64_t most_tokens);
  Measurement decode_random(uint64_t tokens, uint64_t filled);
  // Times `repeats_` calls of `body`, after those that move weights.
  Measurement repeat(std::string work, uint64_t tokens, const std::function<void()>& body);
  Measurement conclude(std::string work, uint64_t tokens, double seconds, uint64_t pass_tokens);

  Engine& engine_;
  uint64_t repeats_;
  std::mt19937 random_{1};
};

}  // namespace spillway::cli
