#include "text/jinja/template.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "text/jinja/builtins.hpp"
#include "text/jinja/limits.hpp"
#include "text/jinja/operators.hpp"
#include "text/jinja/printing.hpp"

namespace spillway::jinja {
namespace {

// The template, each turn of a loop and each call of a macro has one. An "if" does not.
struct Scope {
  const Scope* outer = nullptr;
  Dict variables;

  Value find(const Value& name) const {
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer) {
      if (const Value* found = find_entry(scope->variables, name)) return *found;
    }
    return {};
  }
};

Value loop_variable(const List& items, size_t index) {
  static const List names = {Text("index0"),    Text("first"),    Text("last"),
                             Text("index"),     Text("length"),   Text("revindex"),
                             Text("revindex0"), Text("previtem"), Text("nextitem")};
  const size_t left = items.size() - index;
  const List values = {index,
                       index == 0,
                       left == 1,
                       index + 1,
                       items.size(),
                       left,
                       left - 1,
                       index > 0 ? items[index - 1] : Value(),
                       left > 1 ? items[index + 1] : Value()};
  Dict fields;
  for (size_t at = 0; at < names.size(); ++at) fields.emplace_back(names[at], values[at]);
  return fields;
}

class Interpreter {
 public:
  Interpreter(Scope& top, size_t& line) : top_(top), line_(line) {}

  Text output_of(const Node& block, Scope& scope) {
    Text out;
    if (execute(block, scope, out) != Flow::next) refuse("'break' or 'continue' has no loop");
    return out;
  }

 private:
  using Kind = Node::Kind;
  enum class Flow { next, break_, continue_ };

  Flow execute(const Node& node, Scope& scope, Text& out) {
    const Descent descent(depth_);
    Budget::spend(1);
    const std::vector<Node>& parts = node.children;
    switch (node.kind) {
      case Kind::block:
        for (const Node& statement : parts) {
          line_ = statement.line;
          if (const Flow flow = execute(statement, scope, out); flow != Flow::next) return flow;
        }
        break;
      case Kind::branches:
        for (size_t at = 0; at < parts.size(); at += 2) {
          if (evaluate(parts[at], scope).truthy()) return execute(parts[at + 1], scope, out);
        }
        break;
      case Kind::loop:
        return loop(parts, scope, out);
      case Kind::assign:
        assign(parts[0], evaluate(parts[1], scope), scope);
        break;
      case Kind::macro:
        if (&scope != &top_) refuse("a macro inside a loop or a macro is not supported");
        set_entry(scope.variables, node.value,
                  Value(Function(
                      [this, &node](const Arguments& given) { return call_macro(node, given); })));
        break;
      case Kind::break_:
        return Flow::break_;
      case Kind::continue_:
        return Flow::continue_;
      default:
        print(evaluate(node, scope), out);
    }
    return Flow::next;
  }

  Flow loop(const std::vector<Node>& parts, Scope& scope, Text& out) {
    List items;
    for (const Value& item : evaluate(parts[1], scope).elements()) {
      Scope turn{&scope, {}};
      assign(parts[0], item, turn);
      if (evaluate(parts[2], turn).truthy()) items.push_back(item);
    }
    if (items.empty()) return execute(parts[4], scope, out);
    static const Value loop_name = Text("loop");
    for (size_t index = 0; index < items.size(); ++index) {
      Scope turn{&scope, {}};
      assign(parts[0], items[index], turn);
      turn.variables.emplace_back(loop_name, loop_variable(items, index));
      if (execute(parts[3], turn, out) == Flow::break_) break;
    }
    return Flow::next;
  }

  void assign(const Node& target, const Value& value, Scope& scope) {
    if (target.kind == Kind::variable) return set_entry(scope.variables, target.value, value);
    if (target.kind == Kind::attribute) {
      return evaluate(target.children[0], scope).assign(target.value, value);
    }
    if (target.kind != Kind::tuple) refuse("it assigns to something that is not a name");
    const List parts = value.elements();
    if (parts.size() != target.children.size()) {
      refuse("it unpacks {} values into {} names", parts.size(), target.children.size());
    }
    for (size_t at = 0; at < parts.size(); ++at) assign(target.children[at], parts[at], scope);
  }

  Value call_macro(const Node& macro, const Arguments& given) {
    const size_t parameters = macro.children.size() - 1;
    if (given.positional.size() + given.named.size() > parameters) {
      refuse("the macro '{}' takes at most {} arguments", macro.name(), parameters);
    }
    Scope scope{&top_, {}};
    for (size_t at = 0; at < parameters; ++at) {
      const Node& parameter = macro.children[at];
      const bool passed =
          at < given.positional.size() || find_entry(given.named, parameter.value) != nullptr;
      Value value =
          passed ? given.get(at, parameter.name()) : evaluate(parameter.children[0], scope);
      scope.variables.emplace_back(parameter.value, std::move(value));
    }
    return capture(macro.children.back(), scope);
  }

