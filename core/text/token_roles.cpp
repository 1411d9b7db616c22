#include "text/token_roles.hpp"

#include <algorithm>
#include <string_view>

namespace spillway {
namespace {

using Spellings = std::initializer_list<std::string_view>;

// A file names one end token, but a model may use any of its family's. Gemma 4 and GLM end a turn
// of calls by opening the tool's.
const Spellings turn_end_spellings = {"<|eot_id|>", "<|eom_id|>",      "<|end_of_text|>",
                                      "<|im_end|>", "<|endoftext|>",   "<|EOT|>",
                                      "<|return|>", "<|call|>",        "<end_of_turn>",
                                      "<eos>",      "<turn|>",         "<|tool_response>",
                                      "<|user|>",   "<|observation|>", "<｜end▁of▁sentence｜>"};

// Gemma's SentencePiece model does not call these special, and some files follow it.
const Spellings gemma_frames = {"<start_of_turn>", "<|turn>", "<|think|>", "<|tool>", "<tool|>"};

// Clients send these markers back inside earlier answers, and templates look for them there.
const Spellings returned_markers = {"<think>", "</think>", "<tool_call>", "</tool_call>"};

const Spellings control_markers = {
    "<|start|>",    "<|channel|>", "<|constrain|>", "<|message|>",  "<|end|>",   // harmony
    "<|channel>",   "<channel|>",  "<|tool_call>",  "<tool_call|>", "<|\"|>",    // Gemma 4
    "[TOOL_CALLS]", "[CALL_ID]",   "[ARGS]",        "[THINK]",      "[/THINK]",  // Mistral
    "<arg_key>",    "</arg_key>",  "<arg_value>",   "</arg_value>"};             // GLM

bool is_among(Spellings spellings, std::string_view spelling) {
  return std::ranges::count(spellings, spelling) != 0;
}

// Other user-defined tokens are ordinary text, such as runs of spaces.
bool looks_like_markup(std::string_view spelling) {
  return (spelling.starts_with('<') && spelling.ends_with('>')) ||
         (spelling.starts_with('[') && spelling.ends_with(']'));
}

bool looks_like_html(std::string_view spelling) {
  return spelling.find_first_not_of("</>abcdefghijklmnopqrstuvwxyz123456") == std::string::npos;
}

}  // namespace

TokenRoles::TokenRoles(Vocabulary& vocabulary)
    : vocabulary_(vocabulary),
      turn_ends_(vocabulary.turn_ends.begin(), vocabulary.turn_ends.end()) {
  if (vocabulary.eos) turn_ends_.insert(*vocabulary.eos);
  const bool harmony = std::ranges::count(vocabulary.spellings, "<|channel|>") != 0;
  for (Token token = 0; token < std::ssize(vocabulary.kinds); ++token) {
    const std::string& spelling = vocabulary.spellings[token];
    if (!looks_like_markup(spelling)) continue;
    TokenKind& kind = vocabulary.kinds[token];
    // In Qwen and Gemma, "</s>" is only HTML.
    if (is_among(turn_end_spellings, spelling) ||
        (spelling == "</s>" && kind == TokenKind::control)) {
      turn_ends_.insert(token);
    }
    // In harmony it only ends one message of a turn, whatever the file says.
    if (spelling == "<|end|>" && harmony) turn_ends_.erase(token);
    if (spelling == "<|end|>" && !harmony) turn_ends_.insert(token);
    const bool gemma = is_among(gemma_frames, spelling);
    has_html_tokens_ = has_html_tokens_ || gemma;
    const bool returned = is_among(returned_markers, spelling);
    if (gemma || ends_turn(token) || token == vocabulary.bos) {
      kind = TokenKind::control;  // or else a user's text could spell it
    } else if (kind != TokenKind::normal && (returned || is_among(control_markers, spelling))) {
      kind = returned ? TokenKind::user_defined : TokenKind::control;
      markers_.insert(token);
    }
  }
}

Origin TokenRoles::writer_of(Token token) const {
  if (vocabulary_.kinds[token] != TokenKind::user_defined) return Origin::program;
  if (markers_.contains(token)) return Origin::model;
  const std::string& spelling = vocabulary_.spellings[token];
  const bool text = !looks_like_markup(spelling) || (has_html_tokens_ && looks_like_html(spelling));
  return text ? Origin::user : Origin::model;
}

}  // namespace spillway
