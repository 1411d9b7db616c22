// The two forms of a line, the plain one and OpenAI's, and the answer that each gets.
#pragma once

#include "batch/input.hpp"
#include "openai/api_error.hpp"
#include "openai/query.hpp"

namespace spillway {

Query read_line_query(const Json& request, const QueryReader& reader,
                      const QueryReader::UnknownParameter& report);

// `response` is what the server would have sent.
Json answer_record(const InputLine& line, const Json& response);
Json error_record(const InputLine& line, const ApiError& error);

}  // namespace spillway
