// A family's answers, through its template, a vocabulary with its tokens, and the parser.
#pragma once

#include <nlohmann/json.hpp>

#include "base/error.hpp"
#include "support/files.hpp"
#include "text/chat_template.hpp"
#include "text/marked_text.hpp"
#include "text/reply_stream.hpp"
#include "text/text_stream.hpp"
#include "text/utf8.hpp"
#include "vocabularies.hpp"

namespace spillway::test {

// In an answer, it cuts a marker's characters so that they come as ordinary tokens.
inline constexpr std::string_view as_text = "¦";

inline Json offered_tools() {
  return Json::parse(R"([{"type": "function", "function": {"name": "f", "parameters": {
    "type": "object",
    "$defs": {"Code": {"enum": ["1", "2"]}, "Loop": {"$ref": "#/$defs/Loop"}},
    "properties": {
      "zip": {"type": "string"}, "days": {"type": "integer"}, "code": {"$ref": "#/$defs/Code"},
      "loop": {"$ref": "#/$defs/Loop"}, "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
      "tag": {"type": ["string", "null"]}, "codes": {"type": "array", "items": {"$ref": "#/$defs/Code"}},
      "box": {"type": "object", "properties": {"item": {"type": "string"}}}}}}}])");
}

// What a client holds after some of a stream's pieces.
struct Received {
  ReplyParts reply;
  std::optional<ToolCall> open;
  std::vector<ToolCall> broken;

  void add(const std::vector<ReplyPiece>& pieces) {
    using Kind = ReplyPiece::Kind;
    for (const auto& [kind, text] : pieces) {
      const bool in_call =
          kind == Kind::arguments || kind == Kind::call_end || kind == Kind::call_break;
      ASSERT_EQ(open.has_value(), in_call);
      if (kind == Kind::reasoning) reply.reasoning += text;
      if (kind == Kind::content) reply.content += text;
      if (kind == Kind::call_start) open = {text, ""};
      if (kind == Kind::arguments) open->arguments += text;
      if (kind == Kind::call_end) reply.calls.push_back(*std::exchange(open, std::nullopt));
      if (kind == Kind::call_break) broken.push_back(*std::exchange(open, std::nullopt));
    }
  }
};

class Family {
 public:
  Family(const std::string& name, const std::vector<std::string>& special_tokens)
      : tokenizer_(vocabulary_with(name, special_tokens)), template_(tokenizer_) {}

  ChatPrompt prompt(const Json& messages, ChatOptions options = {}) const {
    if (options.tools == nullptr) options.tools = &tools_;
    return template_.apply(messages, options);
  }
  static Json question() { return Json::array({{{"role", "user"}, {"content", "Hi"}}}); }

  // Checks that the size of the pieces does not matter.
  ReplyParts parse(std::string_view answer, const ChatOptions& options = {}) const {
    return parse_in(prompt(question(), options).reply, answer);
  }

  ReplyParts parse_in(const ReplyFormat& format, std::string_view answer) const {
    const std::string text = marked(answer);
    ReplyParts whole = ReplyParser(format).push(text, true);
    for (const size_t piece : {1, 2, 7}) {
      ReplyParser parser(format);
      ReplyParts reply;
      for (size_t at = 0; at < text.size(); at += piece) {
        reply += parser.push(text.substr(at, piece), false);
      }
      reply += parser.push("", true);
      EXPECT_EQ(summary(reply), summary(whole)) << "in pieces of " << piece;
    }
    Received received = stream(format, answer, ReplyStream::End::finished);
    for (size_t at = 0; at < std::min(whole.calls.size(), received.reply.calls.size()); ++at) {
      std::string& arguments = received.reply.calls[at].arguments;
      const std::string& expected = whole.calls[at].arguments;
      if (nlohmann::json::parse(arguments) == nlohmann::json::parse(expected)) arguments = expected;
    }
    EXPECT_EQ(summary(received.reply), summary(whole)) << "with early arguments";
    for (const ToolCall& call : received.broken) EXPECT_FALSE(Json::accept(call.arguments));
    return whole;
  }

  // A character at a time.
  Received stream(const ReplyFormat& format, std::string_view answer, ReplyStream::End end) const {
    ReplyStream stream(format, {.early_arguments = true});
    Received received;
    const std::string text = marked(answer);
    for (size_t at = 0, bytes = 0; at < text.size(); at += bytes) {
      bytes = first_character(std::string_view(text).substr(at)).bytes;
      received.add(stream.push(text.substr(at, bytes), ReplyStream::End::not_yet));
    }
    received.add(stream.push("", end));
    return received;
  }

