// A pipeline, made ready to run: its plugins, its model with any draft, and the tokenizer.
#pragma once

#include <memory>

#include "base/error.hpp"
#include "base/runtime_options.hpp"
#include "engine/report.hpp"
#include "model/location.hpp"
#include "plugin/pipeline.hpp"
#include "text/sampler.hpp"
#include "text/tokenizer.hpp"

namespace spillway {

class DraftHead;
class Executor;
class Footprint;
class Runtime;
struct Allowance;
struct Budgets;
struct StoredHead;
struct StoredModel;

// Refuses all that is wrong or unsupported. No weight moves until the first pass, or `load`.
class Engine {
 public:
  explicit Engine(const Pipeline& pipeline, RuntimeOptions options = {},
                  const ModelLocator& locate = {});
  ~Engine();

  // Any thread may call these.
  const Pipeline& pipeline() const;
  const Model& model() const;
  const std::vector<std::string>& paths() const;
  const Tokenizer& tokenizer() const { return tokenizer_; }
  const std::string& name() const { return model().name; }
  // The most tokens in one sequence, prompt included.
  uint64_t context() const { return context_; }
  // The model's own. Every request gets its suppressed tokens, and the rest is up to the caller.
  const SamplingSettings& sampling_defaults() const { return sampling_defaults_; }
  // See model/identity.hpp. Each call reads from storage.
  uint64_t identity() const;

  // Brings the weights to their places now. A cache of experts that is backed by the drive goes on
  // filling in the background, until `finish_loading`.
  void load();
  void finish_loading();
  // Throws if queued work has failed, as when a GPU falls off the bus.
  void check_device();

  // Of the main model's passes.
  PassTotals& totals();
  Report report();
  // The main one first. It calls no plugin, and is quick.
  std::vector<DeviceUse> devices();
  // Of a pass of so many tokens under the present plan, or of one that ends `context` tokens.
  Forecast forecast(uint64_t tokens);
  Forecast forecast(uint64_t tokens, uint64_t context, const Supposition& supposed = {});

  // For the rest of this folder. Apps cannot include these types.
  Runtime& runtime() { return *runtime_; }
  StoredModel& stored() const { return *stored_; }
  StoredModel* stored_draft() const { return stored_draft_.get(); }
  Executor& executor() { return *executor_; }
  Executor* draft_executor() { return draft_executor_.get(); }
  DraftHead* draft_head() { return draft_head_.get(); }
  // Saves which experts are popular, if it has not done so for a while.
  void remember_experts(double every_seconds);
  // Unless the user has asked for it, the policy drafts only where a pass is slow.
  bool uses_draft_policy() const { return uses_draft_policy_; }

 private:
  std::array<Allowance, 2> divide(Budgets budgets);
  // With what the draft and such a workspace leave of each secondary device.
  Budgets beside_draft(Budgets budgets, uint64_t workspace_bytes) const;
  std::string caps_that_work();
  void fit_context(uint64_t fits);
  void open_drafts(const ModelLocator& locate);
  void unless_head_is_optional(const std::function<void()>& work);
  Budgets make_room_for_head(Budgets budgets);

  std::unique_ptr<Runtime> runtime_;
  std::unique_ptr<StoredModel> stored_;
  Tokenizer tokenizer_;
  SamplingSettings sampling_defaults_;
  std::unique_ptr<StoredModel> stored_draft_;
  std::unique_ptr<StoredHead> stored_head_;
  std::unique_ptr<Footprint> footprint_;
  std::unique_ptr<Footprint> draft_footprint_;
  std::unique_ptr<Executor> executor_;
  std::unique_ptr<Executor> draft_executor_;
  std::unique_ptr<DraftHead> draft_head_;
  uint64_t context_ = 0;
  PerDevice<uint64_t> draft_bytes_;  // at its fullest
  bool uses_draft_policy_ = false;
  std::optional<uint64_t> popularity_key_;
  uint64_t remembered_ns_ = 0;
};

// Reads only a model's header.
Tokenizer load_tokenizer(const Pipeline& pipeline, const ModelLocator& locate);

}  // namespace spillway
