#include "text/tokenizer.hpp"

#include <random>
#include <sstream>

#include "base/error.hpp"
#include "engine/vocabulary_reader.hpp"
#include "support/files.hpp"
#include "text/composition.hpp"
#include "text/normalizer.hpp"
#include "text/prompt_length.hpp"
#include "text/text_stream.hpp"
#include "text/utf8.hpp"
#include "text/word_splitter.hpp"
#include "vocabularies.hpp"

namespace spillway::test {
namespace {

using testing::ElementsAre;
constexpr EncodeOptions no_bos{.add_bos = false};

class EachVocabulary : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    REQUIRE_TEST_DATA();
    tokenizer = std::make_unique<Tokenizer>(shared_vocabulary(GetParam()));
  }
  bool survives(const std::string& text) const {
    const std::string prefix = GetParam() == "llama-spm" ? " " : "";
    return tokenizer->decode(tokenizer->encode(text)) == prefix + text;
  }

  std::unique_ptr<Tokenizer> tokenizer;
};

TEST_P(EachVocabulary, GivesTheReferenceIdsInAll46Cases) {
  const std::string stem = data_file("vocab/ggml-vocab-" + GetParam() + ".gguf");
  const std::string inputs = read_file(stem + ".inp");
  std::istringstream outputs(read_file(stem + ".out"));
  constexpr std::string_view separator = "\n__ggml_vocab_test__\n";
  size_t start = 0;
  int cases = 0;
  for (std::string line; std::getline(outputs, line); ++cases) {
    const std::string text = inputs.substr(start, inputs.find(separator, start) - start);
    start += text.size() + separator.size();
    std::istringstream ids(line);
    EXPECT_EQ(tokenizer->encode(text, no_bos), std::vector(std::istream_iterator<Token>(ids), {}))
        << text;
  }
  EXPECT_EQ(cases, 46);
}

TEST_P(EachVocabulary, LosesNoByteOfInvalidUtf8) {
  std::string every_byte;
  for (int byte = 255; byte >= 0; --byte) every_byte += static_cast<char>(byte);
  EXPECT_TRUE(survives(every_byte));
  EXPECT_TRUE(survives("caf\xE9 \xE6\xAD 12\xF0\x9F\x98"));
  EXPECT_TRUE(survives("\xED\xA0\x80 \xC0\xAF\xF4\x90\x80\x80"));
}

// Of spaces, words, scripts, special tokens' spellings, any characters and any bytes.
std::string random_text(std::mt19937& random, const std::vector<std::string>& specials) {
  static const std::vector<std::string> parts = {
      " ",   "  ", "\n", "\r\n", "\t",     "the",    "The", "'s", "12", "7",
      "...", "<",  "|>", "é",    "\u0301", "\u00A0", "歪",  "한", "😀",  "Ġ"};
  std::string text;
  for (size_t count = 1 + random() % 30; count > 0; --count) {
    const size_t kind = random() % 8;
    if (kind == 0) text += static_cast<char>(random());
    if (kind == 1) append_utf8(text, random() % 0x2500);
    if (kind == 2) text += specials[random() % specials.size()];
    if (kind > 2) text += parts[random() % parts.size()];
  }
  return text;
}

TEST_P(EachVocabulary, RandomTextSurvivesAndStaysText) {
  const Vocabulary& vocabulary = tokenizer->vocabulary();
  const auto is_control = [&](Token token) {
    return vocabulary.kinds.at(token) == TokenKind::control;
  };
  std::vector<std::string> specials;
  for (Token token = 0; token < std::ssize(*tokenizer); ++token) {
    if (is_control(token)) specials.push_back(vocabulary.spellings[token]);
  }
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    const std::string text = random_text(random, specials);
    ASSERT_TRUE(survives(GetParam() == "qwen2" ? composed(text) : text)) << text;
    ASSERT_TRUE(std::ranges::none_of(tokenizer->encode(text, no_bos), is_control)) << text;
  }
}

TEST_P(EachVocabulary, RandomTokensStreamAsTheyDecodeWhole) {
  std::mt19937 random(2);
  for (int round = 0; round < 2000; ++round) {
    std::vector<Token> tokens(1 + random() % 12);
    TextStream stream;
    std::string streamed;
    for (Token& token : tokens) {
      // The tokens of single bytes come first.
      token = static_cast<Token>(random() % (random() % 4 == 0 ? tokenizer->size() : 260));
      const std::string sent = stream.push(tokenizer->piece(token));
      ASSERT_EQ(valid_utf8_bytes(sent), sent.size());
      streamed += sent;
    }
    ASSERT_EQ(streamed + stream.finish(), repair_utf8(tokenizer->decode(tokens)));
  }
}

