#include "vocabularies.hpp"

#include "engine/vocabulary_reader.hpp"
#include "memory/drive_queue.hpp"
#include "model/gguf.hpp"
#include "plugin/plugin_loader.hpp"
#include "support/files.hpp"

namespace spillway::test {

Vocabulary shared_vocabulary(std::string_view name) {
  const PluginLoader host;
  DriveQueue storage(host.create({{"storage-mmap"}}));
  const auto path = data_file(fmt::format("vocab/ggml-vocab-{}.gguf", name));
  return read_vocabulary(read_model_files(storage, path).metadata);
}

std::string shared_template(const std::string& name) {
  for (const char* folder : {"templates", "newer-templates"}) {
    const auto path = data_file(folder) / (name + ".jinja");
    if (std::filesystem::exists(path)) return read_file(path);
  }
  return read_file(stand_in_folder() / (name + ".jinja"));
}

std::filesystem::path stand_in_folder() { return source_root() / "tests/text/stand_ins"; }

std::vector<std::filesystem::path> templates_in(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> files;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    if (entry.path().extension() == ".jinja") files.push_back(entry.path());
  }
  EXPECT_THAT(files, testing::Not(testing::IsEmpty())) << folder;
  return files;
}

std::vector<std::string> deepseek_markers() {
  return {"<think>",
          "</think>",
          "<｜tool▁calls▁begin｜>",
          "<｜tool▁calls▁end｜>",
          "<｜tool▁call▁begin｜>",
          "<｜tool▁call▁end｜>",
          "<｜tool▁sep｜>",
          "｜DSML｜"};
}

std::vector<std::string> kimi_markers() {
  return {"<think>",
          "</think>",
          "<|tool_calls_section_begin|>",
          "<|tool_calls_section_end|>",
          "<|tool_call_begin|>",
          "<|tool_call_argument_begin|>",
          "<|tool_call_end|>"};
}

std::vector<std::string> minimax_markers() {
  return {"<think>",     "</think>",    "<minimax:tool_call>", "</minimax:tool_call>", "<mm:think>",
          "</mm:think>", "<tool_call>", "</tool_call>",        "]<]minimax[>["};
}

Vocabulary byte_vocabulary() {
  Vocabulary vocabulary;
  vocabulary.add_space_prefix = false;
  for (int byte = 0; byte < 256; ++byte) {
    add_token(vocabulary, byte == ' ' ? "▁" : fmt::format("<0x{:02X}>", byte),
              byte == ' ' ? TokenKind::normal : TokenKind::byte);
  }
  vocabulary.bos = add_token(vocabulary, "<s>", TokenKind::control);
  vocabulary.eos = add_token(vocabulary, "</s>", TokenKind::control);
  return vocabulary;
}

Token add_token(Vocabulary& vocabulary, std::string spelling, TokenKind kind) {
  vocabulary.spellings.push_back(std::move(spelling));
  vocabulary.kinds.push_back(kind);
  vocabulary.scores.push_back(0);
  return static_cast<Token>(vocabulary.kinds.size() - 1);
}

}  // namespace spillway::test
