// Harmony's answers, which go on from the prompt's "<|start|>assistant":
//
//   <|channel|>analysis<|message|>Reasoning.<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}<|call|>
//   <|start|>assistant<|channel|>final<|message|>The answer.<|return|>
#include <algorithm>
#include <utility>

#include "text/dialects/call_text.hpp"
#include "text/dialects/unfinished_call.hpp"
#include "text/marked_text.hpp"
#include "text/reply_reader.hpp"

namespace spillway {
namespace {

// The word after the last `key` in a header.
std::string_view header_word(std::string_view header, std::string_view key) {
  const size_t at = header.rfind(key);
  if (at == std::string_view::npos) return {};
  const std::string_view rest = trimmed(header.substr(at + key.size()));
  return rest.substr(0, rest.find_first_of(" \t\r\n<\xFF"));
}

class ChannelReader final : public ReplyReader {
 public:
  explicit ChannelReader(ReplyFormat format)
      : format_(std::move(format)),
        channel_(format_.marker("<|channel|>")),
        message_(format_.marker("<|message|>")),
        end_(format_.marker("<|end|>")),
        body_ends_{end_, format_.marker("<|start|>"), channel_},
        header_starts_{format_.marker("<|start|>"), channel_, message_, std::string(recipient_key)},
        in_header_(format_.start == ReplyFormat::Start::plain),
        reasons_(format_.starts_thinking()) {}

  bool read(std::string& pending, bool last, ReplyParts& reply) override {
    return in_header_ ? read_header(pending, last) : read_body(pending, last, reply);
  }

  bool in_call() const override { return !in_header_ && !function_.empty(); }

  std::vector<ToolCall> unfinished_calls(std::string_view pending) const override {
    if (!in_call()) return {};
    pending = pending.substr(0, find_marker(pending, body_ends_, false).at);
    return up_to_unwritten(listed(call_with_json(function_, close_json(pending))), format_);
  }

 private:
  static constexpr std::string_view recipient_key = "to=";

  // One that is cut short is dropped. Text that starts with none is content.
  bool read_header(std::string& pending, bool last) {
    const std::string_view text = std::string_view(pending).substr(
        std::min(pending.find_first_not_of(white_space), pending.size()));
    const auto starts = [&](const std::string& start) { return text.starts_with(start); };
    const auto may_start = [&](const std::string& start) { return start.starts_with(text); };
    if (std::ranges::none_of(header_starts_, starts)) {
      if (text.empty() || (!last && std::ranges::any_of(header_starts_, may_start))) return false;
      return open_body("");
    }
    const size_t end = pending.find(message_);
    if (end == std::string::npos) return false;
    open_body(std::string_view(pending).substr(0, end));
    pending.erase(0, end + message_.size());
    return true;
  }

  // The recipient may come before the channel or after it.
  bool open_body(std::string_view header) {
    constexpr std::string_view functions = "functions.";
    std::string_view recipient = header_word(header, recipient_key);
    const bool is_function = recipient.starts_with(functions);
    if (is_function) recipient.remove_prefix(functions.size());
    function_ = format_.tools && (is_function || format_.offers(recipient)) ? recipient : "";
    reasons_ = function_.empty() && header_word(header, channel_) == "analysis";
    starts_body_ = true;
    in_header_ = false;
    return true;
  }

  bool read_body(std::string& pending, bool last, ReplyParts& reply) {
    const auto [at, marker] = find_marker(pending, body_ends_, last);
    if (!function_.empty() && marker.empty() && !last) return false;
    const std::string_view body = std::string_view(pending).substr(0, at);
    if (auto call = function_.empty() ? std::nullopt : call_with_json(function_, body)) {
      reply.calls.push_back(std::move(*call));
    } else if (!body.empty()) {
      std::string& out = reasons_ ? reply.reasoning : reply.content;
      const bool goes_on = std::exchange(reasons_ ? has_reasoned_ : has_spoken_, true);
      if (std::exchange(starts_body_, false) && goes_on) out += "\n\n";
      out += body;
    }
    pending.erase(0, at + (marker == end_ ? marker.size() : 0));
    in_header_ = !marker.empty();
    return in_header_;
  }

  ReplyFormat format_;
  std::string channel_;
  std::string message_;
  std::string end_;
  std::vector<std::string> body_ends_;
  std::vector<std::string> header_starts_;

  bool in_header_;
  // Of the message in hand.
  std::string function_;
  bool reasons_;
  bool starts_body_ = false;
  // Two messages of one kind are set apart by an empty line.
  bool has_reasoned_ = false;
  bool has_spoken_ = false;
};

}  // namespace

std::unique_ptr<ReplyReader> make_channel_reader(ReplyFormat format) {
  return std::make_unique<ChannelReader>(std::move(format));
}

}  // namespace spillway
