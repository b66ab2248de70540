#include "fusion/text.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>

#include "fusion/terms.h"

namespace glass::fusion {
namespace {

constexpr std::string_view kMagic = "glass.fused";
constexpr int kFormatVersion = 1;
// In the order of Stored.
constexpr std::string_view kStoredNames[] = {"float32", "float64", "float16", "bfloat16",
                                             "bool",    "int32",   "int64"};

std::string_view name_of(Stored stored) { return kStoredNames[static_cast<int>(stored)]; }

// Errors never quote the text, which may be anything.
class Cursor {
 public:
  explicit Cursor(std::string_view line) : rest_(line) {}

  bool takes(std::string_view text) {
    skip_spaces();
    if (rest_.substr(0, text.size()) != text) return false;
    rest_.remove_prefix(text.size());
    return true;
  }
  void expect(std::string_view text) { require(takes(text), "expected '", text, "'"); }
  void expect_end() { require(takes("") && rest_.empty(), "expected the end of the statement"); }

  std::string_view word() {
    skip_spaces();
    const std::string_view text = rest_.substr(0, rest_.find(' '));
    rest_.remove_prefix(text.size());
    return text;
  }

  template <class Number>
  Number number() {
    skip_spaces();
    Number value{};
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), value);
    require(error == std::errc(), "expected a number");
    rest_.remove_prefix(end - rest_.data());
    return value;
  }

  template <class Number>
  std::vector<Number> numbers_until(std::string_view end) {
    std::vector<Number> values;
    while (!takes(end)) {
      require(values.size() < kMostElements, "a list is too long");
      values.push_back(number<Number>());
    }
    return values;
  }

  Stored stored() {
    const auto found = std::find(std::begin(kStoredNames), std::end(kStoredNames), word());
    require(found != std::end(kStoredNames), "expected a dtype");
    return static_cast<Stored>(found - std::begin(kStoredNames));
  }

  // After its '%'.
  Value value(const Nodes& nodes) {
    const auto position = number<size_t>();
    const auto index = takes(".") ? number<uint16_t>() : size_t{0};
    require(position < nodes.size() && index < nodes[position]->results.size(), "a value is not defined");
    return {nodes[position], static_cast<int>(index)};
  }

  // Such as float32 [t(0 -1) b 3]. Its value is a new input.
  Operand operand() {
    Operand declared{{}, stored()};
    ValueType type;
    expect("[");
    for (int axis = 0; !takes("]"); ++axis) {
      if (!declared.has_batch() && takes("b")) {
        declared.batch_axis = axis;
      } else if (!type.steps && takes("t(")) {
        declared.steps_axis = axis;
        type.steps = checked_length(numbers_until<int64_t>(")"));
      } else {
        type.shape.push_back(number<int64_t>());
        require(type.shape.size() <= kMostRank, "an operand has too many dimensions");
      }
    }
    return declared.with(variable(type));
  }

 private:
  void skip_spaces() { rest_.remove_prefix(std::min(rest_.find_first_not_of(' '), rest_.size())); }

  std::string_view rest_;
};

std::string declaration_of(const Operand& operand) {
  std::string dims;
  auto extent = operand.value.shape().begin();
  for (int axis = 0; axis < operand.rank(); ++axis) {
    const Length steps = operand.value.type().steps.value_or(Length());
    dims += axis > 0 ? " " : "";
    dims += axis == operand.batch_axis   ? "b"
            : axis == operand.steps_axis ? concat("t(", steps.symbol, ' ', steps.offset, ')')
                                         : std::to_string(*extent++);
  }
  return concat(name_of(operand.stored), " [", dims, ']');
}

// What no single node can tell.
void check_whole(const Program& program) {
  std::set<int64_t> bound{-1};
  for (const Operand& input : program.inputs)
    bound.insert(input.value.type().steps.value_or(Length()).symbol);
  for (const Operand& output : program.outputs)
    require(program.has_batch() || !output.has_batch(), "an output has a batch, but no input has");
  std::set<Value> carries;
  int loops = 0;
  for (const NodeRef& node : program.nodes()) {
    require(node->primitive->form != Form::Draft && !node->is("row"), node->primitive->name,
            " is for drafts");
    require(bound.count(symbol_of(*node)) > 0, "no input gives a number of steps");
    for (const ValueType& type : node->results)
      require(product(type.shape) <= kMostElements, "a value has more than ", kMostElements, " elements");
    if (!node->is("scan")) continue;
    require(++loops <= kMostLoops, "there are more than ", kMostLoops, " loops");
    const Scan scan = Scan::of(*node);
    const std::set<Value> own(scan.carries.begin(), scan.carries.end());
    for (const Value& carry : scan.carries) require(carries.insert(carry).second, "a carry is in two loops");
    for (const NodeRef& inner : scan.body())
      require(!inner->is("carry") || own.count({inner}) > 0, "a loop reads a carry that is not its own");
  }
}

}  // namespace

