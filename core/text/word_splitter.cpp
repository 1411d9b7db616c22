#include "text/word_splitter.hpp"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <limits>
#include <string>

#include "base/error.hpp"
#include "text/utf8.hpp"

namespace spillway {
namespace {

struct Family {
  std::vector<std::string_view> names;  // values of tokenizer.ggml.pre
  std::vector<std::string> patterns;    // each cuts the words of the one before
  bool prefers_whole_words = false;
  bool adds_bos = false;
  bool composes = false;
  bool merges_by_id = false;
};

// The script itself. From 10.40 on, PCRE2's \p{Han} also matches the punctuation that goes with it.
constexpr std::string_view han_script =
    PCRE2_MAJOR * 100 + PCRE2_MINOR >= 1040 ? R"(\p{sc:Han})" : R"(\p{Han})";

// The patterns are those of the first-named maker's tokenizer.json.
std::vector<Family> known_families() {
  const std::string contraction = "(?i:'s|'t|'re|'ve|'m|'ll|'d)";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const std::string gpt2 =
      R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
  const std::string digit = R"(\p{N})";
  const std::string three_digits = R"(\p{N}{1,3})";

  const auto gpt4 = [&](const std::string& number) {
    return contraction + "|" + lead + R"(\p{L}+|)" + number + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" +
           spaces;
  };
  const auto cased_words = [&](const std::string& upper, const std::string& lower,
                               const std::string& ending) {
    return lead + upper + "*" + lower + "+" + ending + "|" + lead + upper + "+" + lower + "*" +
           ending + "|";
  };
  const auto cased = [&](const std::string& ending, const std::string& number) {
    return cased_words(R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])", R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])",
                       ending) +
           number + R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)" + spaces;
  };
  // Kimi's classes are those of `cased` less Han. PCRE2 cannot subtract, so they name all else.
  const std::string han(han_script);
  const std::string no_letter = R"([^\p{N}\p{P}\p{S}\p{Z}\p{C})" + han;
  const std::string kimi =
      han + "+|" +
      cased_words(no_letter + R"(\p{Ll}])", no_letter + R"(\p{Lu}\p{Lt}])", contraction + "?") +
      three_digits + R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)" + spaces;

  return {
      {{"gpt-2", "phi-2", "olmo", "mpt", "trillion", "mellum", "gigachat", "a.x-4.0", "exaone4",
        "jais", "granite-docling", "modern-bert", "roberta-bpe", "jina-es", "jina-de", "jina-v1-en",
        "jina-v2-es", "jina-v2-de", "jina-v2-code"},
       {gpt2}},
      {{"llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral", "midm-2.0", "falcon-h1", "lfm2",
        "jina-v5-nano"},
       {gpt4(three_digits)},
       true,
       true},
      {{"smaug-bpe", "dbrx", "chatglm-bpe"}, {gpt4(three_digits)}},
      {{"glm4", "glm5"}, {gpt4(three_digits)}, true},
      {{"megrez", "stablelm2", "solar-open", "hunyuan", "grok-2", "kormo", "f2llmv2", "bailingmoe",
        "bailingmoe2", "llada-moe"},
       {gpt4(digit)}},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {gpt4(digit)}, .composes = true},
      {.names = {"qwen35"},
       .patterns = {contraction + "|" + lead +
                    R"([\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)" + spaces},
       .composes = true},
      {{"smollm", "starcoder", "refact", "command-r", "minerva-7b", "codeshell", "exaone",
        "mellum2"},
       {digit, gpt2}},
      {{"tekken"}, {cased("", digit)}, true, true},
      {{"gpt-4o", "llama4", "kanana2", "talkie"}, {cased(contraction + "?", three_digits)}},
      {.names = {"minimax-m2"},
       .patterns = {cased(contraction + "?", three_digits)},
       .composes = true},
      {.names = {"kimi-k2"}, .patterns = {kimi}, .prefers_whole_words = true, .merges_by_id = true},
      {{"granite-embed-multi-97m"}, {cased(contraction + "?", three_digits)}, true},
      {{"seed-coder"},
       {contraction + "|" + lead + R"(\p{L}+|\p{N}| ?[^\s\p{L}\p{N}\r\n]+)" + spaces}},
      {{"deepseek-coder"},
       {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", R"([\x{800}-\x{9FA5}\x{AC00}-\x{D7FF}]+)",
        digit}},
      {{"deepseek-v3", "hunyuan-dense", "joyai-llm"},
       {three_digits, R"([\x{4E00}-\x{9FA5}\x{3040}-\x{30FF}]+)",
        R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+| ?[\p{P}\p{S}]+[\r\n]*)" +
            spaces}},
  };
}

