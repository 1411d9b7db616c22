#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "text/tokenizer.hpp"

namespace spillway::test {

// One of llama-spm, llama-bpe, gpt-2 and qwen2, from the test data.
Vocabulary shared_vocabulary(std::string_view name);

// A real one from the test data, or else one of stand_ins/.
std::string shared_template(const std::string& name);
std::filesystem::path stand_in_folder();
std::vector<std::filesystem::path> templates_in(const std::filesystem::path& folder);

// The tokens that a family's answers are parsed by, over all its versions.
std::vector<std::string> deepseek_markers();
std::vector<std::string> kimi_markers();
std::vector<std::string> minimax_markers();

// A token for each byte, whose id is the byte, then <s> (256) and </s> (257).
Vocabulary byte_vocabulary();
Token add_token(Vocabulary& vocabulary, std::string spelling, TokenKind kind);

}  // namespace spillway::test

#define EXPECT_REFUSAL(statement, text) \
  EXPECT_THAT([&] { statement; },       \
              testing::ThrowsMessage<spillway::Failure>(testing::HasSubstr(text)))
