#pragma once

#include "model/metadata.hpp"
#include "text/vocabulary.hpp"

namespace spillway {

// Reads the `tokenizer.*` keys. Refuses a kind of tokenizer that is not supported, and ids and
// types that are out of range. Tokenizer checks that the tables agree with each other.
Vocabulary read_vocabulary(const Metadata& metadata);

}  // namespace spillway