Family family_named(std::string_view name) {
  std::string known;
  for (Family& family : known_families()) {
    if (std::ranges::count(family.names, name) != 0) return std::move(family);
    for (const std::string_view other : family.names) {
      known += fmt::format("{}{}", known.empty() ? "" : ", ", other);
    }
  }
  if (name.empty() || name == "default") {
    refuse(
        "the model does not say how its tokenizer splits words (tokenizer.ggml.pre), and a guess "
        "would give wrong tokens. Get a newer conversion of it.");
  }
  refuse("the tokenizer splits words as '{}', which is not supported. Supported: {}.", name, known);
}

// PCRE2's \s also matches U+180E, which is no white space to Unicode or the makers' tokenizers.
std::string with_unicode_spaces(std::string pattern) {
  const auto replace = [&](std::string_view old, const std::string& replacement) {
    for (size_t at = 0; (at = pattern.find(old, at)) != std::string::npos;) {
      pattern.replace(at, old.size(), replacement);
    }
  };
  const std::string spaces = R"(\t-\r\x{85}\p{Z})";
  replace(R"([^\s)", "[^" + spaces);
  replace(R"(\s)", "[" + spaces + "]");
  replace(R"(\S)", "[^" + spaces + "]");
  return pattern;
}

template <auto release>
struct PcreDeleter {
  void operator()(auto* object) const { release(object); }
};
template <class Object, auto release>
using PcreOwner = std::unique_ptr<Object, PcreDeleter<release>>;

PCRE2_SPTR pcre_text(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

}  // namespace

class WordSplitter::Pattern {
 public:
  explicit Pattern(std::string_view source) : context_(pcre2_match_context_create(nullptr)) {
    int error = 0;
    PCRE2_SIZE offset = 0;
    code_.reset(pcre2_compile(pcre_text(source), source.size(), PCRE2_UTF | PCRE2_UCP, &error,
                              &offset, nullptr));
    if (!code_) fail("PCRE2 cannot compile {}: error {} at {}.", source, error, offset);
    pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
    // The patterns take linear time, but the default limit would refuse a long run of spaces.
    pcre2_set_match_limit(context_.get(), std::numeric_limits<uint32_t>::max());
  }

  // Each match is a word, and so is each stretch between matches.
  std::vector<std::string_view> cut(const std::vector<std::string_view>& texts) const {
    const PcreOwner<pcre2_match_data, pcre2_match_data_free> match(
        pcre2_match_data_create(1, nullptr));
    const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(match.get());
    std::vector<std::string_view> words;
    for (std::string_view text : texts) {
      while (!text.empty()) {
        const int result = pcre2_match(code_.get(), pcre_text(text), text.size(), 0,
                                       PCRE2_NO_UTF_CHECK, match.get(), context_.get());
        if (result == PCRE2_ERROR_NOMATCH) break;
        if (result < 0) fail("PCRE2 cannot split the text: error {}.", result);
        if (bounds[0] > 0) words.push_back(text.substr(0, bounds[0]));
        words.push_back(text.substr(bounds[0], bounds[1] - bounds[0]));
        text.remove_prefix(bounds[1]);
      }
      if (!text.empty()) words.push_back(text);
    }
    return words;
  }

 private:
  PcreOwner<pcre2_code, pcre2_code_free> code_;
  PcreOwner<pcre2_match_context, pcre2_match_context_free> context_;
};

WordSplitter::WordSplitter(std::string_view family) {
  const Family rules = family_named(family);
  for (const std::string& pattern : rules.patterns) {
    patterns_.emplace_back(with_unicode_spaces(pattern));
  }
  prefers_whole_words_ = rules.prefers_whole_words;
  adds_bos_ = rules.adds_bos;
  composes_ = rules.composes;
  merges_by_id_ = rules.merges_by_id;
}

WordSplitter::~WordSplitter() = default;

std::vector<std::string_view> WordSplitter::split(std::string_view text) const {
  std::vector<std::string_view> words;
  while (!text.empty()) {
    size_t bytes = valid_utf8_bytes(text);
    std::vector<std::string_view> found;
    if (bytes > 0) {
      found = {text.substr(0, bytes)};
      for (const Pattern& pattern : patterns_) found = pattern.cut(found);
    } else {
      while (bytes < text.size() && !first_character(text.substr(bytes)).whole()) ++bytes;
      found = {text.substr(0, bytes)};
    }
    words.insert(words.end(), found.begin(), found.end());
    text.remove_prefix(bytes);
  }
  return words;
}

}  // namespace spillway
