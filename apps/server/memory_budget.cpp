#include "server/memory_budget.hpp"

#include "base/units.hpp"
#include "openai/api_error.hpp"

namespace spillway {
namespace {

// So little is never refused. The queue's length bounds the sum of it.
constexpr uint64_t small_lease_bytes = 32 * KiB;

constexpr uint64_t choice_bytes = 4 * KiB;  // its parser, its sampler and its outputs on their way
constexpr uint64_t token_bytes = 2 * sizeof(Token);  // in the history and in the sequence
constexpr uint64_t bias_bytes = 48;                  // a node of a map
// An answer that is sent whole is kept, then built as JSON, and then written out.
constexpr uint64_t whole_text_copies = 4;
constexpr uint64_t whole_logprob_bytes = 256;

}  // namespace

MemoryBudget::Lease::~Lease() {
  const std::lock_guard lock(budget_.mutex_);
  budget_.bytes_ -= bytes_;
  const auto own = budget_.client_bytes_.find(client_);
  if (own != budget_.client_bytes_.end() && (own->second -= bytes_) == 0) {
    budget_.client_bytes_.erase(own);
  }
}

void MemoryBudget::Lease::resize(uint64_t bytes) {
  // A quarter is left for other clients.
  const uint64_t most_for_one = budget_.most_bytes_ / 4 * 3;
  if (bytes > most_for_one) {
    throw ApiError(400,
                   fmt::format("the request and its answer need more memory than the limit of {}. "
                               "Stream it, or ask for fewer choices, tokens or logprobs.",
                               binary_size(most_for_one)),
                   "request_too_large");
  }
  const std::lock_guard lock(budget_.mutex_);
  uint64_t& own = budget_.client_bytes_[client_];
  if (bytes > std::max(bytes_, small_lease_bytes) &&
      (own - bytes_ + bytes > most_for_one ||
       budget_.bytes_ - bytes_ + bytes > budget_.most_bytes_)) {
    throw ApiError(429, "other requests hold the memory that this one needs. Try again later.",
                   "memory_full");
  }
  own += bytes - bytes_;
  budget_.bytes_ += bytes - bytes_;
  bytes_ = bytes;
}

uint64_t held_bytes(const Query& query) {
  uint64_t bytes = 0;
  for (const Request& choice : query.choices) {
    bytes += choice_bytes + choice.prompt.size() * token_bytes +
             choice.sampling.logit_bias.size() * bias_bytes;
    if (choice.cache_scope) bytes += choice.cache_scope->size();
    for (const std::string& stop : choice.stops) bytes += stop.size();
  }
  for (const std::string& prompt : query.prompts) {
    bytes += prompt.size() * (query.echo ? query.samples * whole_text_copies : 1);
  }
  return bytes;
}

uint64_t held_bytes(const Output& output, bool streamed) {
  uint64_t bytes = output.tokens.size() * token_bytes;
  // A prompt's logprobs come all at once, even in a stream.
  for (const Logprobs& token : output.prompt_logprobs) {
    bytes += (1 + token.top.size()) * whole_logprob_bytes;
  }
  // A stream may hold text back, as it does a tool call.
  if (streamed) return bytes + output.text.size();
  for (const Logprobs& token : output.logprobs)
    bytes += (1 + token.top.size()) * whole_logprob_bytes;
  return bytes + output.text.size() * whole_text_copies;
}

}  // namespace spillway
