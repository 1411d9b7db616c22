// The generator's outputs for one query, turned into OpenAI's completion or its chunks.
#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "openai/answer_writer.hpp"
#include "openai/logprob_list.hpp"

namespace spillway {

class Answer final : public AnswerWriter {
 public:
  // Refuses a query whose answer could grow too large. Its choices may be moved away afterwards.
  Answer(const Query& query, const Tokenizer& tokenizer, std::string model);

  std::string progress(const PromptProgress& prompt, double seconds) override;
  std::string add(size_t choice, const Output& output) override;
  bool complete() const override { return unfinished_ == 0; }
  std::string failure(const ApiError& error) override;
  Json response() const override;

 private:
  struct CallPart {
    size_t number = 0;
    std::string name;  // only in a call's first part
    std::string arguments;
  };
  // What a choice has said, in all or since its last chunk.
  struct Part {
    std::string reasoning;
    std::string content;
    std::vector<CallPart> calls;
    std::vector<ListedToken> tokens;

    bool empty() const {
      return content.empty() && reasoning.empty() && calls.empty() && tokens.empty();
    }
  };
  struct Choice {
    ReplyStream stream;
    LogprobQueue logprobs;
    Part unsent;
    size_t calls = 0;
    bool has_whole_call = false;
    bool started = false;
    std::optional<Ending> ending;

    void take(const ReplyPiece& piece);
  };

  void absorb(Choice& choice, const Output& output) const;
  std::string take_chunks(size_t index);
  Json describe_choice(size_t index, const Part& part, bool last) const;
  Json describe_message(size_t index, const Part& part) const;
  Json envelope(Json choices) const;
  Json usage() const;

  const Tokenizer& tokenizer_;
  std::string model_;
  std::string id_ = random_id();
  std::time_t created_ = std::time(nullptr);
  bool chat_;
  bool stream_;
  bool stream_usage_;
  bool lists_logprobs_;
  size_t samples_;
  size_t unfinished_;
  std::optional<uint64_t> cached_at_start_;
  std::vector<Choice> choices_;
};

}  // namespace spillway