std::string text_of(double number) {
  char text[32];
  return {text, std::to_chars(std::begin(text), std::end(text), number).ptr};
}

std::string print(const Program& program) {
  std::ostringstream text;
  std::unordered_map<const Node*, size_t> positions;
  const auto define = [&](const NodeRef& node) {
    text << "; %" << positions.emplace(node.get(), positions.size()).first->second << " = "
         << node->primitive->name;
  };
  const auto refer = [&](const Value& value) {
    text << " %" << positions.at(value.node.get());
    if (value.index > 0) text << '.' << value.index;
  };
  text << kMagic << ' ' << kFormatVersion << ' ' << name_of(program.computed_in);
  for (const Operand& input : program.inputs) {
    define(input.value.node);
    text << ' ' << declaration_of(input);
  }
  for (const NodeRef& node : program.nodes()) {
    if (node->is("input")) continue;
    define(node);
    std::for_each(node->operands.begin(), node->operands.end(), refer);
    for (const Shape& attribute : node->attributes) text << ' ' << describe(attribute);
    for (size_t i = 0; i < node->numbers.size(); ++i)
      text << (i == 0 ? " (" : " ") << text_of(node->numbers[i]);
    if (!node->numbers.empty()) text << ')';
  }
  for (const Operand& output : program.outputs) {
    text << "; output";
    refer(output.value);
    text << ' ' << declaration_of(output);
  }
  text << "; end";
  return text.str();
}

NodeRef Parser::read(std::string_view line) {
  Cursor cursor(line);
  if (cursor.takes("output")) {
    cursor.expect("%");
    const Value value = cursor.value(nodes);
    const Operand declared = cursor.operand();
    cursor.expect_end();
    require(!value.node->in_loop, "a value has left its loop");
    require(declared.value.shape() == value.shape() && declared.value.type().steps == value.type().steps,
            "an output is declared with another shape than its value's");
    require(program.outputs.size() < kMostNodes, "there are too many outputs");
    program.outputs.push_back(declared.with(value));
    return nullptr;
  }
  cursor.expect("%");
  require(cursor.number<size_t>() == nodes.size(), "expected %", nodes.size());
  require(nodes.size() < kMostNodes, "there are more than ", kMostNodes, " nodes");
  cursor.expect("=");
  const Primitive& primitive = primitive_named(cursor.word());
  NodeRef node;
  if (primitive.form == Form::Input) {
    node = program.inputs.emplace_back(cursor.operand()).value.node;
  } else {
    Values operands;
    Attributes attributes;
    while (cursor.takes("%")) operands.push_back(cursor.value(nodes));
    while (cursor.takes("[")) attributes.push_back(cursor.numbers_until<int64_t>("]"));
    node = make_node(primitive, operands, attributes,
                     cursor.takes("(") ? cursor.numbers_until<double>(")") : std::vector<double>());
  }
  cursor.expect_end();
  return nodes.emplace_back(node);
}

Program parse(std::string_view text) {
  int number = 0;
  const auto next_line = [&] {
    ++number;
    require(!text.empty(), "the program ends too soon");
    const std::string_view line = text.substr(0, text.find(';'));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    return line;
  };
  try {
    Parser parser;
    Cursor header(next_line());
    header.expect(kMagic);
    const int version = header.number<int>();
    require(version == kFormatVersion, "its format has version ", version,
            ", but this glass_torch reads version ", kFormatVersion);
    parser.program.computed_in = header.stored();
    require(parser.program.computed_in <= Stored::Float64, "expected float32 or float64");
    header.expect_end();
    for (std::string_view line = next_line(); line != " end"; line = next_line()) parser.read(line);
    require(text.empty(), "there is text after the end");
    check_whole(parser.program);
    return parser.program;
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(concat("statement ", number, " of the program is not valid: ", error.what()));
  }
}

}  // namespace glass::fusion
