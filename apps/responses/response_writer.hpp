// An answer in the form of OpenAI's Responses API.
#pragma once

#include <ctime>

#include "openai/block_answer.hpp"
#include "responses/responses_request.hpp"

namespace spillway {

class ResponseWriter final : public BlockAnswer {
 public:
  // The response is in the store before the client hears that it is complete.
  ResponseWriter(const Query& query, std::string model, ResponsePlan plan, ResponseStore& store,
                 size_t owner);

  std::string opening() override;
  std::string heartbeat() override;
  std::string failure(const ApiError& error) override;
  Json response() const override;
  uint64_t kept_bytes() const override;

 private:
  struct TextForm;

  std::string open_block() override;
  std::string extend_block(const std::string& text) override;
  std::string close_block() override;
  std::string finish() override;

  std::string event(const std::string& type, const Json& fields);
  // With the fields that say which item, or which part of it.
  std::string item_event(const std::string& type, Json fields);
  std::string custom_input_event();

  const TextForm& form_of(const AnswerBlock& block) const;
  ResponseTool tool_of(const AnswerBlock& block) const;
  std::string id_of(size_t index) const;
  Json describe_item(size_t index, bool opening) const;
  Json envelope(const char* status) const;
  Json usage() const;

  std::string model_;
  ResponsePlan plan_;
  ResponseStore& store_;
  size_t owner_;
  std::string id_ = "resp_" + random_id();
  std::time_t created_ = std::time(nullptr);
  uint64_t sequence_number_ = 0;
  std::string sent_input_;  // of the custom tool's call in hand
};

}  // namespace spillway
