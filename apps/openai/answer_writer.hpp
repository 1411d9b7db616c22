// The generator's outputs for one query, turned into one API's response or its stream.
#pragma once

#include <string>
#include <string_view>

#include "openai/api_error.hpp"
#include "openai/query.hpp"
#include "text/reply_stream.hpp"

namespace spillway {

// Streams are returned as the text of server-sent events, which may be empty.
class AnswerWriter {
 public:
  virtual ~AnswerWriter() = default;

  // What a stream sends before any output, and when it has been silent.
  virtual std::string opening() { return {}; }
  virtual std::string heartbeat() { return ": working\n\n"; }
  // For a query with `stream_progress`, so many seconds after its start.
  virtual std::string progress(const PromptProgress& /*prompt*/, double /*seconds*/) { return {}; }
  // Returns nothing if the query does not stream. Fails if the output ends with an error.
  virtual std::string add(size_t choice, const Output& output) = 0;
  virtual bool complete() const = 0;
  // What ends a stream that has failed.
  virtual std::string failure(const ApiError& error) = 0;
  // Once it is complete, for a query that does not stream. Only json_text can write it.
  virtual Json response() const = 0;

  // Of the request's body, until the answer is complete.
  virtual uint64_t kept_bytes() const { return 0; }
  // As JSON, for the response or the stream's last event.
  void set_timings(std::string timings) { timings_ = std::move(timings); }

 protected:
  void add_timings(Json& object) const;

 private:
  std::string timings_;
};

// 96 random bits, in hexadecimal.
std::string random_id();
// The name may be empty.
std::string server_event(std::string_view name, const Json& data);

// Fails if the output ends with an error.
const std::optional<Ending>& checked_ending(const Output& output);

ReplyStream reply_stream_for(const Query& query);
// Sets `ending` to the checked one, with the reason that the stream has found.
std::vector<ReplyPiece> read_output(ReplyStream& stream, const Output& output,
                                    std::optional<Ending>& ending);

}  // namespace spillway
