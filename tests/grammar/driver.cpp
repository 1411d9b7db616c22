// Runs grammars against Qwen2's vocabulary for the tests in Python: cases in, results out, as JSON.
//
// A case has a "schema" (and perhaps "spaced"), a "gbnf" or a "regex". Its result has a "refusal",
// or
//   for each of its "texts", whether it is "accepted" token by token through the masks;
//   for each of its "paths" of tokens, a checksum of the "masks" before each token and at the end;
//   the texts of those of its random "walks" that finished.
#include <bit>
#include <iostream>
#include <nlohmann/json.hpp>
#include <random>

#include "base/error.hpp"
#include "grammar/json_schema.hpp"
#include "grammar/matcher.hpp"
#include "text/utf8.hpp"
#include "vocabularies.hpp"

namespace spillway::test {
namespace {

class Driver {
 public:
  Json run(const Json& given) {
    std::optional<Matcher> start;
    try {
      start.emplace(grammar_of(given), index_);
    } catch (const Failure& failure) {
      if (!is_refusal(failure)) throw;
      return {{"refusal", failure.what()}};
    }
    Json result = {{"accepted", Json::array()}, {"masks", Json::array()}, {"walks", Json::array()}};
    for (const Json& text : member(given, "texts")) {
      result["accepted"].push_back(accepts(*start, text.get<std::string>()));
    }
    for (const Json& path : member(given, "paths"))
      result["masks"].push_back(checksums(*start, path));
    for (int count = given.value("walks", 0); count > 0; --count) {
      if (const auto text = walk(*start)) result["walks"].push_back(*text);
    }
    return result;
  }

 private:
  Grammar grammar_of(const Json& given) const {
    if (given.contains("gbnf")) return gbnf_grammar(given["gbnf"].get<std::string>(), tokenizer_);
    if (given.contains("regex")) return regex_grammar(given["regex"].get<std::string>());
    using enum Notation::Spacing;
    return schema_grammar(given.at("schema"), {given.contains("spaced") ? spaced : flexible});
  }

  std::vector<Token> encode(std::string_view text) const {
    return tokenizer_.encode(text, {.add_bos = false});
  }

  bool accepts(Matcher matcher, const std::string& text) {
    const std::vector<Token> tokens = encode(text);
    for (const Token token : tokens) {
      matcher.fill_mask(mask_);
      const bool accepted = matcher.accept(token);
      if (accepted != mask_allows(mask_, token)) fail("the mask is wrong in {}", text);
      if (!accepted) return false;
    }
    return matcher.can_end();
  }

  uint32_t checksum(const Matcher& matcher) {
    matcher.fill_mask(mask_);
    uint32_t sum = 0;
    for (const uint32_t word : mask_) sum = (std::rotl(sum, 5) ^ word) * 16777619;
    return sum;
  }

  Json checksums(Matcher matcher, const Json& path) {
    Json sums = Json::array({checksum(matcher)});
    for (const Json& token : path) {
      if (!matcher.accept(token.get<Token>())) break;
      sums.push_back(checksum(matcher));
    }
    return sums;
  }

  // The first that is allowed, from a random one of the first `span` tokens.
  Token allowed_token(size_t span) {
    const size_t first = random_() % span;
    for (size_t step = 0; step <= mask_.size(); ++step) {
      const size_t word = (first / 32 + step) % mask_.size();
      const uint32_t bits = step == 0 ? mask_[word] & ~0U << first % 32 : mask_[word];
      if (bits != 0) return static_cast<Token>(word * 32 + std::countr_zero(bits));
    }
    fail("a mask allows nothing");
  }

  // Single bytes are the first 256 tokens. As the text grows, it leans to punctuation that closes
  // it.
  Token next_token(size_t step) {
    const Token closer = closers_[random_() % closers_.size()];
    if (random_() % 60 < std::min<size_t>(step + 10, 50) && mask_allows(mask_, closer))
      return closer;
    return allowed_token(random_() % 2 == 0 ? 256 : tokenizer_.size());
  }

  std::optional<std::string> walk(Matcher matcher) {
    std::string text;
    for (size_t step = 0; step < 600; ++step) {
      if (matcher.must_end() || (matcher.can_end() && random_() % 4 == 0)) {
        if (valid_utf8_bytes(text) != text.size()) fail("not UTF-8: {}", repair_utf8(text));
        return text;
      }
      matcher.fill_mask(mask_);
      const Token token = next_token(step);
      if (!matcher.accept(token)) fail("token {} is in the mask, but not accepted", token);
      text += tokenizer_.piece(token);
    }
    return std::nullopt;
  }

  Tokenizer tokenizer_{shared_vocabulary("qwen2")};
  std::shared_ptr<const TokenIndex> index_ = index_tokens(tokenizer_);
  std::vector<uint32_t> mask_ = std::vector<uint32_t>(mask_words(tokenizer_.size()));
  std::vector<Token> closers_ = {encode("\"")[0], encode("]")[0], encode("}")[0], encode(",")[0],
                                 encode("\\")[0]};
  std::mt19937 random_{1};
};

}  // namespace
}  // namespace spillway::test

int main() {
  using namespace spillway;
  spw_error error;
  const spw_status status = spw::guard(&error, [] {
    test::Driver driver;
    for (std::string line; std::getline(std::cin, line);) {
      std::cout << json_text(driver.run(parse_json(line, "a case"))) << std::endl;
    }
  });
  if (status != SPW_OK) std::cerr << error.message << '\n';
  return status == SPW_OK ? 0 : 1;
}
