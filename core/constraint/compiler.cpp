#include "constraint/compiler.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "constraint/constraint.hpp"
#include "constraint/reply_grammar.hpp"

namespace spillway {

namespace {

constexpr size_t most_kept = 8;

Json key_of(const AnswerForm& form) { return Json::array({form.kind, form.source}); }

}  // namespace

std::shared_ptr<const Constraint> ConstraintCompiler::compile(const AnswerForm& form) const {
  return cached(key_of(form), [&] { return compile(answer_grammar(form, tokenizer_)); });
}

std::shared_ptr<const Constraint> ConstraintCompiler::compile(const ReplyRules& rules,
                                                              const ChatPrompt& prompt) const {
  const ReplyFormat& format = prompt.reply;
  if (!restricts(rules, format)) return nullptr;
  const Json key =
      Json::array({rules.answer ? key_of(*rules.answer) : Json(), rules.calls.required,
                   rules.calls.parallel, rules.calls.names, format.tools ? *format.tools : Json(),
                   format.start, format.starts_with_space, std::string(prompt.template_source)});
  return cached(key, [&] {
    try {
      if (rules.calls.required) return compile(reply_grammar(rules, prompt, tokenizer_, true));
    } catch (const Failure& failure) {
      // The tools that are not strict may be what takes it past a limit.
      if (!is_refusal(failure)) throw;
    }
    return compile(reply_grammar(rules, prompt, tokenizer_, false));
  });
}

ConstraintCompiler::Compiled ConstraintCompiler::cached(
    const Json& key, const std::function<Compiled()>& make) const {
  std::string text = json_text(key);
  {
    const std::scoped_lock lock(mutex_);
    const auto found =
        std::ranges::find_if(recent_, [&](const auto& entry) { return entry.first == text; });
    if (found != recent_.end()) {
      recent_.splice(recent_.begin(), recent_, found);
      return found->second;
    }
  }
  Compiled made = make();
  const std::scoped_lock lock(mutex_);
  recent_.emplace_front(std::move(text), made);
  if (recent_.size() > most_kept) recent_.pop_back();
  return made;
}

ConstraintCompiler::Compiled ConstraintCompiler::compile(const Grammar& grammar) const {
  std::call_once(indexed_, [&] { index_ = index_tokens(tokenizer_); });
  return std::make_shared<Constraint>(Matcher(grammar, index_), tokenizer_);
}

}  // namespace spillway
