// Answers in which reasoning and calls lie between markers.
#include <utility>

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
        reads_calls_(format_.tools && dialect_.has_calls()),
        state_(format_.start == ReplyFormat::Start::in_thought ? State::reasoning : State::opening),
        after_marker_(format_.start != ReplyFormat::Start::plain) {
    if (dialect_.thinks_anywhere) content_ends_ = {think_open_, think_close_};
    if (reads_calls_ && !call_open_.empty()) content_ends_.push_back(call_open_);
    if (reads_calls_ && !dialect_.call_start.empty()) {
      content_ends_.emplace_back(dialect_.call_start);
    }
  }

  bool read(std::string& pending, bool last, ReplyParts& reply) override {
    switch (state_) {
      case State::opening:
        return read_opening(pending, last);
      case State::label:
        return read_label(pending, last);
      case State::reasoning:
        return read_reasoning(pending, last, reply);
      case State::content:
        return read_content(pending, last, reply);
      case State::call:
        return read_call(pending, last, reply);
      case State::bare_calls:
        return last && read_bare_calls(pending, reply);
    }
    return false;
  }

 private:
  enum class State { opening, label, reasoning, content, call, bare_calls };
  static constexpr size_t nowhere = std::string::npos;
  // A model that repeats a malformed call would have each one read up to all the later ends.
  static constexpr size_t most_false_ends = 16;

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
    const auto [at, marker] = read_until({&think_close_, 1}, pending, last, reply.reasoning);
    return !marker.empty() && enter(State::opening, pending, at + marker.size());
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
    // The end may also be spelled inside one of the call's strings, or missing at the very end.
    for (size_t end = std::max(start, last_false_end_); false_ends_ < most_false_ends;) {
      end = pending.find(call_close_.empty() ? call_open_ : call_close_, end + 1);
      if (end == nowhere && !last) return false;
      if (end == nowhere && (!opened || dialect_.needs_call_close)) break;
      const auto calls =
          dialect_.read_calls(std::string_view(pending).substr(0, end).substr(start), format_);
      if (!calls.empty()) {
        reply.calls.insert(reply.calls.end(), calls.begin(), calls.end());
        return enter(State::content, pending, end == nowhere ? end : end + call_close_.size());
      }
      if (end == nowhere) break;
      last_false_end_ = end;
      ++false_ends_;
    }
    const size_t marker_end = opened ? start : start + dialect_.call_start.size();
    reply.content.append(pending, 0, marker_end);
    pending.erase(0, marker_end);
    return enter(State::content, pending, 0);
  }

  bool read_bare_calls(std::string& pending, ReplyParts& reply) {
    reply.calls = dialect_.read_calls(pending, format_);
    return enter(State::content, pending, reply.calls.empty() ? 0 : nowhere);
  }

  ReplyFormat format_;
  const Dialect& dialect_;
  std::string think_open_;
  std::string think_close_;
  std::string call_open_;
  std::string call_close_;
  bool reads_calls_;
  std::vector<std::string> content_ends_;
  State state_;
  bool after_marker_;
  // The closing markers up to which the call in hand was malformed.
  size_t false_ends_ = 0;
  size_t last_false_end_ = 0;
};

}  // namespace

std::unique_ptr<ReplyReader> make_tag_reader(ReplyFormat format) {
  return std::make_unique<TagReader>(std::move(format));
}

}  // namespace spillway
