#include "openai/logprob_list.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "text/utf8.hpp"

namespace spillway {
namespace {

size_t count_characters(std::string_view text) {
  return std::ranges::count_if(text, [](uint8_t byte) { return (byte & 0xC0U) != 0x80; });
}

// JSON has no infinity. This is OpenAI's figure for a token that is very unlikely.
float floored(float logprob) { return std::max(logprob, -9999.0F); }

// Control tokens go by their spelling, and part of a character as OpenAI writes it.
std::string token_name(const Tokenizer& tokenizer, Token token) {
  const std::string_view piece = tokenizer.piece(token);
  if (piece.empty() && static_cast<size_t>(token) < tokenizer.size()) {
    return tokenizer.vocabulary().spellings[token];
  }
  if (valid_utf8_bytes(piece) == piece.size()) return std::string(piece);
  std::string name = "bytes:";
  for (const uint8_t byte : piece) name += fmt::format("\\x{:02x}", byte);
  return name;
}

Json chat_entry(const Tokenizer& tokenizer, Token token, float logprob) {
  const std::string_view piece = tokenizer.piece(token);
  return {{"token", token_name(tokenizer, token)},
          {"logprob", floored(logprob)},
          {"bytes", std::vector<uint8_t>(piece.begin(), piece.end())}};
}

// Writes a list one item at a time.
template <class Describe>
std::string list_text(std::span<const ListedToken> tokens, const Describe& describe) {
  std::string text = "[";
  for (const ListedToken& listed : tokens) {
    if (&listed != tokens.data()) text += ',';
    text += json_text(describe(listed));
  }
  text += ']';
  return text;
}

}  // namespace

std::vector<ListedToken> list_prompt(const Tokenizer& tokenizer, const Output& output,
                                     std::string_view prompt) {
  std::vector<ListedToken> tokens;
  size_t characters = 0;
  for (const Token token : output.prompt) {
    const bool scored = !tokens.empty();
    tokens.push_back({token, scored ? output.prompt_logprobs[tokens.size() - 1] : Logprobs(),
                      characters, scored});
    // The tokenizer may have added a control token, or a space before a word.
    std::string_view text = tokenizer.piece(token);
    const std::string& spelling = tokenizer.vocabulary().spellings[token];
    if (text.empty() && prompt.starts_with(spelling)) text = spelling;
    if (text.starts_with(' ') && !prompt.starts_with(text)) text.remove_prefix(1);
    characters += count_characters(prompt.substr(0, text.size()));
    prompt.remove_prefix(std::min(text.size(), prompt.size()));
  }
  return tokens;
}

LogprobQueue::LogprobQueue(const Tokenizer& tokenizer, std::string_view prompt)
    : tokenizer_(tokenizer), characters_(count_characters(prompt)) {}

std::vector<ListedToken> LogprobQueue::push(const Output& output, size_t withheld_bytes) {
  for (size_t index = 0; index < output.logprobs.size(); ++index) {
    held_.push_back({output.tokens[index], output.logprobs[index], characters_});
    characters_ += count_characters(tokenizer_.piece(output.tokens[index]));
  }
  unlisted_bytes_ += std::ssize(output.text);
  std::vector<ListedToken> released;
  for (; !held_.empty(); held_.pop_front()) {
    const int64_t bytes = std::ssize(tokenizer_.piece(held_.front().token));
    const int64_t sent = unlisted_bytes_ - static_cast<int64_t>(withheld_bytes);
    // The last token may have given only its start to the text.
    // After a scored prompt, one that ends the turn is listed though it gives none.
    const bool is_last =
        output.ending && (sent > 0 || (sent == 0 && tokenizer_.ends_turn(held_.front().token)));
    if (bytes > sent && !is_last) break;
    unlisted_bytes_ -= bytes;
    released.push_back(std::move(held_.front()));
  }
  return released;
}

Json chat_logprobs(const Tokenizer& tokenizer, std::span<const ListedToken> tokens) {
  Json lists = {{"content", nullptr}, {"refusal", nullptr}};
  lists["content"] = verbatim_json(list_text(tokens, [&](const ListedToken& listed) {
    Json entry = chat_entry(tokenizer, listed.token, listed.logprobs.chosen);
    Json& top = entry["top_logprobs"] = Json::array();
    for (const auto& [token, score] : listed.logprobs.top) {
      top.push_back(chat_entry(tokenizer, token, score));
    }
    return entry;
  }));
  return lists;
}

Json completion_logprobs(const Tokenizer& tokenizer, std::span<const ListedToken> tokens) {
  const auto list = [&](const auto& describe) {
    return verbatim_json(list_text(tokens, describe));
  };
  const auto name = [&](const ListedToken& listed) { return token_name(tokenizer, listed.token); };
  const auto chosen = [](const ListedToken& listed) {
    return listed.scored ? Json(floored(listed.logprobs.chosen)) : Json();
  };
  const auto likeliest = [&](const ListedToken& listed) {
    if (!listed.scored) return Json();
    Json top = Json::object();
    for (const auto& [token, score] : listed.logprobs.top) {
      top.emplace(token_name(tokenizer, token), floored(score));
    }
    top.emplace(name(listed), chosen(listed));
    return top;
  };
  return {{"tokens", list(name)},
          {"token_logprobs", list(chosen)},
          {"top_logprobs", list(likeliest)},
          {"text_offset", list([](const ListedToken& listed) { return listed.offset; })}};
}

}  // namespace spillway
