// Requests in, tokens out. Requests join and leave between passes, and share them.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "engine/request.hpp"

namespace spillway {

class Engine;

struct GeneratorTotals {
  uint64_t prompt_tokens = 0;  // computed
  uint64_t cached_tokens = 0;
  TierTokens cached_from;
  TierBytes state_bytes;  // held now, of running and idle conversations
  uint64_t generated_tokens = 0;
  uint64_t drafted_tokens = 0;
  uint64_t accepted_tokens = 0;
  // Passes that carried part of a prompt, and the others with the tokens that they gave.
  double prompt_seconds = 0;
  double decode_seconds = 0;
  uint64_t decode_tokens = 0;
  uint64_t decode_passes = 0;
  uint64_t failed_passes = 0;
};

// Whose a request is. Places and prefill are divided equally between clients, and a client's part
// between its groups. The requests of one group are served by age.
struct Owner {
  uint64_t client = 0;
  uint64_t group = 0;
};

// How far a request has come through its prompt, in tokens.
struct PromptProgress {
  RequestId request = 0;
  uint64_t total = 0;
  uint64_t before_pass = 0;  // cached, or computed by earlier passes
  uint64_t processed = 0;    // with the present pass's in proportion to its progress
};

// One thread drives it. The engine outlives it.
class Generator {
 public:
  // Refuses a cache directory that it cannot use, and waits at its end for what it is writing
  // there.
  explicit Generator(Engine& engine);
  ~Generator();

  // Refuses what `submit` would: an empty prompt, an unknown token, a bad sampling setting, and a
  // prompt longer than the context, with both lengths. Any thread may call this one.
  void check(const Request& request) const;
  RequestId submit(Request request, Owner owner = {});
  // It gives no more output, and what it has computed is kept for reuse. Ignores an ended request.
  void cancel(RequestId request);
  // A paused request takes no part in passes. It keeps what it has computed while there is room.
  void set_paused(RequestId request, bool paused);

  size_t running() const;
  size_t waiting() const;
  size_t paused() const;
  bool idle() const { return running() + waiting() == 0; }

  // Runs one pass, which may give no output. If the pass fails, its requests are tried one at a
  // time, and those that fail alone end with Reason::error. The generator stays usable.
  std::vector<Output> step();
  // The same, but a prefill ends at the first `checkpoint` where none of its requests is wanted.
  // They are then as they were before the pass.
  using Wanted = std::function<bool(RequestId)>;
  std::vector<Output> step(const Wanted& wanted);
  // To be called from RuntimeOptions::checkpoint.
  void checkpoint() const;
  // Likewise. Of each request that has part of its prompt in the pass.
  std::vector<PromptProgress> prompt_progress() const;

  const GeneratorTotals& totals() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace spillway
