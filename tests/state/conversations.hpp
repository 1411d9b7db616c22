// What the tests of prefix caching share.
#pragma once

#include "stories/stories.hpp"

namespace spillway::test {

// Idle state leaves the device at the first pass of another request.
inline const Keys::value_type no_idle_vram{"tiers.device.state", "0"};

inline Output ask(Generator& generator, const Request& request) {
  return generate(generator, {request})[0];
}

// Such as a client sends to have a title written.
inline void ask_aside(Generator& generator) {
  Request request = random_prompt(9, 2, 999);
  request.cache_scope = "aside";
  ask(generator, request);
}

inline Request next_turn(Request request, const Output& reply, size_t new_tokens, Token token = 5) {
  request.prompt.insert(request.prompt.end(), reply.tokens.begin(), reply.tokens.end());
  request.prompt.insert(request.prompt.end(), new_tokens, token);
  return request;
}

inline RuntimeOptions kept_in(const TemporaryFolder& folder, uint64_t most_bytes = GiB) {
  return {.cache_directory = CacheDirectory{folder.path(), most_bytes}};
}

inline TierTokens all_from(Tier tier, uint64_t tokens) {
  TierTokens from;
  from[tier] = tokens;
  return from;
}

}  // namespace spillway::test
