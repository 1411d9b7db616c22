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

}  // namespace

LogprobQueue::LogprobQueue(const Tokenizer& tokenizer, std::string_view prompt)
    : tokenizer_(tokenizer), characters_(count_characters(prompt)) {}

std::vector<ListedToken> LogprobQueue::push(const Output& output) {
  for (size_t index = 0; index < output.logprobs.size(); ++index) {
    held_.push_back({output.tokens[index], output.logprobs[index], characters_});
    characters_ += count_characters(tokenizer_.piece(output.tokens[index]));
  }
  unlisted_bytes_ += std::ssize(output.text);
  std::vector<ListedToken> released;
  for (; !held_.empty(); held_.pop_front()) {
    const int64_t bytes = std::ssize(tokenizer_.piece(held_.front().token));
    // The last token may have given only its start to the text.
    if (bytes > unlisted_bytes_ && !(output.ending && unlisted_bytes_ > 0)) break;
    unlisted_bytes_ -= bytes;
    released.push_back(std::move(held_.front()));
  }
  return released;
}

Json chat_logprobs(const Tokenizer& tokenizer, std::span<const ListedToken> tokens) {
  Json content = Json::array();
  for (const ListedToken& listed : tokens) {
    Json entry = chat_entry(tokenizer, listed.token, listed.logprobs.chosen);
    Json& top = entry["top_logprobs"] = Json::array();
    for (const auto& [token, score] : listed.logprobs.top) {
      top.push_back(chat_entry(tokenizer, token, score));
    }
    content.push_back(std::move(entry));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

Json completion_logprobs(const Tokenizer& tokenizer, std::span<const ListedToken> tokens) {
  Json lists = {{"tokens", Json::array()},
                {"token_logprobs", Json::array()},
                {"top_logprobs", Json::array()},
                {"text_offset", Json::array()}};
  for (const ListedToken& listed : tokens) {
    const std::string name = token_name(tokenizer, listed.token);
    Json top = Json::object();
    for (const auto& [token, score] : listed.logprobs.top) {
      top.emplace(token_name(tokenizer, token), floored(score));
    }
    top.emplace(name, floored(listed.logprobs.chosen));
    lists["tokens"].push_back(name);
    lists["token_logprobs"].push_back(floored(listed.logprobs.chosen));
    lists["top_logprobs"].push_back(std::move(top));
    lists["text_offset"].push_back(listed.offset);
  }
  return lists;
}

}  // namespace spillway