// A quadratic loop would not end within the test's time limit.
TEST_P(EachVocabulary, EncodesAMegabyteOfOneCharacter) {
  for (const char character : {'a', ' '}) EXPECT_TRUE(survives(std::string(1 << 20, character)));
}

INSTANTIATE_TEST_SUITE_P(Shared, EachVocabulary,
                         testing::Values("llama-spm", "llama-bpe", "gpt-2", "qwen2"));

TEST(Tokenizer, CountsWikiTextAsTheReferenceDoes) {
  REQUIRE_TEST_DATA();
  const std::string text = read_file(data_file("wikitext-2/wiki.test.raw"));
  EXPECT_EQ(Tokenizer(shared_vocabulary("llama-bpe")).encode(text, no_bos).size(), 289'076);
  EXPECT_EQ(Tokenizer(shared_vocabulary("qwen2")).encode(text, no_bos).size(), 299'078);
}

TEST(PromptLength, PassesAllThatFitsAndRefusesWhatIsFarBeyond) {
  REQUIRE_TEST_DATA();
  const Tokenizer tokenizer(shared_vocabulary("gpt-2"));
  const std::string text = read_file(data_file("wikitext-2/wiki.test.raw")).substr(0, 400'000);
  const size_t tokens = tokenizer.encode(text).size();
  EXPECT_NO_THROW(screen_prompt_length(tokenizer, text, tokens));
  EXPECT_THROW(screen_prompt_length(tokenizer, text, tokens / 2), PromptTooLong);
}

TEST(Llama3, SplitsDigitsInThreesAndTakesWholeWords) {
  REQUIRE_TEST_DATA();
  const Tokenizer tokenizer(shared_vocabulary("llama-bpe"));
  EXPECT_THAT(tokenizer.encode("3333+777", no_bos), ElementsAre(8765, 18, 10, 15831));
  EXPECT_THAT(tokenizer.encode(" Việt"), ElementsAre(128000, 101798));
}

TEST(Llama3, EndsTheTurnOnEachOfItsThreeTokens) {
  REQUIRE_TEST_DATA();
  const Tokenizer tokenizer(shared_vocabulary("llama-bpe"));
  std::vector<Token> ends;
  for (Token token = 0; token < 128'256; ++token) {
    if (tokenizer.ends_turn(token)) ends.push_back(token);
  }
  EXPECT_THAT(ends, ElementsAre(128001, 128008, 128009));
}

TEST(Llama3, StreamsACharacterOfTwoTokensWhole) {
  REQUIRE_TEST_DATA();
  const Tokenizer tokenizer(shared_vocabulary("llama-bpe"));
  TextStream stream;
  EXPECT_EQ(stream.push(tokenizer.piece(15722)), "");
  EXPECT_EQ(stream.push(tokenizer.piece(103)), "歪");
}

TEST(Tokenizer, ParsesSpecialTokensOnlyWhenAsked) {
  Vocabulary vocabulary = byte_vocabulary();
  const Token think = add_token(vocabulary, "<think>", TokenKind::user_defined);
  const Token tabs = add_token(vocabulary, "\t\t", TokenKind::user_defined);
  const Tokenizer tokenizer(vocabulary);
  const std::string text = "<s><think>\t\t</s>";
  EXPECT_THAT(tokenizer.encode(text, {.parse_special = true}), ElementsAre(256, think, tabs, 257));
  EXPECT_THAT(tokenizer.encode(text), ElementsAre(256, '<', 's', '>', '<', 't', 'h', 'i', 'n', 'k',
                                                  '>', tabs, '<', '/', 's', '>'));
}

TEST(Tokenizer, NeverMergesTextIntoAnEndTokenThatTheFileCallsNormal) {
  Vocabulary vocabulary = byte_vocabulary();
  add_token(vocabulary, "<e", TokenKind::normal);
  vocabulary.eos = add_token(vocabulary, "<e>", TokenKind::normal);
  EXPECT_THAT(Tokenizer(vocabulary).encode("<e>", no_bos), ElementsAre(258, '>'));
}

TEST(Tokenizer, AUsersTextSpellsNoSpecialTokenWhateverItsRules) {
  Vocabulary vocabulary = byte_vocabulary();
  vocabulary.add_space_prefix = true;
  add_token(vocabulary, "<e", TokenKind::normal);
  const Token end = add_token(vocabulary, "<e>", TokenKind::control);
  vocabulary.rules.resize(vocabulary.kinds.size());
  vocabulary.rules[end] = {.normalized = true, .subword = true};
  const Tokenizer tokenizer(vocabulary);
  std::vector origins(7, Origin::user);
  std::fill(origins.begin() + 4, origins.end(), Origin::program);
  EXPECT_THAT(tokenizer.encode("<e> <e>", origins, false), ElementsAre(' ', 258, '>', end));
}

TEST(Normalizer, WhatAUsersMarkComposesIntoIsTheUsers) {
  using enum Origin;
  const std::vector origins = {program, program, user, user, program};
  EXPECT_THAT(Normalizer{.composes = true}.origins_after("<e\u0301>", origins),
              ElementsAre(program, user, user, program));
}

TEST(Tokenizer, PutsATrailingTokenAfterATextButNotAfterAChat) {
  Vocabulary vocabulary = byte_vocabulary();
  vocabulary.trailing = vocabulary.eos;
  const Tokenizer tokenizer(vocabulary);
  EXPECT_THAT(tokenizer.encode("a"), ElementsAre(256, 'a', 257));
  EXPECT_THAT(tokenizer.encode("a", std::vector{Origin::program}, true), ElementsAre(256, 'a'));
}

TEST(Tokenizer, RefusesAVocabularyPastItsLimits) {
  const auto with = [](size_t bytes, TokenKind kind) {
    Vocabulary vocabulary = byte_vocabulary();
    add_token(vocabulary, std::string(bytes, 'a'), kind);
    return Tokenizer(vocabulary);
  };
  EXPECT_EQ(with(4096, TokenKind::normal).piece(258).size(), 4096);
  EXPECT_REFUSAL(with(4097, TokenKind::normal), "token 258 has 4097 bytes");
  EXPECT_EQ(with(256, TokenKind::user_defined).piece(258).size(), 256);
  EXPECT_REFUSAL(with(257, TokenKind::user_defined), "token 258 has 257 bytes");
  EXPECT_REFUSAL(Tokenizer({.spellings = std::vector<std::string>((1 << 20) + 1)}),
                 "limit is 1048576");
}

TEST(Tokenizer, GivesNoTextForControlTokensOrPaddingIds) {
  EXPECT_EQ(Tokenizer(byte_vocabulary()).decode(std::vector<Token>{256, 'a', 257, 300, -1}), "a");
}

// The cases are those of Unicode Standard Annex 15.
TEST(Composition, GivesNormalizationFormC) {
  EXPECT_EQ(composed("\u212B \u1E0B\u0323 q\u0307\u0323 \u1100\u1161\u11A8 \uFB01"),
            "\u00C5 \u1E0D\u0307 q\u0323\u0307 \uAC01 \uFB01");
  EXPECT_EQ(composed("e\u0301\xFF\xE6\xAD"
                     "e\u0301"),
            "é\xFF\xE6\xAD"
            "é");
  std::string apart;
  std::string joined;
  for (int times = 0; times < 1000; ++times) {
    apart += "e\u0302\u0323\u1100\u1161\u11A8.";
    joined += "\u1EC7\uAC01.";
  }
  EXPECT_TRUE(composed(apart) == joined);
}

// A quadratic sort would not end within the test's time limit.
TEST(Composition, TakesMegabytesOfMarks) {
  std::string marks;
  while (marks.size() < 2U << 20U) marks += "\u0301\u0323";
  EXPECT_EQ(composed(marks).size(), marks.size());
}

TEST(Tokenizer, ComposesTextForQwenAlone) {
  REQUIRE_TEST_DATA();
  const Tokenizer qwen(shared_vocabulary("qwen2"));
  EXPECT_EQ(qwen.encode("cafe\u0301"), qwen.encode("café"));
  const Tokenizer llama(shared_vocabulary("llama-bpe"));
  EXPECT_EQ(llama.decode(llama.encode("cafe\u0301")), "cafe\u0301");
}

// Of the given spellings, all of one kind.
std::vector<std::string> turn_ends_among(const std::vector<std::string>& spellings,
                                         TokenKind kind) {
  Vocabulary vocabulary = byte_vocabulary();
  for (const std::string& spelling : spellings) {
    const Token token = add_token(vocabulary, spelling, kind);
    if (spelling == "<|end|>") vocabulary.turn_ends = {token};
  }
  const Tokenizer tokenizer(vocabulary);
  std::vector<std::string> ends;
  for (Token token = 258; token < std::ssize(tokenizer); ++token) {
    if (tokenizer.ends_turn(token)) ends.push_back(vocabulary.spellings[token]);
  }
  return ends;
}

TEST(Tokenizer, KnowsWhatEndsEachFamilysTurn) {
  EXPECT_THAT(
      turn_ends_among({"<|channel|>", "<|end|>", "<|return|>", "<|call|>"}, TokenKind::control),
      ElementsAre("<|return|>", "<|call|>"));
  EXPECT_THAT(turn_ends_among({"<|assistant|>", "<|user|>", "<|observation|>"}, TokenKind::control),
              ElementsAre("<|user|>", "<|observation|>"));
  EXPECT_THAT(turn_ends_among({"[EOS]", "<|im_end|>", "<|im_middle|>", "[EOT]", "[PAD]",
                               "<|tool_calls_section_end|>", "]~b]", "[e~[", "]!p~[",
                               "<｜end▁of▁sentence｜>", "<｜▁pad▁｜>", "<｜tool▁calls▁end｜>"},
                              TokenKind::control),
              ElementsAre("[EOS]", "<|im_end|>", "[EOT]", "[e~[", "<｜end▁of▁sentence｜>"));
  for (const TokenKind kind : {TokenKind::normal, TokenKind::user_defined}) {
    EXPECT_THAT(turn_ends_among({"</s>", "<eos>", "<end_of_turn>", "<turn|>", "<tool_call|>",
                                 "<|tool_response>"},
                                kind),
                ElementsAre("<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>"));
  }
}

TEST(Tokenizer, NoUserSpellsMarkupOfOddShapesThatTheFileCallsUserDefined) {
  for (const char* spelling :
       {"｜DSML｜", "<dsml:", "]<]minimax[>[", "]<]image[>[", "]~b]", "]~!b[", "[e~[", "]!p~[",
        "[PAD]", "<mm:think>", "<minimax:tool_call>"}) {
    Vocabulary vocabulary = byte_vocabulary();
    const Token token = add_token(vocabulary, spelling, TokenKind::user_defined);
    const Tokenizer tokenizer(vocabulary);
    EXPECT_THAT(tokenizer.encode(spelling), testing::Not(testing::Contains(token))) << spelling;
    EXPECT_THAT(tokenizer.encode(spelling, {false, true}), ElementsAre(token)) << spelling;
  }
}

TEST(Gemma3, TakesHtmlAndSpacingAsTextButNotItsFrames) {
  Vocabulary vocabulary = byte_vocabulary();
  const Token start = add_token(vocabulary, "<start_of_turn>", TokenKind::user_defined);
  const Token heading = add_token(vocabulary, "</h1>", TokenKind::user_defined);
  add_token(vocabulary, "  ", TokenKind::user_defined);
  const Token three = add_token(vocabulary, "   ", TokenKind::user_defined);
  const Tokenizer tokenizer(vocabulary);
  EXPECT_THAT(tokenizer.encode("a</h1>    b", no_bos), ElementsAre('a', heading, three, ' ', 'b'));
  EXPECT_THAT(tokenizer.encode("<start_of_turn>"), testing::Not(testing::Contains(start)));
}

TEST(Gemma4, MergesByRankWithinLinesAndAlwaysStartsWithBos) {
  Metadata metadata;
  const Metadata::Texts tokens = {"<bos>", "<0xC3>", "<0xA9>", "a",  "b",    "c",      "▁",  "\n",
                                  "ab",    "bc",     "abc",    "▁a", "\n\n", "\n\n\n", "c\n"};
  Metadata::Integers types = {3, 6, 6};
  types.resize(tokens.size(), 1);
  metadata.set("tokenizer.ggml.model", std::string("gemma4"));
  metadata.set("tokenizer.ggml.tokens", tokens);
  metadata.set("tokenizer.ggml.token_type", types);
  metadata.set("tokenizer.ggml.merges",
               Metadata::Texts{"c \n", "b c", "a b", "ab c", "▁ a", "\n \n"});
  metadata.set("tokenizer.ggml.bos_token_id", 0);
  metadata.set("tokenizer.ggml.add_bos_token", false);
  const Tokenizer tokenizer(read_vocabulary(metadata));
  const std::string text = "abc\n\n\n aé\n\n\n\n";
  EXPECT_THAT(tokenizer.encode(text), ElementsAre(0, 3, 9, 13, 11, 1, 2, 12, 12));
  EXPECT_EQ(tokenizer.decode(tokenizer.encode(text)), text);

  metadata.set("tokenizer.ggml.model", std::string("gpt2"));
  metadata.set("tokenizer.ggml.pre", std::string("gemma4"));
  EXPECT_EQ(Tokenizer(read_vocabulary(metadata)).encode(text), tokenizer.encode(text));
  metadata.set("tokenizer.ggml.pre", std::string("sarvam-moe"));
  EXPECT_THAT(Tokenizer(read_vocabulary(metadata)).encode("\n\n\n a"), ElementsAre(12, 7, 11));
}

// The words are those of Python's `regex` module with the patterns in each maker's tokenizer.json.
TEST(WordSplitter, FollowsEachFamilysOwnRules) {
  const std::string text = "HelloWorld's 12345 ÉCOLEs a/b.\n/  7";
  EXPECT_THAT(WordSplitter("tekken").split(text),
              ElementsAre("Hello", "World", "'s", " ", "1", "2", "3", "4", "5", " ÉCOLEs", " a",
                          "/b", ".\n/", " ", " ", "7"));
  EXPECT_THAT(WordSplitter("smollm").split(text),
              ElementsAre("HelloWorld", "'s", " ", "1", "2", "3", "4", "5", " ÉCOLEs", " a", "/",
                          "b", ".", "\n", "/", "  ", "7"));
  EXPECT_THAT(WordSplitter("gpt-4o").split(text),
              ElementsAre("Hello", "World's", " ", "123", "45", " ÉCOLEs", " a", "/b", ".\n/", " ",
                          " ", "7"));
  EXPECT_THAT(WordSplitter("glm4").split(text),
              ElementsAre("HelloWorld", "'s", " ", "123", "45", " ÉCOLEs", " a", "/b", ".\n", "/",
                          " ", " ", "7"));
  EXPECT_THAT(WordSplitter("qwen2").split("हिंदी 12"),
              ElementsAre("ह", "िं", "द", "ी", " ", "1", "2"));
  EXPECT_THAT(WordSplitter("qwen35").split("हिंदी 12"), ElementsAre("हिंदी", " ", "1", "2"));
}

// The groups are those of llama.cpp's llama-vocab.cpp.
TEST(WordSplitter, KnowsEachNameOfAFamily) {
  const std::string text = "HelloWorld's 12345 a/b.\n/  7 汉字かなx हिंदी";
  const std::vector<std::vector<std::string>> groups = {
      {"gpt-2", "gigachat", "a.x-4.0", "exaone4", "jais", "granite-docling", "modern-bert",
       "roberta-bpe", "jina-es", "jina-de", "jina-v1-en", "jina-v2-es", "jina-v2-de",
       "jina-v2-code"},
      {"llama-bpe", "falcon-h1", "lfm2", "jina-v5-nano"},
      {"qwen2", "solar-open", "hunyuan", "grok-2", "kormo", "f2llmv2", "bailingmoe", "bailingmoe2",
       "llada-moe"},
      {"smollm", "codeshell", "exaone", "mellum2"},
      {"glm4", "glm5"},
      {"gpt-4o", "minimax-m2", "kanana2", "talkie", "granite-embed-multi-97m"},
      {"deepseek-v3", "hunyuan-dense", "joyai-llm"}};
  for (const auto& names : groups) {
    const WordSplitter first(names.front());
    for (const std::string& name : names) {
      EXPECT_EQ(WordSplitter(name).split(text), first.split(text)) << name;
      EXPECT_EQ(WordSplitter(name).adds_bos(), first.adds_bos()) << name;
    }
  }
}

TEST(WordSplitter, KnowsWhiteSpaceAsUnicodeDoes) {
  EXPECT_THAT(WordSplitter("qwen2").split("!\u180E!\u0085!\u3000!"),
              ElementsAre("!\u180E!", "\u0085", "!", "\u3000", "!"));
}

TEST(WordSplitter, KeepsAllTheTextInEveryFamily) {
  const std::string text = "It's 12345 汉字かな\r\n\t é\xFF!? " + std::string(100'000, 'A');
  for (const char* family : {"gpt-2", "llama-bpe", "dbrx", "qwen2", "qwen35", "smollm", "tekken",
                             "gpt-4o", "seed-coder", "deepseek-coder", "deepseek-v3", "kimi-k2"}) {
    std::string joined;
    for (const std::string_view word : WordSplitter(family).split(text)) joined += word;
    EXPECT_TRUE(joined == text) << family;
  }
}

TEST(WordSplitter, RefusesAnUnknownFamilyByName) {
  EXPECT_REFUSAL(WordSplitter("chameleon"), "'chameleon'");
  EXPECT_REFUSAL(WordSplitter(""), "tokenizer.ggml.pre");
}

Vocabulary read_small_vocabulary_with(const std::string& key, const Metadata::Value& value) {
  Metadata metadata;
  metadata.set(key, value);
  const auto by_default = [&](const std::string& other, const Metadata::Value& usual) {
    if (other != key) metadata.set(other, usual);
  };
  by_default("tokenizer.ggml.model", std::string("llama"));
  by_default("tokenizer.ggml.tokens", Metadata::Texts{"<unk>", "<s>", "</s>", "a"});
  by_default("tokenizer.ggml.scores", Metadata::Reals{0, 0, 0, 0});
  by_default("tokenizer.ggml.token_type", Metadata::Integers{2, 3, 3, 1});
  return Tokenizer(read_vocabulary(metadata)).vocabulary();
}

TEST(VocabularyReader, TakesAnIdOfAllOnesAsNone) {
  const Vocabulary read = read_small_vocabulary_with("tokenizer.ggml.bos_token_id", 4294967295);
  EXPECT_EQ(read.bos, std::nullopt);
  EXPECT_EQ(read.eos, 2);
}

TEST(VocabularyReader, TakesHarmlessOddities) {
  const auto read = read_small_vocabulary_with;
  EXPECT_THAT(read("tokenizer.ggml.scores", Metadata::Integers{0, 0, 0, -3, -4}).scores,
              ElementsAre(0, 0, 0, -3));
  EXPECT_EQ(read("tokenizer.ggml.token_type", Metadata::Reals{2, 3, 3, 4, 1}).kinds.back(),
            TokenKind::user_defined);
  EXPECT_EQ(read("tokenizer.ggml.add_bos_token", 0).add_bos, false);
  EXPECT_THAT(read("tokenizer.ggml.eos_token_ids", 3).turn_ends, ElementsAre(3));
  EXPECT_REFUSAL(read("tokenizer.ggml.add_bos_token", 2), "must be true or false");
}

TEST(VocabularyReader, EndsATextWithEosIfTheFileSaysSo) {
  EXPECT_EQ(read_small_vocabulary_with("tokenizer.ggml.add_eos_token", true).trailing, 2);
  EXPECT_EQ(read_small_vocabulary_with("tokenizer.ggml.add_eos_token", false).trailing,
            std::nullopt);
}

TEST(VocabularyReader, RefusesTablesThatDisagree) {
  const auto read = read_small_vocabulary_with;
  EXPECT_REFUSAL(read("tokenizer.ggml.eos_token_id", 4), "eos_token_id is 4");
  EXPECT_REFUSAL(read("tokenizer.ggml.scores", Metadata::Reals{0}), "4 tokens but 1 scores");
  EXPECT_REFUSAL(read("tokenizer.ggml.token_type", Metadata::Integers{2, 3}), "2 token types");
  EXPECT_REFUSAL(read("tokenizer.ggml.token_type", Metadata::Integers{2, 3, 3, 9}), "type 9");
  EXPECT_REFUSAL(read("tokenizer.ggml.token_type", Metadata::Integers{2, 3, 3, 6}), "spelled 'a'");
  EXPECT_REFUSAL(read("tokenizer.ggml.model", std::string("bert")), "'bert' is not supported");
}

}  // namespace
}  // namespace spillway::test
