#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

#include "constraint/reply_rules.hpp"
#include "text/chat_template.hpp"

namespace spillway {

class Constraint;
class Grammar;
class TokenIndex;

// Makes the constraints of one model. It keeps the last few with their masks, since a client sends
// the same schema and tools again and again. Any thread may call it.
class ConstraintCompiler {
 public:
  // The tokenizer must outlive this and all that it makes.
  explicit ConstraintCompiler(const Tokenizer& tokenizer) : tokenizer_(tokenizer) {}

  // For a plain continuation, from its first token.
  std::shared_ptr<const Constraint> compile(const AnswerForm& form) const;
  // For the reply to a chat. Null if that is free.
  std::shared_ptr<const Constraint> compile(const ReplyRules& rules,
                                            const ChatPrompt& prompt) const;

 private:
  using Compiled = std::shared_ptr<const Constraint>;

  Compiled cached(const Json& key, const std::function<Compiled()>& make) const;
  Compiled compile(const Grammar& grammar) const;

  const Tokenizer& tokenizer_;
  mutable std::once_flag indexed_;
  mutable std::shared_ptr<const TokenIndex> index_;
  mutable std::mutex mutex_;
  mutable std::list<std::pair<std::string, Compiled>> recent_;  // the latest first
};

}  // namespace spillway
