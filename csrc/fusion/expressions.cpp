#include "fusion/expressions.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "fusion/terms.h"
#include "fusion/text.h"

namespace glass::fusion {
namespace {

std::string grouped(const std::string& text) {
  return text.find(' ') == std::string::npos ? text : '(' + text + ')';
}

std::string literal(double number) {
  if (std::isnan(number)) return "not_a_number<T>()";
  if (std::isinf(number)) return number > 0 ? "infinity<T>()" : "(-infinity<T>())";
  const std::string digits = text_of(number);
  // As an integer, -0 would lose its sign, and a long number would not fit.
  const bool needs_point =
      digits.find_first_of(".e") == std::string::npos && (digits == "-0" || digits.size() > 9);
  return concat("T(", digits, needs_point ? ".0)" : ")");
}

// The same position, with the variable of one dimension taken apart into a quotient and a remainder.
Index split(Index index, int dim, int64_t divisor) {
  auto& [window, variables] = index;
  const std::string whole = grouped(variables[dim]);
  variables[dim] = concat(whole, " % ", divisor);
  variables.insert(variables.begin() + dim, concat(whole, " / ", divisor));
  window.shape.insert(window.shape.begin() + dim, window.shape[dim] / divisor);
  window.shape[dim + 1] = divisor;
  window.strides.insert(window.strides.begin() + dim, window.strides[dim] * divisor);
  return index;
}

}  // namespace

Index Index::through(const Window& onto) const {
  if (const std::optional<Window> both = compose(onto, window)) return {*both, variables};
  const Window flat = onto.collapsed();
  const Shape units = Window::dense(flat.shape).strides;
  // Dividing one variable is cheaper than dividing the whole position, which changes with every element.
  for (int dim = 0; dim < window.rank(); ++dim) {
    for (const int64_t unit : units) {
      const int64_t divisor = unit / std::max<int64_t>(std::abs(window.strides[dim]), 1);
      if (divisor < 2 || window.shape[dim] % divisor != 0) continue;
      const Index finer = split(*this, dim, divisor);
      if (const std::optional<Window> both = compose(onto, finer.window)) return {*both, finer.variables};
    }
  }
  Index index{flat, {}};
  for (int dim = 0; dim < flat.rank(); ++dim) {
    std::string& variable = index.variables.emplace_back(grouped(text()));
    if (units[dim] > 1) variable += concat(" / ", units[dim]);
    if (dim > 0) variable += concat(" % ", flat.shape[dim]);
  }
  return index;
}

std::string Index::text() const {
  std::string sum = window.offset != 0 ? std::to_string(window.offset) : "";
  for (int dim = 0; dim < window.rank(); ++dim) {
    const int64_t stride = window.strides[dim];
    if (window.shape[dim] == 1 || stride == 0) continue;
    if (!sum.empty() || stride < 0) sum += stride < 0 ? (sum.empty() ? "0 - " : " - ") : " + ";
    sum += variables[dim] + (std::abs(stride) > 1 ? concat(" * ", std::abs(stride)) : "");
  }
  return sum.empty() ? "0" : sum;
}

std::string_view c_type(Stored stored) {
  // In the order of Stored.
  constexpr std::string_view kTypes[] = {"float", "double", "Half", "BFloat16", "bool", "int32_t", "int64_t"};
  return kTypes[static_cast<int>(stored)];
}

std::string text_of(const Length& length) {
  if (length.symbol < 0) return std::to_string(length.offset);
  const std::string steps = concat("arguments.steps[", length.symbol, ']');
  return length.offset == 0 ? steps
                            : concat(steps, length.offset < 0 ? " - " : " + ", std::abs(length.offset));
}

std::string Expressions::element(const Value& value, const Index& index) {
  if (const auto name = names.find(value); name != names.end()) return name->second;
  const auto buffer = buffers.find(value);
  if (buffer == buffers.end()) return computed(*value.node, index);
  const std::string stored = place(*buffer->second, index);
  const Stored type = buffer->second->layout.stored;
  if (type == Stored::Float16 || type == Stored::BFloat16) return "T(widen(" + stored + "))";
  return type == computed_in ? stored : "T(" + stored + ')';
}

std::string Expressions::place(Buffer& buffer, const Index& index) {
  return accesses
      .emplace_back(&buffer, buffer.name + '[' + index.through(buffer.layout.window()).text() + ']')
      .second;
}

std::string Expressions::computed(const Node& node, const Index& index) {
  if (node.is("view")) return element(node.operands[0], index.through(window_of(node)));
  if (node.is("length")) return "T(" + text_of(checked_length(node.attributes[0])) + ')';
  if (node.is("constant")) {
    if (node.numbers.size() == 1) return literal(node.numbers[0]);
    std::vector<std::string> elements;
    for (const double number : node.numbers) elements.push_back(literal(number));
    return table("T", elements) + '[' + index.text() + ']';
  }
  if (node.is("band")) {
    const Shape& band = node.attributes[0];
    const std::string below = index.through({{band[0], band[1]}, {1, -1}}).text();
    if (band[2] == band[3]) return concat("T(", below, " == ", band[2], ')');
    if (band[3] >= band[0] - 1) return concat("T(", below, " >= ", band[2], ')');
    if (band[2] <= 1 - band[1]) return concat("T(", below, " <= ", band[3], ')');
    return concat("T(", below, " >= ", band[2], " && ", below, " <= ", band[3], ')');
  }
  if (node.is("take")) {
    const Shape& indices = node.attributes[0];
    const Value& x = node.operands[0];
    const Shape shape{x.size() / x.extent(-1), static_cast<int64_t>(indices.size())};
    std::vector<std::string> elements;
    for (const int64_t taken : indices) elements.push_back(std::to_string(taken));
    const std::string column = table("int", elements) + '[' + index.through({shape, {0, 1}}).text() + ']';
    const std::string row = grouped(index.through({shape, {1, 0}}).text());
    const std::string taken = element(x, Index::of({shape[0], x.extent(-1)}, {row, column}));
    return std::count(indices.begin(), indices.end(), -1) == 0
               ? taken
               : concat('(', column, " < 0 ? T(0) : ", taken, ')');
  }
  std::string text;
  const std::string_view formula = node.primitive->formula;
  for (size_t i = 0; i < formula.size(); ++i)
    text +=
        formula[i] == '$' ? element(node.operands[formula[++i] - '0'], index) : std::string(1, formula[i]);
  return text;
}

std::string Expressions::table(std::string_view type, const std::vector<std::string>& elements) {
  constexpr size_t kPerLine = 12;
  std::string list;
  for (size_t i = 0; i < elements.size(); ++i)
    list += (i % kPerLine == 0 ? "\n    " : " ") + elements[i] + ',';
  const auto [entry, is_new] = table_names_.emplace(list, concat("table", table_names_.size()));
  if (is_new) tables += concat("GLASS_TABLE ", type, ' ', entry->second, "[] = {", list, "\n};\n");
  return entry->second;
}

}  // namespace glass::fusion
