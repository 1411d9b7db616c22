// An answer in the form of Anthropic's Messages API.
#pragma once

#include "openai/block_answer.hpp"

namespace spillway {

// {"type": "error", "error": {"type": ..., "message": ...}}
Json anthropic_error(const ApiError& error);

class MessageWriter final : public BlockAnswer {
 public:
  MessageWriter(const Query& query, std::string model, bool shows_reasoning);

  std::string opening() override;
  std::string heartbeat() override;
  std::string failure(const ApiError& error) override;
  Json response() const override;

 private:
  std::string open_block() override;
  std::string extend_block(const std::string& text) override;
  std::string close_block() override;
  std::string finish() override;

  Json describe_block(size_t index) const;
  Json envelope() const;
  Json stop() const;
  Json usage() const;

  std::string model_;
  std::string id_ = random_id();
  uint64_t prompt_tokens_;
  uint64_t most_tokens_;
};

}  // namespace spillway
