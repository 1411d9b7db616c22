// A pipeline, made ready to run: its plugins, its model with any draft, and the tokenizer.
#pragma once

#include <optional>
#include <string>

#include "engine/runner.hpp"
#include "engine/runtime.hpp"
#include "engine/stored_model.hpp"
#include "text/sampler.hpp"
#include "text/tokenizer.hpp"

namespace spillway {

// Refuses all that is wrong or unsupported. No weight moves until the first pass, or `load`.
class Engine {
 public:
  explicit Engine(const Pipeline& pipeline, RuntimeOptions options = {});
  ~Engine();

  // Any thread may call these.
  const Tokenizer& tokenizer() const { return tokenizer_; }
  const std::string& name() const { return stored_.model.name; }
  // The most tokens in one sequence, prompt included.
  uint64_t context() const { return context_; }
  const Model& model() const { return stored_.model; }
  // The model's own. Every request gets its suppressed tokens, and the rest is up to the caller.
  const SamplingSettings& sampling_defaults() const { return sampling_defaults_; }
  // See model/identity.hpp. Each call reads from storage.
  uint64_t identity() const;

  // Brings every weight to its place now.
  void load();

  Runtime& runtime() { return runtime_; }
  const StoredModel& stored() const { return stored_; }
  Runner& runner() { return *runner_; }
  Runner* draft_runner() { return draft_runner_ ? &*draft_runner_ : nullptr; }
  // Unless the user has asked for it, the policy drafts only where a pass is slow.
  bool uses_draft_policy() const { return uses_draft_policy_; }
  // The device memory that is set aside for the draft model.
  uint64_t guest_bytes() const { return guest_bytes_; }

 private:
  Guest allow_draft(Budgets& main, Allowance& draft);
  void fit_context(const Limits& limits);
  void choose_roads(Allowance& allowance, const Guest& guest);

  Runtime runtime_;
  StoredModel stored_;
  Tokenizer tokenizer_;
  SamplingSettings sampling_defaults_;
  std::optional<StoredModel> stored_draft_;
  std::optional<Footprint> footprint_;
  std::optional<Footprint> draft_footprint_;
  std::optional<Runner> runner_;
  std::optional<Runner> draft_runner_;
  uint64_t context_ = 0;
  uint64_t guest_bytes_ = 0;
  bool uses_draft_policy_ = false;
};

}  // namespace spillway