  Value capture(const Node& block, const Scope& outer) {
    Scope scope{&outer, {}};
    return output_of(block, scope);
  }

  // For ns.list.append and ns.list.pop, and else undefined.
  static Value list_change(const Node& method, const Scope& scope) {
    if (method.kind != Kind::attribute || method.children[0].kind != Kind::attribute) return {};
    const Node& list = method.children[0];
    if (list.children[0].kind != Kind::variable) return {};
    return changing_method(scope.find(list.children[0].value), list.value, method.name());
  }

  // Of a call, a filter or a test.
  Value apply(const Node& node, Scope& scope) {
    const Node& head = node.children[0];
    const Value change = node.kind == Kind::call ? list_change(head, scope) : Value();
    const Value input = change.defined() ? change : evaluate(head, scope);
    Arguments arguments;
    for (const Node& argument : std::span(node.children).subspan(1)) {
      if (argument.kind == Kind::keyword) {
        arguments.named.emplace_back(argument.value, evaluate(argument.children[0], scope));
      } else if (argument.kind == Kind::keywords) {
        const Value mapping = evaluate(argument.children[0], scope);
        for (const auto& [name, value] : mapping.dict()) {
          set_entry(arguments.named, name.text(), value);
        }
      } else {
        arguments.positional.push_back(evaluate(argument, scope));
      }
    }
    if (node.kind == Kind::filter) return apply_filter(node.name(), input, arguments);
    if (node.kind == Kind::test) return apply_test(node.name(), input, arguments);
    if (!input.defined() && head.value.is(Value::Type::text)) {
      refuse("it calls '{}', which is undefined or not supported", head.name());
    }
    return input.call(arguments);
  }

  // Leaves its last operand in `right`, for the next comparison of a chain.
  bool holds(const Node& node, Scope& scope, Value& right) {
    if (node.kind == Kind::comparison) {
      right = evaluate(node.children[0], scope);
    } else if (const Descent descent(depth_); !holds(node.children[0], scope, right)) {
      return false;
    }
    const Value left = std::exchange(right, evaluate(node.children[1], scope));
    return compare(node.name(), left, right);
  }

  // For the nodes that need the values of all their children.
  Value combine(const Node& node, Scope& scope) {
    List parts;
    for (const Node& child : node.children) parts.push_back(evaluate(child, scope));
    switch (node.kind) {
      case Kind::attribute:
        return attribute_of(parts[0], node.value);
      case Kind::item:
        return item_of(parts[0], parts[1]);
      case Kind::slice:
        return slice_of(parts[0], parts[1], parts[2], parts[3]);
      case Kind::negation:
        return !parts[0].truthy();
      case Kind::arithmetic:
        return calculate(node.name(), parts[0], parts[1]);
      case Kind::dict: {
        Dict entries;
        for (size_t at = 0; at < parts.size(); at += 2)
          set_entry(entries, parts[at], parts[at + 1]);
        return entries;
      }
      default:
        return {std::move(parts),
                node.kind == Kind::tuple ? Value::Type::tuple : Value::Type::list};
    }
  }

  Value evaluate(const Node& node, Scope& scope) {
    const Descent descent(depth_);
    Budget::spend(1);
    switch (node.kind) {
      case Kind::constant:
        return node.value;
      case Kind::variable:
        return scope.find(node.value);
      case Kind::call:
      case Kind::filter:
      case Kind::test:
        return apply(node, scope);
      case Kind::conjunction:
      case Kind::disjunction: {
        const Value left = evaluate(node.children[0], scope);
        const bool settled = left.truthy() == (node.kind == Kind::disjunction);
        return settled ? left : evaluate(node.children[1], scope);
      }
      case Kind::comparison:
      case Kind::chain: {
        Value right;
        return holds(node, scope, right);
      }
      case Kind::choice:
        return evaluate(node.children[evaluate(node.children[0], scope).truthy() ? 1 : 2], scope);
      case Kind::capture:
        return capture(node.children[0], scope);
      default:
        return combine(node, scope);
    }
  }

  Scope& top_;
  size_t& line_;
  size_t depth_ = 0;
};

}  // namespace

Template::Template(std::string_view source) {
  size_t line = 1;
  try {
    root_ = parse(source, line);
  } catch (const Failure& failure) {
    refuse("the chat template cannot be read at line {}: {}.", line, failure.what());
  }
}

Text Template::render(const Dict& variables, std::time_t now) const {
  const Scope functions{nullptr, global_functions(now)};
  Scope top{&functions, variables};
  size_t line = 1;
  try {
    const Budget budget;
    return Interpreter(top, line).output_of(root_, top);
  } catch (const Failure& failure) {
    const std::string_view cause = failure.what();
    refuse("the chat template stopped at line {}: {}{}", line, cause,
           cause.ends_with('.') || cause.ends_with('!') ? "" : ".");
  }
}

}  // namespace spillway::jinja
