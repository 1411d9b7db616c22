// Answers in which reasoning and calls lie between markers.
#include <optional>
#include <utility>

#include "text/dialects/call_text.hpp"
#include "text/dialects/unfinished_call.hpp"
#include "text/marked_text.hpp"
#include "text/reply_reader.hpp"

namespace spillway {
namespace {

class TagReader final : public ReplyReader {
 public:
  explicit TagReader(ReplyFormat format)
      : format_(std::move(format)),
        dialect_(format_.dialect),
        think_open_(format_.marker(dialect_.think_open)),
        think_close_(format_.marker(dialect_.think_close)),
        call_open_(format_.marker(dialect_.call_open)),
        call_close_(format_.marker(dialect_.call_close)),
        call_start_(format_.marker(dialect_.call_start)),
        reads_calls_(format_.tools && dialect_.has_calls()),
        state_(format_.starts_thinking() ? State::reasoning
               : format_.continues()     ? State::content
                                         : State::opening),
        after_marker_(format_.start != ReplyFormat::Start::plain && !format_.continues()) {
    if (dialect_.thinks_anywhere) content_ends_ = {think_open_, think_close_};
    if (reads_calls_ && !call_open_.empty()) {
      content_ends_.push_back(call_open_);
      reasoning_ends_.push_back(call_open_);
    }
    if (reads_calls_ && !call_start_.empty()) content_ends_.push_back(call_start_);
  }

  bool read(std::string& pending, bool last, ReplyParts& reply) override {
    switch (state_) {
      case State::opening:
        return read_opening(pending, last);
      case State::label:
        return read_label(pending, last);
      case State::reasoning:
        return read_reasoning(pending, last, reply);
      case State::call_in_thought:
        return read_call_in_thought(pending, last, reply);
      case State::content:
        return read_content(pending, last, reply);
      case State::call:
        return read_call(pending, last, reply);
      case State::bare_calls:
        return last && read_bare_calls(pending, reply);
    }
    return false;
  }

  bool in_call() const override { return state_ == State::call || state_ == State::bare_calls; }

  std::vector<ToolCall> unfinished_calls(std::string_view pending) const override {
    if (!in_call()) return {};
    take(pending, call_open_);
    // What lies beyond a marker may belong to this call or not.
    std::vector<std::string> ends = {call_open_, call_close_};
    std::erase(ends, "");
    pending = pending.substr(0, find_marker(pending, ends, false).at);
    const std::string closed = dialect_.close_call(pending, format_);
    return up_to_unwritten(dialect_.read_calls(closed, CallEnd::marker, format_), format_);
  }

 private:
  enum class State { opening, label, reasoning, call_in_thought, content, call, bare_calls };
  static constexpr size_t nowhere = std::string::npos;
  // A model that repeats a malformed call would have each one read up to all the later ends.
  static constexpr size_t most_false_ends = 32;

  // Drops the first `bytes`, which end with a marker.
  bool enter(State state, std::string& pending, size_t bytes) {
    pending.erase(0, bytes);
    after_marker_ = after_marker_ || bytes > 0;
    state_ = state;
    false_ends_ = last_false_end_ = 0;
    return true;
  }

  // The line breaks on both sides of a marker are layout. Those before it stay pending with it.
  FoundMarker read_until(std::span<const std::string> markers, std::string& pending, bool last,
                         std::string& out) {
    if (after_marker_) pending.erase(0, pending.find_first_not_of('\n'));
    after_marker_ = after_marker_ && pending.empty();
    const FoundMarker found = find_marker(pending, markers, last);
    size_t end = found.at;
    if (!found.marker.empty() || (!last && !markers.empty())) {
      while (end > 0 && pending[end - 1] == '\n') --end;
    }
    out.append(pending, 0, end);
    pending.erase(0, end);
    return {found.at - end, found.marker};
  }

  bool read_opening(std::string& pending, bool last) {
    const size_t start = std::min(pending.find_first_not_of(white_space), pending.size());
    const std::string_view text = std::string_view(pending).substr(start);
    if (text.starts_with(think_open_)) {
      return enter(State::label, pending, start + think_open_.size());
    }
    if (!last && think_open_.starts_with(text)) return false;
    const bool calls = reads_calls_ && call_open_.empty() && text.starts_with('{');
    return enter(calls ? State::bare_calls : State::content, pending, 0);
  }

  bool read_label(std::string& pending, bool last) {
    const std::string_view label = dialect_.think_label;
    if (pending.starts_with(label)) return enter(State::reasoning, pending, label.size());
    return (last || !label.starts_with(pending)) && enter(State::reasoning, pending, 0);
  }

  bool read_reasoning(std::string& pending, bool last, ReplyParts& reply) {
    const auto [at, marker] = read_until(reasoning_ends_, pending, last, reply.reasoning);
    if (marker.empty()) return false;
    if (marker == call_open_) return enter(State::call_in_thought, pending, 0);
    return enter(State::opening, pending, at + marker.size());
  }

