#include "text/reply_stream.hpp"

#include <utility>

#include "text/dialects/unfinished_call.hpp"

namespace spillway {
namespace {

using Kind = ReplyPiece::Kind;

// A preview reads the whole call again, so it waits for the call to grow by this part.
constexpr size_t preview_growth_divisor = 512;

}  // namespace

std::vector<ReplyPiece> ReplyStream::push(std::string_view text, End end) {
  // All that there is of a call goes out before it breaks.
  if (end == End::cut_short && options_.early_arguments) {
    previewed_bytes_ = 0;
    pieces_ = push(std::exchange(text, {}), End::not_yet);
  }
  bool cut_in_call = false;
  for (ReplyParts& step : parser_.push_steps(text, end != End::not_yet)) {
    if (step.reasoning.empty() && step.content.empty() && step.calls.empty()) continue;
    if (step.calls.empty()) {
      cut_in_call = cut_in_call || (open_ && end == End::cut_short);
      break_call();
      ended_early_ = 0;
    }
    if (!step.reasoning.empty()) say(Kind::reasoning, std::move(step.reasoning));
    // The parser gives a call that is cut short as content, but it has gone out as arguments.
    if (!step.content.empty() && !cut_in_call) say(Kind::content, std::move(step.content));
    settle(step.calls);
    cut_in_call = cut_in_call && step.calls.empty();
    bytes_since_preview_ = previewed_bytes_ = 0;
  }
  bytes_since_preview_ += text.size();
  if (end != End::not_yet) {
    break_call();
  } else if (options_.early_arguments &&
             bytes_since_preview_ > previewed_bytes_ / preview_growth_divisor) {
    previewed_bytes_ += std::exchange(bytes_since_preview_, 0);
    preview(parser_.unfinished_calls());
  }
  return std::exchange(pieces_, {});
}

void ReplyStream::say(Kind kind, std::string text) { pieces_.push_back({kind, std::move(text)}); }

void ReplyStream::preview(const std::vector<ToolCall>& calls) {
  if (calls.size() <= ended_early_) return;
  for (; ended_early_ + 1 < calls.size(); ++ended_early_) end_call(calls[ended_early_]);
  const ToolCall& call = calls.back();
  if (!open_) start_call(call);
  if (!open_ || call.arguments.size() <= open_->arguments.size() ||
      !call.arguments.starts_with(open_->arguments)) {
    return;
  }
  say(Kind::arguments, call.arguments.substr(open_->arguments.size()));
  open_->arguments = call.arguments;
}

void ReplyStream::settle(const std::vector<ToolCall>& calls) {
  for (size_t index = std::exchange(ended_early_, 0); index < calls.size(); ++index) {
    end_call(calls[index]);
  }
  break_call();
}

void ReplyStream::start_call(const ToolCall& call) {
  if (called_ && !options_.parallel_calls) return;
  open_ = {call.name, ""};
  say(Kind::call_start, call.name);
}

void ReplyStream::end_call(const ToolCall& call) {
  std::optional<std::string> rest;
  if (open_ && open_->name == call.name) rest = rest_of_arguments(open_->arguments, call.arguments);
  if (!rest) {
    break_call();
    start_call(call);
  }
  if (!std::exchange(open_, std::nullopt)) return;
  say(Kind::arguments, rest.value_or(call.arguments));
  say(Kind::call_end);
  called_ = true;
}

void ReplyStream::break_call() {
  if (std::exchange(open_, std::nullopt)) say(Kind::call_break);
}

}  // namespace spillway
