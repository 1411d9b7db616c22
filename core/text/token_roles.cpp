#include "text/token_roles.hpp"

#include <algorithm>
#include <string_view>

namespace spillway {
namespace {

using Spellings = std::initializer_list<std::string_view>;

// A file names one end token, but a model may use any of its family's. Gemma 4 and GLM end a turn
// of calls by opening the tool's.
const Spellings turn_end_spellings = {
    "<|eot_id|>", "<|eom_id|>",       "<|end_of_text|>", "<|im_end|>",      "<|endoftext|>",
    "<|EOT|>",    "<|return|>",       "<|call|>",        "<end_of_turn>",   "<eos>",
    "<turn|>",    "<|tool_response>", "<|user|>",        "<|observation|>", "<｜end▁of▁sentence｜>",
    "[e~["};

// These end a turn only as control tokens. In Qwen and Gemma, "</s>" is HTML.
const Spellings plain_turn_ends = {"</s>", "[EOS]", "[EOT]"};

// Gemma's SentencePiece model does not call these special, and some files follow it.
const Spellings gemma_frames = {"<start_of_turn>", "<|turn>", "<|think|>", "<|tool>", "<tool|>"};

// Clients send these markers back inside earlier answers, and templates look for them there.
const Spellings returned_markers = {"<think>",      "</think>",   "<tool_call>",
                                    "</tool_call>", "<mm:think>", "</mm:think>"};

const Spellings control_markers = {
    // harmony
    "<|start|>", "<|channel|>", "<|constrain|>", "<|message|>", "<|end|>",
    // Gemma 4
    "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|\"|>",
    // Mistral
    "[TOOL_CALLS]", "[CALL_ID]", "[ARGS]", "[THINK]", "[/THINK]",
    // GLM
    "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>",
    // DeepSeek
    "<｜tool▁calls▁begin｜>", "<｜tool▁calls▁end｜>", "<｜tool▁call▁begin｜>",
    "<｜tool▁call▁end｜>", "<｜tool▁sep｜>", "｜DSML｜",
    // Kimi
    "<|tool_calls_section_begin|>", "<|tool_calls_section_end|>", "<|tool_call_begin|>",
    "<|tool_call_argument_begin|>", "<|tool_call_end|>",
    // MiniMax
    "<minimax:tool_call>", "</minimax:tool_call>", "]<]minimax[>["};

// DeepSeek's markup that has no brackets around it.
const Spellings open_markup = {"｜DSML｜", "<dsml:", "</dsml:", "<｜/table>｜"};

bool is_among(Spellings spellings, std::string_view spelling) {
  return std::ranges::count(spellings, spelling) != 0;
}

// Other user-defined tokens are ordinary text, such as runs of spaces. MiniMax turns its brackets
// either way.
bool looks_like_markup(std::string_view spelling) {
  const auto is_bracket = [](char edge) { return edge == '[' || edge == ']'; };
  if (spelling.size() < 2) return false;
  return (spelling.starts_with('<') && spelling.ends_with('>')) ||
         (is_bracket(spelling.front()) && is_bracket(spelling.back())) ||
         is_among(open_markup, spelling);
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
    if (is_among(turn_end_spellings, spelling) ||
        (is_among(plain_turn_ends, spelling) && kind == TokenKind::control)) {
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
