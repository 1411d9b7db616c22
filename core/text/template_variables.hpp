#pragma once

#include "text/jinja/value.hpp"
#include "text/json.hpp"
#include "text/vocabulary.hpp"

namespace spillway {

// What a chat template sees: the `given` object, which has plain `messages`, with each text marked
// by who wrote it, and the spellings of BOS and EOS.
jinja::Dict template_variables(Json given, const Vocabulary& vocabulary);

}  // namespace spillway
