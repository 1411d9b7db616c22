#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/jinja/value.hpp"

namespace spillway::jinja {

// A node of a parsed template. The comments list its children.
struct Node {
  enum class Kind {
    // Expressions.
    constant,     // `value`
    variable,     // named by `value`
    list,         // items
    tuple,        // items
    dict,         // key, value, key, value...
    attribute,    // object; named by `value`
    item,         // object, key
    slice,        // object, start, stop, step
    call,         // function, arguments...
    filter,       // input, arguments...; named by `value`
    test,         // input, arguments...; named by `value`
    keyword,      // an argument's value or a parameter's default; named by `value`
    keywords,     // a mapping of arguments, after **
    negation,     // operand
    conjunction,  // left, right
    disjunction,  // left, right
    arithmetic,   // left, right; the operator is `value`
    comparison,   // left, right; the operator is `value`
    chain,        // the comparison a < b and then c, in a < b < c; the operator is `value`
    choice,       // condition, then, else
    capture,      // a block, whose output is the value
    // Statements. An expression in their place is printed.
    block,     // statements
    branches,  // condition, block, condition, block...
    loop,      // target, sequence, condition, body, else
    assign,    // target, value
    macro,     // parameters..., body; named by `value`
    break_,
    continue_,
  };

  Kind kind = Kind::constant;
  Value value;
  std::vector<Node> children;
  size_t line = 0;
  size_t height = 0;

  std::string_view name() const { return value.text().view(); }
};

// Keeps `line` at the place that is being read, for error messages.
Node parse(std::string_view source, size_t& line);

}  // namespace spillway::jinja
