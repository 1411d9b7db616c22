// The parameters that both endpoints share.
#pragma once

#include "engine/generator.hpp"
#include "openai/fields.hpp"

namespace spillway {

// Overrides the length, the stop strings and the sampling settings, except for the seed.
void read_generation(Fields& fields, size_t vocabulary_size, int64_t fewest_tokens,
                     Request& request);

// -1 asks for a random one, as does no seed where there is no `usual` one.
uint64_t read_seed(Fields& fields, std::optional<uint64_t> usual);

// From cache_salt and cache_prompt.
void read_cache_scope(Fields& fields, Request& request);

// Passes over parameters that cannot change the answer, and refuses those that would but are not
// supported.
void screen_unsupported(Fields& fields);

// Refuses a near miss of a parameter, and a parameter of the other endpoint.
void screen_unknown(const UnknownField& field, const Json& value);

[[noreturn]] void refuse_unsupported(const std::string& parameter, std::string_view advice);

}  // namespace spillway
