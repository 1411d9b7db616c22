#pragma once

#include <ctime>
#include <string_view>

#include "text/jinja/syntax.hpp"

namespace spillway::jinja {

// The part of Jinja that chat templates use, with the settings of transformers. Errors are
// refusals that give the line. Any thread may render.
class Template {
 public:
  explicit Template(std::string_view source);

  Text render(const Dict& variables, std::time_t now) const;

 private:
  Node root_;
};

}  // namespace spillway::jinja
