#include "fusion/primitive.h"

#include <algorithm>
#include <unordered_map>

namespace glass::fusion {
namespace {

// No product of two such numbers overflows, nor does a sum of kMostRank products.
constexpr int64_t kMostMagnitude = int64_t{1} << 29;

std::vector<std::string_view> split_at_commas(std::string_view text) {
  std::vector<std::string_view> parts;
  for (size_t start = 0, end = 0; end != std::string_view::npos; start = end + 1) {
    end = text.find(',', start);
    parts.push_back(text.substr(start, end - start));
  }
  return parts;
}

}  // namespace

Primitive::Primitive(std::string_view name, Form form, std::string_view signature, int flags)
    : name(name),
      form(form),
      operand_dims(split_at_commas(signature.substr(0, signature.find("->")))),
      result_dims(split_at_commas(signature.substr(signature.find("->") + 2))),
      operand_count_(static_cast<int>(operand_dims.size())),
      attribute_count_(flags > 0),
      flag_count_(flags) {}

Primitive::Primitive(std::string_view name, Form form, int operands, int attributes, ShapeRule rule)
    : name(name),
      form(form),
      operand_count_(operands),
      attribute_count_(attributes),
      shape_rule_(std::move(rule)) {}

Primitive& Primitive::derivatives(Derivative forward, Derivative reverse) {
  jvp = std::move(forward);
  vjp = std::move(reverse);
  return differentiable(std::max(static_cast<int>(result_dims.size()), 1));
}

Primitive& Primitive::differentiable(int count) {
  differentiable_results = count;
  return *this;
}

Primitive& Primitive::folds(Fold rule) {
  fold = rule;
  return *this;
}

Primitive& Primitive::expands(Expansion rule) {
  expansion = rule;
  return *this;
}

Primitive& Primitive::computes(std::string_view expression) {
  formula = expression;
  return *this;
}

Primitive& Primitive::costs(int operations) {
  cost = operations;
  return *this;
}

Primitive& Primitive::factors(bool tall) {
  is_factorisation = true;
  is_tall_ = tall;
  return *this;
}

std::vector<ValueType> Primitive::result_types(const Node& node) const {
  require(operand_count_ < 0 || static_cast<int>(node.operands.size()) == operand_count_, name, " takes ",
          operand_count_, " operands");
  require(static_cast<int>(node.attributes.size()) == attribute_count_, name, " takes ", attribute_count_,
          " lists of integers");
  require(node.numbers.empty() || name == "constant", name, " takes no list of numbers");
  for (const Shape& attribute : node.attributes) {
    for (const int64_t number : attribute)
      require(-kMostMagnitude <= number && number <= kMostMagnitude, number, " is too large for ", name);
  }
  for (const Value& operand : node.operands) {
    require(operand.type().steps.has_value() == (name == "step" || name == "stack"), name,
            operand.type().steps ? " takes no sequence" : " takes a sequence");
  }
  std::vector<ValueType> types = shape_rule_ ? shape_rule_(node) : types_by_signature(node);
  for (const ValueType& type : types) checked_shape(type.shape);
  return types;
}

std::vector<ValueType> Primitive::types_by_signature(const Node& node) const {
  if (flag_count_ > 0) {
    const Shape& flags = node.attributes[0];
    require(static_cast<int>(flags.size()) == flag_count_ &&
                std::all_of(flags.begin(), flags.end(), [](int64_t flag) { return flag == 0 || flag == 1; }),
            name, " takes ", flag_count_, " flags");
  }
  const CoreSizes sizes(node);
  const auto extent = [&](char letter) { return sizes.extents[sizes.letters.find(letter)]; };
  for (const char letter : sizes.letters) {
    require(!is_factorisation || letter == 'k' || extent(letter) <= kMostOrder, "a matrix has an extent of ",
            extent(letter), ", but at most ", kMostOrder, " can be fused");
  }
  require(!is_tall_ || extent('m') >= extent('n'), name, " takes a matrix that is square or tall");
  std::vector<ValueType> types;
  for (const std::string_view dims : result_dims) {
    Shape& shape = types.emplace_back(ValueType{sizes.batch}).shape;
    for (const char letter : dims) {
      const bool is_given = sizes.letters.find(letter) != std::string::npos;
      shape.push_back(is_given ? extent(letter) : std::min(extent('m'), extent('n')));
    }
  }
  return types;
}

const Primitive& primitive_named(std::string_view name) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, Primitive> all;
    for (const auto table : {movement_primitives, loop_primitives, pointwise_primitives, linear_primitives,
                             spectral_primitives}) {
      for (const Primitive& primitive : table()) all.emplace(primitive.name, primitive);
    }
    return all;
  }();
  const auto found = by_name.find(name);
  require(found != by_name.end(), "there is no such primitive");
  return found->second;
}

CoreSizes::CoreSizes(const Node& node) {
  for (size_t i = 0; i < node.operands.size(); ++i) {
    const Shape& shape = node.operands[i].shape();
    const std::string_view dims = node.primitive->operand_dims[i];
    const auto check = [&](bool fits) {
      if (fits) return;
      std::string shapes;
      for (const Value& operand : node.operands) shapes += ' ' + describe(operand.shape());
      require(false, "the shapes", shapes, " do not suit ", node.primitive->name);
    };
    check(shape.size() >= dims.size());
    const auto core = shape.end() - static_cast<int>(dims.size());
    if (i == 0) batch.assign(shape.begin(), core);
    check(std::equal(batch.begin(), batch.end(), shape.begin(), core));
    for (int dim = 0; dim < static_cast<int>(dims.size()); ++dim) {
      if (letters.find(dims[dim]) == std::string::npos) {
        letters += dims[dim];
        extents.push_back(core[dim]);
      }
      check(extents[letters.find(dims[dim])] == core[dim]);
    }
  }
}

Shape checked_shape(const Shape& shape) {
  require(shape.size() <= kMostRank, "a value has more than ", kMostRank, " dimensions");
  int64_t size = 1;
  for (const int64_t extent : shape) {
    require(extent > 0 && extent <= kMostMagnitude / size, "a value cannot have the shape ", describe(shape));
    size *= extent;
  }
  return shape;
}

Length checked_length(const Shape& symbol_and_offset) {
  require(symbol_and_offset.size() == 2 && symbol_and_offset[0] >= -1 && symbol_and_offset[0] < kMostSymbols,
          "a number of steps is one of ", kMostSymbols, " symbols, or -1, and an offset");
  return {symbol_and_offset[0], symbol_and_offset[1]};
}

std::string describe(const Shape& shape) {
  std::string text;
  for (const int64_t extent : shape) text += (text.empty() ? "" : " ") + std::to_string(extent);
  return '[' + text + ']';
}

}  // namespace glass::fusion
