#include "text/jinja/lexer.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "text/jinja/tracked_text.hpp"
#include "text/utf8.hpp"

namespace spillway::jinja {
namespace {

constexpr std::string_view blanks = " \t\n\v\f";

bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
bool is_name_byte(char byte) {
  return is_digit(byte) || byte == '_' || ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z');
}

// Jinja reads every kind of line ending as \n, and drops one at the very end.
std::string with_plain_newlines(std::string_view source) {
  if (source.starts_with("\xEF\xBB\xBF")) source.remove_prefix(3);
  std::string plain;
  for (size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) plain += source[at] == '\r' ? '\n' : source[at];
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

class Lexer {
 public:
  Lexer(std::string_view source, size_t& line) : rest_(source), line_(line) {}

  std::vector<Lexeme> run() {
    while (read_text()) {
      const char kind = take(2)[1];
      if (!accept("-")) accept("+");
      if (kind == '#') {
        skip_comment();
      } else {
        read_tag(kind == '%');
      }
    }
    emit(Kind::end, "the end");
    return std::move(lexemes_);
  }

 private:
  using Kind = Lexeme::Kind;

  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  std::string_view take(size_t bytes) {
    const std::string_view taken = rest_.substr(0, bytes);
    rest_.remove_prefix(taken.size());
    line_ += std::count(taken.begin(), taken.end(), '\n');
    if (!taken.empty()) at_line_start_ = taken.back() == '\n';
    return taken;
  }

  bool accept(std::string_view text) {
    return rest_.starts_with(text) && !take(text.size()).empty();
  }
  void skip_blanks() { take(rest_.find_first_not_of(blanks)); }
  void emit(Kind kind, std::string_view text) {
    lexemes_.push_back({kind, std::string(text), line_});
  }

  // Up to the next tag, if there is one.
  bool read_text() {
    size_t end = 0;
    while (end < rest_.size() &&
           !(peek(end) == '{' &&
             (peek(end + 1) == '{' || peek(end + 1) == '%' || peek(end + 1) == '#'))) {
      ++end;
    }
    const bool started_line = at_line_start_;
    std::string_view text = take(end);
    if (peek(2) == '-') {
      text = text.substr(0, Text(text).strip(Text::Side::right).size());
    } else if (!rest_.empty() && peek(1) != '{' && peek(2) != '+') {
      const size_t line_start = text.rfind('\n') + 1;
      if ((line_start > 0 || started_line) &&
          text.find_first_not_of(blanks, line_start) == std::string_view::npos) {
        text = text.substr(0, line_start);
      }
    }
    if (!text.empty()) emit(Kind::text, text);
    return !rest_.empty();
  }

  bool accept_end(std::string_view closer) {
    const char sign = peek() == '-' || (peek() == '+' && closer != "}}") ? peek() : '\0';
    if (!rest_.substr(sign != '\0' ? 1 : 0).starts_with(closer)) return false;
    take(sign != '\0' ? 3 : 2);
    if (sign == '-') skip_blanks();
    if (sign == '\0' && closer != "}}") accept("\n");
    return true;
  }

  void skip_comment() {
    while (!accept_end("#}")) {
      if (take(1).empty()) refuse("a comment is not closed");
    }
  }

  void read_tag(bool statement) {
    emit(statement ? Kind::statement : Kind::output, statement ? "{%" : "{{");
    const std::string_view closer = statement ? "%}" : "}}";
    int open_braces = 0;
    for (skip_blanks(); open_braces > 0 || !accept_end(closer); skip_blanks()) {
      if (rest_.empty()) refuse("a tag is not closed by {}", closer);
      if (is_digit(peek())) {
        read_number();
      } else if (is_name_byte(peek())) {
        emit(Kind::name,
             take(std::find_if_not(rest_.begin(), rest_.end(), is_name_byte) - rest_.begin()));
      } else if (peek() == '"' || peek() == '\'') {
        read_string();
      } else {
        open_braces += peek() == '{' ? 1 : peek() == '}' ? -1 : 0;
        const bool doubled = (peek() == '/' || peek() == '*') && peek(1) == peek();
        const bool compares = peek(1) == '=' && std::string_view("=!<>").find(peek()) != Text::npos;
        emit(Kind::symbol, take(doubled || compares ? 2 : first_character(rest_).bytes));
      }
    }
    emit(Kind::end_of_tag, closer);
  }

  void read_number() {
    const auto after_digits = [this](size_t at) {
      while (is_digit(peek(at))) ++at;
      return at;
    };
    size_t end = after_digits(0);
    // In rows.0.1, each number is an index.
    if (lexemes_.back().text != "." && peek(end) == '.' && is_digit(peek(end + 1))) {
      end = after_digits(end + 1);
    }
    const size_t exponent = end + (peek(end + 1) == '-' || peek(end + 1) == '+' ? 2 : 1);
    if ((peek(end) | 0x20) == 'e' && is_digit(peek(exponent))) end = after_digits(exponent);
    emit(Kind::number, take(end));
  }

  void read_string() {
    const std::string_view mark = take(1);
    std::string text;
    while (!accept(mark)) {
      if (rest_.empty()) refuse("a string is not closed");
      if (accept("\\")) {
        read_escape(text);
      } else {
        text += take(1);
      }
    }
    emit(Kind::string, text);
  }

  void read_escape(std::string& text) {
    if (accept("\n")) return;
    const size_t simple = std::string_view("\\'\"abfnrtv0").find(peek());
    const size_t coded = std::string_view("xuU").find(peek());
    if (simple != std::string_view::npos) {
      text += "\\'\"\a\b\f\n\r\t\v"[simple];
      take(1);
    } else if (coded != std::string_view::npos) {
      const std::string_view digits = take(1 + (2U << coded)).substr(1);
      uint32_t code = 0;
      if (std::from_chars(digits.begin(), digits.end(), code, 16).ptr != digits.end() ||
          code > 0x10FFFF) {
        refuse("'{}' is not the code of a character", digits);
      }
      append_utf8(text, code);
    } else {
      text += '\\';
    }
  }

  std::string_view rest_;
  size_t& line_;
  bool at_line_start_ = true;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, size_t& line) {
  const std::string plain = with_plain_newlines(source);
  return Lexer(plain, line).run();
}

}  // namespace spillway::jinja
