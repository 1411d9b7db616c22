// A pipeline, made ready to run: its plugins, its model with any draft, and the tokenizer.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "engine/runner.hpp"
#include "engine/runtime.hpp"
#include "engine/stored_model.hpp"
#include "text/tokenizer.hpp"

namespace spillway {

// Refuses all that is wrong or unsupported. No weight moves until the first pass, or `load`.
class Engine {
 public:
  explicit Engine(const Pipeline& pipeline, RuntimeOptions options = {});
  ~Engine();

  // Any thread may call these three.
  const Tokenizer& tokenizer() const { return tokenizer_; }
  const std::string& name() const { return stored_.model.name; }
  // The most tokens in one sequence, prompt included.
  uint64_t context() const { return context_; }

  // Brings every weight to its place now.
  void load();

  Runtime& runtime() { return runtime_; }
  const StoredModel& stored() const { return stored_; }
  Runner& runner() { return *runner_; }
  Runner* draft_runner() { return draft_runner_.get(); }

 private:
  void open_draft();
  void choose_context();

  Runtime runtime_;
  StoredModel stored_;
  Tokenizer tokenizer_;
  std::unique_ptr<StoredModel> stored_draft_;
  std::unique_ptr<Runner> runner_;
  std::unique_ptr<Runner> draft_runner_;
  uint64_t context_ = 0;
};

}  // namespace spillway
