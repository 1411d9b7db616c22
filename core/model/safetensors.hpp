// A model as transformers saves it: a folder of safetensors and JSON files.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "model/gguf.hpp"
#include "model/json_document.hpp"

namespace spillway {

namespace folder_file {
inline constexpr std::string_view config = "config.json";
inline constexpr std::string_view tokenizer = "tokenizer.json";
// The weights are in the first, or in the shards that the second lists.
inline constexpr std::string_view weights = "model.safetensors";
inline constexpr std::string_view index = "model.safetensors.index.json";

inline constexpr std::string_view tokenizer_config = "tokenizer_config.json";
inline constexpr std::string_view special_tokens = "special_tokens_map.json";
inline constexpr std::string_view generation_config = "generation_config.json";
inline constexpr std::string_view chat_template = "chat_template.jinja";
inline constexpr std::string_view tool_template = "additional_chat_templates/tool_use.jinja";
inline constexpr std::array optional = {tokenizer_config, special_tokens, generation_config,
                                        chat_template, tool_template};
}  // namespace folder_file

// The folder that `path` is, or whose safetensors it names.
std::optional<std::string> safetensors_folder_of(const std::string& path);

ModelFiles read_safetensors_folder(ByteSource& source, const std::string& path);

// The files that an index names, sorted. Each lies beside the index.
std::vector<std::string> shards_in_index(const JsonValue& index);

}  // namespace spillway
