#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "text/jinja/lexer.hpp"
#include "text/jinja/syntax.hpp"

namespace spillway::jinja {

// Recursive descent, with Jinja's order of precedence.
class ExpressionParser {
 protected:
  using Kind = Node::Kind;
  using Words = std::initializer_list<std::string_view>;

  ExpressionParser(std::vector<Lexeme> lexemes, size_t& line)
      : lexemes_(std::move(lexemes)), line_(line) {}

  const Lexeme& peek(size_t ahead = 0) const;
  const Lexeme& take();
  const Lexeme& expect(Lexeme::Kind kind, std::string_view description);
  // These match a name or a symbol.
  bool at(Words words, size_t ahead = 0) const;
  bool accept(std::string_view word);
  void expect(std::string_view word);
  Value take_name();

  template <class... Children>
  Node make(Kind kind, Value value, Children... children) const {
    Node node{kind, std::move(value), {}, line_};
    (adopt(node, std::move(children)), ...);
    return node;
  }
  static void adopt(Node& parent, Node child);

  using Rule = Node (ExpressionParser::*)();
  // One item, or a tuple of several without parentheses.
  Node items(Rule item);
  // "a, b," up to and including `closer`.
  template <class Item>
  void separated(std::string_view closer, Item&& item) {
    while (!accept(closer)) {
      item();
      if (!at({closer})) expect(",");
    }
  }
  Node filters(Node input);
  Node with_arguments(Node callee);

  size_t depth_ = 0;

 public:
  Node expression();
  Node disjunction();  // an expression that stops at "if"
  Node postfix();

 private:
  Node conjunction();
  Node negation();
  Node comparison();
  Node arithmetic(size_t level);
  Node signed_operand();
  Node primary();
  Node number();
  Node subscript(Node object);
  Node test(Node input);

  std::vector<Lexeme> lexemes_;
  size_t next_ = 0;
  size_t& line_;
};

}  // namespace spillway::jinja
