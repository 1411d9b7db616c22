// The generator's outputs for one query, turned into OpenAI's response or its chunks.
#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "openai/logprob_list.hpp"
#include "openai/query.hpp"

namespace spillway {

class Answer {
 public:
  // Refuses a query whose answer could grow too large. Its choices may be moved away afterwards.
  Answer(const Query& query, const Tokenizer& tokenizer, std::string model);

  // Returns the chunks that a stream sends for this output, and none if the query does not stream.
  // Fails if the output ends with an error.
  std::vector<std::string> add(size_t choice, const Output& output);
  bool complete() const { return unfinished_ == 0; }

  // Once it is complete, for a query that does not stream. Only json_text can write it.
  Json response() const;

 private:
  // What a choice has said, in all or since its last chunk.
  struct Part {
    ReplyParts reply;
    std::vector<ListedToken> tokens;

    bool empty() const {
      return reply.content.empty() && reply.reasoning.empty() && reply.calls.empty() &&
             tokens.empty();
    }
  };
  struct Choice {
    ReplyParser parser;
    LogprobQueue logprobs;
    Part unsent;
    size_t calls = 0;
    bool started = false;
    std::optional<Ending> ending;
  };

  void absorb(Choice& choice, const Output& output) const;
  std::vector<std::string> take_chunks(size_t index);
  Json describe_choice(size_t index, const Part& part, bool last) const;
  Json describe_message(size_t index, const ReplyParts& reply) const;
  Json envelope(Json choices) const;
  Json usage() const;

  const Tokenizer& tokenizer_;
  std::string model_;
  std::string id_;
  std::time_t created_ = std::time(nullptr);
  bool chat_;
  bool stream_;
  bool stream_usage_;
  bool parallel_calls_;
  bool lists_logprobs_;
  size_t samples_;
  size_t unfinished_;
  std::vector<Choice> choices_;
};

}  // namespace spillway
