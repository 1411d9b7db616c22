// A whole reply as one grammar: free reasoning, and then the answer or the calls.
#pragma once

#include "constraint/reply_rules.hpp"
#include "grammar/grammar.hpp"
#include "text/chat_template.hpp"

namespace spillway {

// False if the rules and the prompt's tools leave the reply free.
bool restricts(const ReplyRules& rules, const ReplyFormat& format);

Grammar answer_grammar(const AnswerForm& form, const Tokenizer& tokenizer);

// With `best_effort`, a tool that is not strict is held to its schema too, if that can be enforced.
Grammar reply_grammar(const ReplyRules& rules, const ChatPrompt& prompt, const Tokenizer& tokenizer,
                      bool best_effort);

}  // namespace spillway
