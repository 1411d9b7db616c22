#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace spillway {

// Turns the pieces of generated tokens into marked text that is safe to send: whole UTF-8
// characters, and no part of a stop string. Bytes that form no character become U+FFFD.
class TextStream {
 public:
  // Empty stop strings are ignored.
  explicit TextStream(std::vector<std::string> stops = {});

  // Returns the text that can be sent now, which may be none.
  std::string push(std::string_view piece, bool is_marker = false);
  // Whether a stop string has appeared. Nothing more comes out after it.
  bool stopped() const { return stopped_; }
  // Returns what was held back, when generation has ended for another reason.
  std::string finish();

 private:
  std::string release(bool last);

  std::vector<std::string> stops_;
  std::string unfinished_;       // the first bytes of a character
  std::string held_;             // text that may be the start of a stop string
  std::vector<size_t> markers_;  // where each starts in `held_`
  bool stopped_ = false;
};

}  // namespace spillway