  // Of the last call, `early` must have gone out once `start` is written, and `whole` in the end.
  void expect_streamed(const std::string& start, const std::string& early, const std::string& rest,
                       const std::string& whole) const {
    const ReplyFormat format = prompt(question()).reply;
    const Received cut = stream(format, start, ReplyStream::End::cut_short);
    ASSERT_EQ(cut.broken.size(), 1U) << start;
    EXPECT_EQ(cut.broken[0].arguments, early);
    EXPECT_EQ(cut.reply.content, "");
    const Received all = stream(format, start + rest, ReplyStream::End::finished);
    EXPECT_THAT(all.broken, testing::IsEmpty());
    ASSERT_EQ(all.reply.calls.size(), cut.reply.calls.size() + 1);
    EXPECT_EQ(all.reply.calls.back().arguments, whole);
    parse(start + rest);
  }

  // As "reasoning|content|name(arguments)...".
  std::string read(std::string_view answer, const ChatOptions& options = {}) const {
    return summary(parse(answer, options));
  }

  std::string read_until(const std::string& stop, std::string_view answer) const {
    ReplyFormat format = prompt(question()).reply;
    format.stops = {stop};
    return summary(parse_in(format, answer));
  }

  // The prompt must end with `ending`, and `answer` then be read as `parts`.
  void expect_continued(Json last, const std::string& ending, std::string_view answer,
                        const std::string& parts, const ChatOptions& options = {}) const {
    Json messages = question();
    last["role"] = "assistant";
    messages.push_back(std::move(last));
    const ChatPrompt continued = prompt(messages, options);
    EXPECT_THAT(continued.text, testing::EndsWith(ending));
    EXPECT_EQ(summary(parse_in(continued.reply, answer)), parts) << ending;
  }

  // The prompt for what follows the results of the answer's calls, as a client would ask for it.
  std::string sent_back(std::string_view answer, const ChatOptions& options = {}) const {
    const ReplyParts reply = parse(answer, options);
    Json messages = question();
    messages.push_back({{"role", "assistant"}, {"content", reply.content}});
    if (!reply.reasoning.empty()) messages[1]["reasoning_content"] = reply.reasoning;
    for (const ToolCall& call : reply.calls) {
      const std::string number = std::to_string(messages.size() - 1);
      messages[1]["tool_calls"].push_back(
          {{"id", "abcd1234" + number},
           {"function", {{"name", call.name}, {"arguments", call.arguments}}}});
      messages.push_back(
          {{"role", "tool"}, {"tool_call_id", "abcd1234" + number}, {"content", "R" + number}});
    }
    return prompt(messages, options).text;
  }

  // The template must write the answer again, byte for byte, where the model wrote it.
  void expect_round_trip(const std::string& answer, const std::string& parts,
                         const ChatOptions& options = {}) const {
    EXPECT_EQ(read(answer, options), parts);
    EXPECT_THAT(sent_back(answer, options),
                testing::StartsWith(prompt(question(), options).text + answer));
  }

  // Wherever a call is cut, all of it is still there: as the call, or as content.
  void expect_nothing_lost(const std::string& call) const {
    const std::string whole = read(call);
    for (size_t bytes = 1; bytes < call.size(); ++bytes) {
      const std::string start = call.substr(0, bytes);
      if (valid_utf8_bytes(start) < bytes) continue;
      // This vocabulary reads the ▁ of a marker that is cut as a space.
      EXPECT_THAT(read(start), testing::AnyOf(whole, "|" + unmarked(marked(start)) + "|"));
    }
  }

 private:
  static Vocabulary vocabulary_with(const std::string& name,
                                    const std::vector<std::string>& special_tokens) {
    Vocabulary vocabulary = byte_vocabulary();
    vocabulary.chat_template = shared_template(name);
    for (const std::string& token : special_tokens)
      add_token(vocabulary, token, TokenKind::control);
    return vocabulary;
  }

  static std::string summary(const ReplyParts& reply) {
    std::string text = reply.reasoning + "|" + reply.content + "|";
    for (const ToolCall& call : reply.calls) text += call.name + "(" + call.arguments + ")";
    return text;
  }

  std::string marked(std::string_view answer) const {
    TextStream stream;
    std::string text;
    for (size_t start = 0, end = 0; start < answer.size(); start = end + as_text.size()) {
      end = std::min(answer.find(as_text, start), answer.size());
      for (const Token token :
           tokenizer_.encode(answer.substr(start, end - start), {false, true})) {
        text += stream.push(tokenizer_.piece(token), tokenizer_.markers().contains(token));
      }
    }
    return text + stream.finish();
  }

  Tokenizer tokenizer_;
  ChatTemplate template_;
  Json tools_ = offered_tools();
};

}  // namespace spillway::test
