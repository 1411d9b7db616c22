#include "openai/answer_writer.hpp"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace spillway {

void AnswerWriter::add_timings(Json& object) const {
  if (!timings_.empty()) object["timings"] = verbatim_json(timings_);
}

std::string random_id() {
  return fmt::format("{:08x}{:08x}{:08x}", random_seed(), random_seed(), random_seed());
}

std::string server_event(std::string_view name, const Json& data) {
  return name.empty() ? fmt::format("data: {}\n\n", json_text(data))
                      : fmt::format("event: {}\ndata: {}\n\n", name, json_text(data));
}

const std::optional<Ending>& checked_ending(const Output& output) {
  if (output.ending && output.ending->reason == Ending::Reason::error) {
    fail("{}", output.ending->error);
  }
  return output.ending;
}

ReplyStream reply_stream_for(const Query& query) {
  return {query.reply, {.early_arguments = query.stream, .parallel_calls = query.parallel_calls}};
}

std::vector<ReplyPiece> read_output(ReplyStream& stream, const Output& output,
                                    std::optional<Ending>& ending) {
  using End = ReplyStream::End;
  ending = checked_ending(output);
  const End end = !ending                                    ? End::not_yet
                  : ending->reason == Ending::Reason::length ? End::cut_short
                                                             : End::finished;
  std::vector<ReplyPiece> pieces = stream.push(output.marked_text, end);
  // The parser may see a stop string only at the end, in what it held back as a possible call.
  // One in a call that has gone out as arguments has cut nothing.
  const bool broke =
      std::ranges::count(pieces, ReplyPiece::Kind::call_break, &ReplyPiece::kind) > 0;
  if (ending && stream.parser().stopped() && !broke) ending->reason = Ending::Reason::stop;
  return pieces;
}

}  // namespace spillway
