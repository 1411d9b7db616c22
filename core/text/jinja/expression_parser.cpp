#include "text/jinja/expression_parser.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"
#include "text/jinja/limits.hpp"

namespace spillway::jinja {

const Lexeme& ExpressionParser::peek(size_t ahead) const {
  return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::take() {
  const Lexeme& taken = peek();
  line_ = taken.line;
  ++next_;
  return taken;
}

const Lexeme& ExpressionParser::expect(Lexeme::Kind kind, std::string_view description) {
  const Lexeme& taken = take();
  if (taken.kind != kind) refuse("it needs {} but has '{}'", description, taken.text);
  return taken;
}

bool ExpressionParser::at(Words words, size_t ahead) const {
  const Lexeme& next = peek(ahead);
  return (next.kind == Lexeme::Kind::name || next.kind == Lexeme::Kind::symbol) &&
         std::find(words.begin(), words.end(), next.text) != words.end();
}

bool ExpressionParser::accept(std::string_view word) {
  const bool found = at({word});
  if (found) take();
  return found;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) refuse("it needs '{}' but has '{}'", word, take().text);
}

Value ExpressionParser::take_name() { return Text(expect(Lexeme::Kind::name, "a name").text); }

void ExpressionParser::adopt(Node& parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  check_depth(parent.height);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::items(Rule item) {
  Node first = (this->*item)();
  if (!at({","})) return first;
  Node tuple = make(Kind::tuple, {}, std::move(first));
  while (accept(",") && !at({")"})) adopt(tuple, (this->*item)());
  return tuple;
}

Node ExpressionParser::expression() {
  const Descent descent(depth_);
  Node result = disjunction();
  while (accept("if")) {
    Node condition = disjunction();
    Node otherwise = accept("else") ? expression() : Node();
    result = make(Kind::choice, {}, std::move(condition), std::move(result), std::move(otherwise));
  }
  return result;
}

Node ExpressionParser::disjunction() {
  Node result = conjunction();
  while (accept("or")) result = make(Kind::disjunction, {}, std::move(result), conjunction());
  return result;
}

Node ExpressionParser::conjunction() {
  Node result = negation();
  while (accept("and")) result = make(Kind::conjunction, {}, std::move(result), negation());
  return result;
}

Node ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Descent descent(depth_);
  return make(Kind::negation, {}, negation());
}

Node ExpressionParser::comparison() {
  Node result = arithmetic(0);
  for (bool chained = false;; chained = true) {
    const bool excluded = at({"not"}) && at({"in"}, 1) && accept("not");
    if (!at({"==", "!=", "<", "<=", ">", ">=", "in"})) return result;
    const std::string& symbol = take().text;
    result = make(chained ? Kind::chain : Kind::comparison, Text(excluded ? "not in" : symbol),
                  std::move(result), arithmetic(0));
  }
}

Node ExpressionParser::arithmetic(size_t level) {
  if (level == 4) return filters(signed_operand());
  Node result = arithmetic(level + 1);
  while (level == 0   ? at({"+", "-"})
         : level == 1 ? at({"~"})
         : level == 2 ? at({"*", "/", "//", "%"})
                      : at({"**"})) {
    const Value operation = Text(take().text);
    result = make(Kind::arithmetic, operation, std::move(result), arithmetic(level + 1));
  }
  return result;
}

Node ExpressionParser::signed_operand() {
  if (!at({"-", "+"})) return postfix();
  const Descent descent(depth_);
  const Value sign = Text(take().text);
  return make(Kind::arithmetic, sign, make(Kind::constant, int64_t{0}), signed_operand());
}

Node ExpressionParser::filters(Node input) {
  while (at({"|", "is"})) {
    if (take().text == "is") {
      input = test(std::move(input));
    } else {
      input = with_arguments(make(Kind::filter, take_name(), std::move(input)));
    }
  }
  return input;
}

Node ExpressionParser::test(Node input) {
  const bool negated = accept("not");
  Node result = make(Kind::test, take_name(), std::move(input));
  const Lexeme::Kind next = peek().kind;
  if (at({"("})) {
    result = with_arguments(std::move(result));
  } else if (next == Lexeme::Kind::string || next == Lexeme::Kind::number || at({"[", "{"}) ||
             (next == Lexeme::Kind::name && !at({"else", "or", "and", "if"}))) {
    adopt(result, postfix());
  }
  if (negated) return make(Kind::negation, {}, std::move(result));
  return result;
}

Node ExpressionParser::with_arguments(Node callee) {
  if (!accept("(")) return callee;
  separated(")", [&] {
    if (callee.children.size() > max_arguments) {
      refuse("it passes more than {} arguments", max_arguments);
    }
    if (accept("**")) return adopt(callee, make(Kind::keywords, {}, expression()));
    if (!at({"="}, 1)) return adopt(callee, expression());
    const Value name = take_name();
    take();
    adopt(callee, make(Kind::keyword, name, expression()));
  });
  return callee;
}

Node ExpressionParser::postfix() {
  Node result = primary();
  for (;;) {
    if (at({"("})) {
      result = with_arguments(make(Kind::call, {}, std::move(result)));
    } else if (accept("[")) {
      result = subscript(std::move(result));
    } else if (!accept(".")) {
      return result;
    } else if (peek().kind == Lexeme::Kind::number) {
      result = make(Kind::item, {}, std::move(result), number());
    } else {
      result = make(Kind::attribute, take_name(), std::move(result));
    }
  }
}

Node ExpressionParser::subscript(Node object) {
  Node result = make(Kind::item, {}, std::move(object), at({":"}) ? Node() : expression());
  if (at({":"})) {
    result.kind = Kind::slice;
    for (int bound = 0; bound < 2; ++bound) {
      adopt(result, accept(":") && !at({":", "]"}) ? expression() : Node());
    }
  }
  expect("]");
  return result;
}

Node ExpressionParser::number() {
  const std::string_view digits = take().text;
  const auto read = [&](auto value) {
    if (std::from_chars(digits.begin(), digits.end(), value).ec != std::errc()) {
      refuse("the number {} is out of range", digits);
    }
    return make(Kind::constant, value);
  };
  return digits.find_first_of(".eE") == std::string_view::npos ? read(int64_t{0}) : read(0.0);
}

Node ExpressionParser::primary() {
  if (peek().kind == Lexeme::Kind::number) return number();
  if (peek().kind == Lexeme::Kind::string) {
    Text text;
    while (peek().kind == Lexeme::Kind::string) text.append(take().text);
    return make(Kind::constant, std::move(text));
  }
  if (accept("true") || accept("True")) return make(Kind::constant, true);
  if (accept("false") || accept("False")) return make(Kind::constant, false);
  if (accept("none") || accept("None")) return make(Kind::constant, nullptr);
  if (accept("(")) {
    Node inner = at({")"}) ? make(Kind::tuple, {}) : items(&ExpressionParser::expression);
    expect(")");
    return inner;
  }
  if (accept("[")) {
    Node list = make(Kind::list, {});
    separated("]", [&] { adopt(list, expression()); });
    return list;
  }
  if (accept("{")) {
    Node dict = make(Kind::dict, {});
    separated("}", [&] {
      adopt(dict, expression());
      expect(":");
      adopt(dict, expression());
    });
    return dict;
  }
  return make(Kind::variable, Text(expect(Lexeme::Kind::name, "a value").text));
}

}  // namespace spillway::jinja
