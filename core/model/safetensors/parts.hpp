// Each translates one part of a folder into GGUF's keys and names.
#pragma once

#include "model/gguf.hpp"
#include "model/safetensors/folder.hpp"

namespace spillway {

// `general.architecture` and `<architecture>.*`.
void translate_config(const JsonValue& config, Metadata& metadata);

// The tensors and the shards.
void translate_weights(const ModelFolder& folder, const JsonValue& config, ModelFiles& files);

// `general.sampling.*` and the tokens that are never sampled. `generation` may be absent.
void translate_generation(const JsonValue& generation, Metadata& metadata);

// `tokenizer.*`: the tables, the tokens with a role, and the chat templates.
void translate_tokenizer(const ModelFolder& folder, const JsonValue& config,
                         const JsonValue& generation, Metadata& metadata);

struct TextFrame {
  std::optional<int64_t> leading, trailing;
};
// The tokens that tokenizer.json's post-processor puts around a text.
TextFrame text_frame_of(const JsonValue& tokenizer);

// Whether an entry of added_tokens is matched in the normalised text.
bool is_normalized(const JsonValue& added_token);

// How tokenizer.json prepares text for its merges. Returns whether it is SentencePiece.
bool translate_text_rules(const JsonValue& tokenizer, Metadata& metadata);

}  // namespace spillway
