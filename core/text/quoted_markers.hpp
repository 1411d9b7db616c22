#pragma once

#include <string>

#include "text/dialect.hpp"
#include "text/jinja/tracked_text.hpp"

namespace spillway {

// Templates take all of an answer before its last closing marker for the thought, and drop it. So
// a marker that an answer only quotes goes through the template as a placeholder.
class QuotedMarkers {
 public:
  explicit QuotedMarkers(const Dialect& dialect);

  void hide(Json& messages) const;
  jinja::Text restore(jinja::Text prompt) const;

 private:
  const Dialect& dialect_;
  std::string placeholder_;  // random, so that no message spells it
};

}  // namespace spillway