  // A call in a thought is only a draft, unless the answer ends with it and the thought never does.
  bool read_call_in_thought(std::string& pending, bool last, ReplyParts& reply) {
    if (pending.find(think_close_) == nowhere) {
      if (!last) return false;
      take_final_calls(pending, reply);
    }
    const auto [at, marker] = read_until({&think_close_, 1}, pending, last, reply.reasoning);
    return enter(State::opening, pending, at + marker.size());
  }

  void take_final_calls(std::string& pending, ReplyParts& reply) const {
    ReplyFormat as_content = format_;
    as_content.start = ReplyFormat::Start::mid_content;
    size_t at = pending.find(call_open_);
    for (size_t tries = 0; at != nowhere && tries < most_false_ends; ++tries) {
      TagReader reader(as_content);
      std::string rest = pending.substr(at);
      ReplyParts read;
      while (reader.read(rest, true, read)) continue;
      if (!read.calls.empty() && trimmed(read.content).empty()) {
        reply.calls = std::move(read.calls);
        pending.erase(pending.substr(0, at).find_last_not_of('\n') + 1);
        return;
      }
      at = pending.find(call_open_, at + 1);
    }
  }

  bool read_content(std::string& pending, bool last, ReplyParts& reply) {
    const auto [at, marker] = read_until(content_ends_, pending, last, reply.content);
    if (marker.empty()) return false;
    if (marker != think_open_ && marker != think_close_) return enter(State::call, pending, 0);
    reply.content.append(pending, 0, at);
    return enter(marker == think_open_ ? State::label : State::content, pending,
                 at + marker.size());
  }

  // A call keeps its marker and the line breaks before it, in case it turns out to be content.
  bool read_call(std::string& pending, bool last, ReplyParts& reply) {
    const size_t first = pending.find_first_not_of('\n');
    const bool opened = std::string_view(pending).substr(first).starts_with(call_open_);
    const size_t start = first + (opened ? call_open_.size() : 0);
    // A marker may also be spelled inside one of the call's strings, and the closing one missing.
    for (size_t end = std::max(start, last_false_end_); false_ends_ < most_false_ends;) {
      const size_t close = call_close_.empty() ? nowhere : pending.find(call_close_, end + 1);
      end = std::min(close, opened ? pending.find(call_open_, end + 1) : nowhere);
      if (end == nowhere && !last) return false;
      if (end == nowhere && !opened) break;
      const std::string_view text = std::string_view(pending).substr(0, end).substr(start);
      const size_t next = end == close && end != nowhere ? end + call_close_.size() : end;
      auto calls =
          dialect_.read_calls(text, end == nowhere ? CallEnd::nothing : CallEnd::marker, format_);
      if (calls.empty() && next != end) {
        const std::optional<bool> certain = is_certain_end(pending, next, last);
        if (!certain) return false;
        if (*certain) calls = dialect_.read_calls(text, CallEnd::certain, format_);
      }
      if (!calls.empty()) {
        reply.calls.insert(reply.calls.end(), calls.begin(), calls.end());
        return enter(State::content, pending, next);
      }
      if (end == nowhere) break;
      last_false_end_ = end;
      ++false_ends_;
    }
    const size_t marker_end = last && is_cut_short(pending) ? pending.size()
                              : opened                      ? start
                                                            : start + call_start_.size();
    reply.content.append(pending, 0, marker_end);
    pending.erase(0, marker_end);
    return enter(State::content, pending, 0);
  }

  // In the middle of a value, so that any whole call within it is only quoted.
  bool is_cut_short(std::string_view pending) const {
    return !call_close_.empty() && unclosed(pending, call_open_, call_close_) > 0 &&
           !trimmed(pending).ends_with(call_close_) && !unfinished_calls(pending).empty();
  }

  // Whether nothing follows a closing marker, or a call of an offered function. Unset until known.
  std::optional<bool> is_certain_end(std::string_view pending, size_t at, bool last) const {
    std::string_view after = pending.substr(at);
    if (!take(after, call_open_)) {
      if (!last && call_open_.starts_with(trimmed(after))) return std::nullopt;
      return trimmed(after).empty();
    }
    const size_t end = std::min(after.find(call_close_), after.find(call_open_));
    if (end == nowhere && !last) return std::nullopt;
    const auto calls = dialect_.read_calls(after.substr(0, end), CallEnd::certain, format_);
    return !calls.empty() && format_.offers(calls.front().name);
  }

  bool read_bare_calls(std::string& pending, ReplyParts& reply) {
    reply.calls = dialect_.read_calls(pending, CallEnd::nothing, format_);
    return enter(State::content, pending, reply.calls.empty() ? 0 : nowhere);
  }

  ReplyFormat format_;
  const Dialect& dialect_;
  std::string think_open_;
  std::string think_close_;
  std::string call_open_;
  std::string call_close_;
  std::string call_start_;
  bool reads_calls_;
  std::vector<std::string> reasoning_ends_ = {think_close_};
  std::vector<std::string> content_ends_;
  State state_;
  bool after_marker_;
  // The markers up to which the call in hand was malformed.
  size_t false_ends_ = 0;
  size_t last_false_end_ = 0;
};

}  // namespace

std::unique_ptr<ReplyReader> make_tag_reader(ReplyFormat format) {
  return std::make_unique<TagReader>(std::move(format));
}

}  // namespace spillway
