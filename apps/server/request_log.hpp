// One line of log for each request, with none of its text.
#pragma once

#include <optional>
#include <string>

#include "openai/query.hpp"

namespace spillway {

// The tokens of one query, and when they came. A prompt counts once, however many samples it has.
class Timings {
 public:
  // Starts the clock.
  explicit Timings(const Query& query);
  // `made_ns` is the end of the pass that gave the output.
  void add(size_t choice, const Output& output, uint64_t made_ns);
  // For the reply, with llama.cpp's names.
  std::string json() const;

  uint64_t prompt_tokens = 0;
  uint64_t cached_tokens = 0;  // known when a choice ends
  TierTokens cached_from;
  uint64_t generated_tokens = 0;
  // Until the first token, with any wait in the queue.
  std::optional<double> prefill_seconds;
  // From the first token to the last, and the tokens that came in that time.
  double decode_seconds = 0;
  uint64_t decode_tokens = 0;

 private:
  size_t samples_;
  uint64_t start_ns_;
  uint64_t first_ns_ = 0;
};

struct RequestRecord {
  std::string peer;
  std::string method = "-";
  std::string path = "-";
  std::optional<size_t> key;  // which of several, from 0
  int status = 200;
  std::string error_code;
  std::optional<Timings> timings;
};

void log_request(const RequestRecord& record);

}  // namespace spillway
