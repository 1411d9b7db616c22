// What the readers of GBNF and of regular expressions share.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "grammar/grammar.hpp"

namespace spillway::grammar {

class Scanner {
 public:
  // Errors call the source `what`.
  Scanner(std::string_view source, std::string what);

  std::string_view rest() const { return rest_; }
  bool at_end() const { return rest_.empty(); }
  bool next_is_any(std::string_view bytes) const;
  void go_back_to(std::string_view earlier_rest) { rest_ = earlier_rest; }

  bool take(std::string_view word);
  void expect(std::string_view word);
  std::string_view take_while(std::string_view bytes);
  std::string_view take_until(std::string_view bytes);
  char32_t take_character();
  char32_t take_hex(size_t digits);
  std::optional<size_t> take_count();

  struct Repeat {
    size_t least, most;
  };
  // Takes *, +, ?, {m}, {m,}, {,n} or {m,n}, in which `blanks` may stand.
  std::optional<Repeat> take_repeat(std::string_view blanks);

  void open_group();
  void close_group();  // takes the parenthesis

  [[noreturn]] void reject(std::string_view cause) const;

 private:
  std::string_view source_;
  std::string_view rest_;
  std::string what_;
  size_t open_groups_ = 0;
};

}  // namespace spillway::grammar
