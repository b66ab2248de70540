// The pointwise primitives. Each has the name of PyTorch's operator, and its derivatives at a kink. A
// condition is 0 or 1.
#include <cmath>

#include "fusion/terms.h"

namespace glass::fusion {
namespace {

// `g` times the derivative of the result y by one operand. The operands are a and b.
struct Point {
  Value g, y, a, b;
};
using Partial = Value (*)(const Point&);

Primitive constant_by_pieces(std::string_view name, std::string_view formula) {
  const auto has = [&](const char* operand) { return formula.find(operand) != std::string_view::npos; };
  return Primitive(name, Form::Pointwise, has("$2") ? ",,->" : has("$1") ? ",->" : "->").computes(formula);
}

// The Jacobian is diagonal, so the same partials serve both modes.
Primitive with_partials(std::string_view name, std::string_view formula,
                        const std::vector<Partial>& partials) {
  const auto term = [partials](const NodeRef& node, size_t i, const Value& g) {
    return g && partials[i] ? partials[i]({g, {node}, node->operands.front(), node->operands.back()})
                            : Value();
  };
  return constant_by_pieces(name, formula)
      .derivatives(
          [term](const NodeRef& node, const Values& d) -> Values {
            Value total;
            for (size_t i = 0; i < d.size(); ++i) total = total + term(node, i, d[i]);
            return {total};
          },
          [term](const NodeRef& node, const Values& g) {
            Values terms;
            for (size_t i = 0; i < node->operands.size(); ++i) terms.push_back(term(node, i, g[0]));
            return terms;
          });
}

#define GLASS_PARTIAL(...) [](const Point& p) -> Value { return __VA_ARGS__; }

Value of(std::string_view primitive, const Term& x) { return pointwise(primitive, {x}); }
Value power(const Value& base, const Value& exponent) { return pointwise("pow", {base, exponent}); }
Value bell(const Value& x) { return M_2_SQRTPI * of("exp", -(x * x)); }
Value over_squared_radius(const Point& p, const Value& x) {
  const Value square = p.a * p.a + p.b * p.b;
  return x / where(equal(square, 0), HUGE_VAL, square);
}
Value unless_beaten(const Point& p, const Value& is_beaten) {
  return where(is_beaten, 0, where(equal(p.a, p.b), p.g * 0.5, p.g));
}

// Gradients of slices are each embedded in zeros, and then added up. Only their windows need be touched.
Value fold_add(const Node& node) {
  for (const int side : {1, 0}) {
    const Value &term = node.operands[side], &other = node.operands[1 - side];
    if (uniform_number(term) == 0) return other;
    if (term.is("embed") && uniform_number(term.node->operands[0]) == 0) {
      const Window window = window_of(*term.node);
      return embed(other, view(other, window) + term.node->operands[1], window);
    }
  }
  return {};
}

Value fold_mul(const Node& node) {
  const Value &a = node.operands[0], &b = node.operands[1];
  return uniform_number(a) == 1 ? b : uniform_number(b) == 1 ? a : Value();
}

}  // namespace

std::vector<Primitive> pointwise_primitives() {
  // Library functions are inlined. The long ones have loops and branches, which take far longer to compile.
  constexpr int kShort = 8, kLong = 150;
  const Partial one = GLASS_PARTIAL(p.g), minus_one = GLASS_PARTIAL(-p.g);
  return {
      with_partials("add", "($0 + $1)", {one, one}).folds(fold_add),
      with_partials("sub", "($0 - $1)", {one, minus_one}),
      with_partials("mul", "($0 * $1)", {GLASS_PARTIAL(p.g * p.b), GLASS_PARTIAL(p.g * p.a)}).folds(fold_mul),
      with_partials("div", "($0 / $1)", {GLASS_PARTIAL(p.g / p.b), GLASS_PARTIAL(-p.g * (p.y / p.b))})
          .costs(kShort),
      with_partials("clone", "$0", {one}),
      with_partials("neg", "(-$0)", {minus_one}),
      with_partials("abs", "fabs($0)", {GLASS_PARTIAL(p.g * of("sign", p.a))}),
      with_partials("sqrt", "sqrt($0)", {GLASS_PARTIAL(p.g / (2 * p.y))}).costs(kShort),
      with_partials("exp", "exp($0)", {GLASS_PARTIAL(p.g * p.y)}).costs(kShort),
      with_partials("expm1", "expm1($0)", {GLASS_PARTIAL(p.g * (p.y + 1))}).costs(kShort),
      with_partials("log", "log($0)", {GLASS_PARTIAL(p.g / p.a)}).costs(kShort),
      with_partials("log1p", "log1p($0)", {GLASS_PARTIAL(p.g / (p.a + 1))}).costs(kShort),
      with_partials("sin", "sin($0)", {GLASS_PARTIAL(p.g * of("cos", p.a))}).costs(kLong),
      with_partials("cos", "cos($0)", {GLASS_PARTIAL(-p.g * of("sin", p.a))}).costs(kLong),
      with_partials("tan", "tan($0)", {GLASS_PARTIAL(p.g * (1 + p.y * p.y))}).costs(kLong),
      with_partials("asin", "asin($0)", {GLASS_PARTIAL(p.g / of("sqrt", 1 - p.a * p.a))}).costs(kShort),
      with_partials("acos", "acos($0)", {GLASS_PARTIAL(-p.g / of("sqrt", 1 - p.a * p.a))}).costs(kShort),
      with_partials("atan", "atan($0)", {GLASS_PARTIAL(p.g / (1 + p.a * p.a))}).costs(kShort),
      with_partials("sinh", "sinh($0)", {GLASS_PARTIAL(p.g * of("cosh", p.a))}).costs(kShort),
      with_partials("cosh", "cosh($0)", {GLASS_PARTIAL(p.g * of("sinh", p.a))}).costs(kShort),
      with_partials("tanh", "tanh($0)", {GLASS_PARTIAL(p.g * (1 - p.y * p.y))}).costs(kShort),
      with_partials("asinh", "asinh($0)", {GLASS_PARTIAL(p.g / of("sqrt", p.a * p.a + 1))}).costs(kShort),
      with_partials("acosh", "acosh($0)", {GLASS_PARTIAL(p.g / of("sqrt", p.a * p.a - 1))}).costs(kShort),
      with_partials("atanh", "atanh($0)", {GLASS_PARTIAL(p.g / (1 - p.a * p.a))}).costs(kShort),
      with_partials("erf", "erf($0)", {GLASS_PARTIAL(p.g * bell(p.a))}).costs(kShort),
      with_partials("erfc", "erfc($0)", {GLASS_PARTIAL(-p.g * bell(p.a))}).costs(kShort),
      with_partials("sigmoid", "(1 / (1 + exp(-$0)))", {GLASS_PARTIAL(p.g * ((1 - p.y) * p.y))})
          .costs(kShort),
      with_partials("atan2", "atan2($0, $1)",
                    {GLASS_PARTIAL(p.g * over_squared_radius(p, p.b)),
                     GLASS_PARTIAL(-p.g * over_squared_radius(p, p.a))})
          .costs(kShort),
      with_partials("hypot", "hypot($0, $1)",
                    {GLASS_PARTIAL(p.g * (p.a / p.y)), GLASS_PARTIAL(p.g * (p.b / p.y))})
          .costs(kShort),
      with_partials("pow", "pow($0, $1)",
                    {GLASS_PARTIAL(where(equal(p.b, 0), 0, p.g * (p.b * power(p.a, p.b - 1)))),
                     GLASS_PARTIAL(p.g * where(equal(p.a, 0) * (1 - less(p.b, 0)), 0, p.y * of("log", p.a)))})
          .costs(kLong),
      with_partials("fmod", "fmod($0, $1)", {one, GLASS_PARTIAL(-p.g * of("trunc", p.a / p.b))}).costs(kLong),
      with_partials("copysign", "copysign($0, $1)",
                    {GLASS_PARTIAL(p.g * (of("sign", p.a) * of("sign", p.y))), nullptr}),
      with_partials(
          "maximum", "maximum($0, $1)",
          {GLASS_PARTIAL(unless_beaten(p, less(p.a, p.b))), GLASS_PARTIAL(unless_beaten(p, less(p.b, p.a)))}),
      with_partials(
          "minimum", "minimum($0, $1)",
          {GLASS_PARTIAL(unless_beaten(p, less(p.b, p.a))), GLASS_PARTIAL(unless_beaten(p, less(p.a, p.b)))}),
      with_partials("where", "choose($0 != 0, $1, $2)",
                    {nullptr, GLASS_PARTIAL(where(p.a, p.g, 0)), GLASS_PARTIAL(where(p.a, 0, p.g))}),
      constant_by_pieces("sign", "sign($0)"),
      constant_by_pieces("floor", "floor($0)"),
      constant_by_pieces("ceil", "ceil($0)"),
      constant_by_pieces("trunc", "trunc($0)"),
      constant_by_pieces("round", "rint($0)"),
      constant_by_pieces("eq", "T($0 == $1)"),
      constant_by_pieces("lt", "T($0 < $1)"),
      constant_by_pieces("le", "T($0 <= $1)"),
  };
}

#undef GLASS_PARTIAL

}  // namespace glass::fusion
