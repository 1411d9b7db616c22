#include "text/reply_parser.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "text/marked_text.hpp"
#include "text/reply_reader.hpp"

namespace spillway {

std::string ReplyFormat::marker(std::string_view spelling) const {
  std::string marked;
  for (; !spelling.empty(); spelling.remove_prefix(1)) {
    const auto starts_here = [&](const std::string& token) { return spelling.starts_with(token); };
    if (std::ranges::any_of(marker_tokens, starts_here)) marked += token_mark;
    marked += spelling[0];
  }
  return marked;
}

const Json& ReplyFormat::function(std::string_view name) const {
  static const Json none;
  for (const Json& tool : tools ? *tools : none) {
    if (member(member(tool, "function"), "name") == name) return member(tool, "function");
  }
  return none;
}

bool ReplyFormat::offers(std::string_view name) const { return !function(name).is_null(); }

ReplyParts& ReplyParts::operator+=(const ReplyParts& more) {
  reasoning += more.reasoning;
  content += more.content;
  calls.insert(calls.end(), more.calls.begin(), more.calls.end());
  return *this;
}

ReplyParser::ReplyParser(ReplyFormat format)
    : expects_space_(format.starts_with_space), stops_(std::move(format.stops)), content_(stops_) {
  const bool tags = format.dialect.layout == Dialect::Layout::tags;
  reader_ = (tags ? make_tag_reader : make_channel_reader)(std::move(format));
}

ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

ReplyParts ReplyParser::push(std::string_view text, bool last) {
  ReplyParts reply;
  for (const ReplyParts& step : push_steps(text, last)) reply += step;
  return reply;
}

std::vector<ReplyParts> ReplyParser::push_steps(std::string_view text, bool last) {
  if (!text.empty() && std::exchange(expects_space_, false) && text[0] == ' ') {
    text.remove_prefix(1);
  }
  pending_ += text;
  std::vector<ReplyParts> steps;
  read_pending(false, steps);
  if (last) read_pending(true, steps);
  if (last && !stopped()) pending_.clear();
  return steps;
}

void ReplyParser::read_pending(bool last, std::vector<ReplyParts>& steps) {
  // A call that is cut short becomes content, but no stop string in it has stopped anything.
  const bool ends_in_call = last && !stops_.empty() && !unfinished_calls().empty();
  for (bool more = true; more && !stopped();) {
    ReplyParts& step = steps.emplace_back();
    more = reader_->read(pending_, last, step);
    // A marker that meant nothing where it stood is text.
    std::erase(step.reasoning, token_mark);
    std::erase(step.content, token_mark);
    if (stops_.empty()) continue;
    held_content_ += step.content;
    if (!ends_in_call) step.content = content_.push(step.content);
    // No stop string goes on across a call, whose arguments may go out at once.
    if ((last && !more) || reader_->in_call()) step.content += content_.finish();
    held_content_.erase(0, step.content.size());
  }
}

std::vector<ToolCall> ReplyParser::unfinished_calls() const {
  return stopped() || pending_.empty() ? std::vector<ToolCall>()
                                       : reader_->unfinished_calls(pending_);
}

std::string ReplyParser::stop_string() const {
  for (const std::string& stop : stops_) {
    if (stopped() && !stop.empty() && held_content_.starts_with(stop)) return stop;
  }
  return {};
}

size_t ReplyParser::withheld_bytes() const {
  if (stops_.empty()) return 0;
  return held_content_.size() + pending_.size() - std::ranges::count(pending_, token_mark);
}

}  // namespace spillway
