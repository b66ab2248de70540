#include "fusion/source.h"

#include <algorithm>

#include "fusion/device/factoring.jit.cuh"
#include "fusion/listing.h"
#include "fusion/placement.h"
#include "fusion/terms.h"

namespace glass::fusion {
namespace {

std::string without_outer_parentheses(const std::string& text) {
  return text.front() == '(' ? text.substr(1, text.size() - 2) : text;
}

bool divides_column(const std::string& expression) {
  const auto has = [&](const char* text) { return expression.find(text) != std::string::npos; };
  return has("j /") || has("j %") || has("j) /") || has("j) %");
}

// The indices by which a routine calls an operand or a result.
struct RoutineIndex {
  RoutineIndex(const Value& value, size_t core_rank) {
    const Shape core(value.shape().end() - static_cast<int>(core_rank), value.shape().end());
    index = Index::of(joined({value.size() / product(core)}, core), {"b", "i", "j"});
    for (size_t dim = 0; dim <= core_rank; ++dim)
      parameters += (dim > 0 ? ", int " : "int ") + index.variables[dim];
  }

  Index index;
  std::string parameters;
};

class Writer {
 public:
  Writer(const Program& program, const Schedule& schedule) : program_(program), kernel_{schedule} {
    expressions_.computed_in = program.computed_in;
    Nodes outer = program.nodes();
    outer.erase(std::remove_if(outer.begin(), outer.end(), [](const NodeRef& node) { return node->in_loop; }),
                outer.end());
    std::vector<Store> stores;
    for (int i = 0; i < static_cast<int>(program.outputs.size()); ++i) {
      if (!program.outputs[i].value.type().steps) stores.push_back({program.outputs[i].value, i});
    }

    load_inputs(outer, /*with_batch=*/false);
    for (const Store& store : stores) {
      const Operand& output = program.outputs[store.output];
      if (output.has_batch()) continue;
      Buffer& sums = body_.declare("sums", layout_of(output, /*is_output=*/true));
      body_.statement(concat("clear(warp, ", body_.use(sums), ");"));
      sums_[store.output] = &sums;
    }
    const int start = body_.open_loop("for_each_group(team, arguments.batch, [&](Group group) {");
    load_inputs(outer, /*with_batch=*/true);
    body_.statement("warp.finish_loads();");
    write_region(outer, stores, {});
    body_.close_loop(start);
    for (const auto& [output, sums] : sums_)
      body_.statement(
          concat("store(warp, ", body_.use(*sums), ", ", tensor(true, output), ", {warp.block(), 1});"));
    finish();
  }

  const KernelSource& kernel() const { return kernel_; }

 private:
  struct Store {
    Value value;
    int output;
  };

  const Schedule& schedule() const { return kernel_.schedule; }

  Buffer& declare_value(const Shape& shape, const char* kind = "v") {
    const int items = schedule().in_registers ? 1 : schedule().items();
    return body_.declare(kind, {shape, program_.computed_in, items, schedule().lanes},
                         schedule().in_registers);
  }

  TileLayout layout_of(const Operand& operand, bool is_output) const {
    if (is_output && !operand.has_batch()) return {operand.value.shape(), program_.computed_in, 1, 1};
    return {operand.value.shape(), operand.stored, operand.has_batch() ? schedule().items() : 1,
            schedule().lanes};
  }

  const Operand& operand(bool is_output, int index) const {
    return (is_output ? program_.outputs : program_.inputs)[index];
  }

  std::string tensor(bool is_output, int index) {
    auto& all = kernel_.parameters;
    const auto position = std::find_if(all.begin(), all.end(),
                                       [&](const KernelSource::Parameter& known) {
                                         return known.is_output == is_output && known.index == index;
                                       }) -
                          all.begin();
    if (all.begin() + position == all.end())
      all.push_back({is_output, index, layout_of(operand(is_output, index), is_output)});
    return concat("arguments.tensors[", position, ']');
  }

  int input_of(const Value& value) const {
    const auto& inputs = program_.inputs;
    return static_cast<int>(std::find_if(inputs.begin(), inputs.end(),
                                         [&](const Operand& input) { return input.value == value; }) -
                            inputs.begin());
  }

  void load_inputs(const Nodes& nodes, bool with_batch) {
    for (const NodeRef& node : nodes) {
      if (!node->is("input") || node->results[0].steps) continue;
      const int index = input_of({node});
      if (operand(false, index).has_batch() != with_batch) continue;
      Buffer& tile = body_.declare(with_batch ? "input" : "shared", layout_of(operand(false, index), false));
      expressions_.buffers[{node}] = &tile;
      body_.statement(concat("load(warp, ", body_.use(tile), ", ", tensor(false, index),
                             with_batch ? ", group);" : ");"));
    }
  }

  void write_region(const Nodes& nodes, const std::vector<Store>& stores, const Values& at_end) {
    Values kept, summed;
    for (const Store& store : stores)
      (operand(true, store.output).has_batch() ? kept : summed).push_back(store.value);
    const Placement placement(nodes, kept, summed, at_end);
    std::multimap<const Node*, Store> waiting;
    for (const Store& store : stores) {
      const NodeRef source = viewed(store.value).node;
      if (std::count(nodes.begin(), nodes.end(), source) > 0) {
        waiting.emplace(source.get(), store);
      } else {
        write_store(store);
      }
    }
    std::set<const Buffer*> own;
    for (const NodeRef& node : nodes) {
      if (placement.stored.count(node.get()) > 0) write_node(node, placement, own);
      for (auto [each, end] = waiting.equal_range(node.get()); each != end; ++each) write_store(each->second);
    }
  }

  // `own` has the buffers that this region has computed, and so may overwrite.
  void write_node(const NodeRef& node, const Placement& placement, std::set<const Buffer*>& own) {
    const Value result{node};
    if (node->is("scan")) return write_scan(node);
    if (node->is("embed")) {
      const Value& base = node->operands[0];
      const auto old = expressions_.buffers.find(base);
      const bool is_free = old != expressions_.buffers.end() && own.count(old->second) > 0 &&
                           placement.is_last_reader(*node, base);
      write_embed(node, is_free ? old->second : nullptr);
    } else if (node->primitive->form == Form::Routine) {
      write_routine(node, node, placement);
    } else if (const auto merged = placement.routine_of.find(node.get());
               merged != placement.routine_of.end()) {
      write_routine(merged->second, node, placement);
    } else {
      Buffer& buffer = declare_value(result.shape());
      write_copy(buffer, result);
      expressions_.buffers[result] = &buffer;
    }
    own.insert(expressions_.buffers.at(result));
  }

  std::string put(Buffer& buffer, const Index& index, const std::string& element) {
    const Stored type = buffer.layout.stored;
    std::string value = without_outer_parentheses(element);
    if (type == Stored::Float16 || type == Stored::BFloat16) {
      value = concat("convert<", c_type(type), ">(", value, ')');
    } else if (type != program_.computed_in) {
      value = concat(c_type(type), '(', value, ')');
    }
    return concat("{ return put(", expressions_.place(buffer, index), ", ", value, "); }");
  }

  // As for_each counts a value's elements. A reshape may have joined short rows into one. Those are taken
  // apart again, so that the elements of a row share their divisions.
  Index index_by_rows(const Value& value) {
    const auto with_columns = [&](int64_t count) {
      return Index::of({value.size() / count, count}, {"i", "j"});
    };
    const int64_t whole = row_length(value.shape());
    const size_t accesses = expressions_.accesses.size();
    int64_t columns = whole;
    while (columns > 1 &&
           (whole % columns != 0 || divides_column(expressions_.element(value, with_columns(columns)))))
      --columns;
    expressions_.accesses.resize(accesses);
    return with_columns(columns > 1 ? columns : whole);
  }

  void write_for_each(Buffer& buffer, const Index& target, const Value& value, const Index& index) {
    body_.statement(concat("for_each<", index.window.shape[0], ", ", index.window.shape[1],
                           ">(team, [&](int i, int j) ",
                           put(buffer, target, expressions_.element(value, index)), ");"));
  }

  void write_copy(Buffer& buffer, const Value& value) {
    const Index index = index_by_rows(value);
    write_for_each(buffer, index, value, index);
  }

  void write_embed(const NodeRef& node, Buffer* of_base) {
    const Value &base = node->operands[0], &part = node->operands[1];
    const Index index = index_by_rows(part), target = index.through(window_of(*node));
    Buffer* buffer = of_base;
    if (buffer != nullptr) {
      // Each lane may read only the elements that it overwrites.
      expressions_.element(part, index);
      const std::string written = expressions_.place(*of_base, target);
      for (const auto& [read, place] : expressions_.accesses) {
        if (read == of_base && place != written) buffer = nullptr;
      }
    }
    if (buffer == nullptr) write_copy(*(buffer = &declare_value(base.shape())), base);
    write_for_each(*buffer, target, part, index);
    expressions_.buffers[{node}] = buffer;
  }

  // `last` is the routine, or the pointwise node that is computed from its result.
  void write_routine(const NodeRef& node, const NodeRef& last, const Placement& placement) {
    const Primitive& primitive = *node->primitive;
    const CoreSizes sizes(*node);
    std::vector<std::string> arguments;
    for (size_t i = 0; i < node->operands.size(); ++i) {
      const RoutineIndex at(node->operands[i], primitive.operand_dims[i].size());
      const std::string element =
          without_outer_parentheses(expressions_.element(node->operands[i], at.index));
      arguments.push_back(concat("[&](", at.parameters, ") { return ", element, "; }"));
    }
    for (const Value& result : results_of(last)) {
      const RoutineIndex at({node, result.index}, primitive.result_dims[result.index].size());
      Buffer& buffer = declare_value(result.shape());
      if (node->results.size() > 1) {
        arguments.push_back(
            concat("[&](", at.parameters, ") -> T& { return ", expressions_.place(buffer, at.index), "; }"));
      } else {
        expressions_.names[{node}] = "x";
        arguments.push_back(concat("[&](", at.parameters, ", T x) ",
                                   put(buffer, at.index, expressions_.element(result, at.index))));
        expressions_.names.clear();
      }
      expressions_.buffers[result] = &buffer;
    }
    add_spectral_arguments(node, placement, arguments);
    needs_solves_ |= primitive.is_factorisation;

    std::string call = concat(primitive.name, '<', product(sizes.batch));
    for (const int64_t extent : sizes.extents) call += concat(", ", extent);
    if (!node->attributes.empty()) call += node->attributes[0][0] != 0 ? ", true" : ", false";
    body_.call(call + ">(team,", arguments);
  }

  void add_spectral_arguments(const NodeRef& node, const Placement& placement,
                              std::vector<std::string>& arguments) {
    const bool is_svd = node->is("svd") || node->is("full_svd"),
               is_qr = node->is("qr") || node->is("full_qr");
    if (!is_svd && !is_qr && !node->is("eigh")) return;
    needs_spectral_ = true;
    const auto is_read = [&](int result) { return placement.last_read.count({node, result}) > 0; };
    const bool with_vectors = is_svd ? is_read(0) || is_read(2) : is_read(is_qr ? 0 : 1);
    arguments.emplace_back(with_vectors ? "/*with_vectors=*/true" : "/*with_vectors=*/false");
    if (node->is("eigh")) return;
    const int64_t m = node->operands[0].extent(-2), n = node->operands[0].extent(-1);
    const bool needs_room = !device::is_factored_by_one_lane(schedule().lanes, m, n);
    arguments.push_back(
        '&' +
        body_.use(declare_value({needs_room ? std::min(m, n) * device::reflector_pitch(m) : 1}, "room")) +
        "[0]");
  }

  void write_store(const Store& store) {
    const Operand& output = operand(true, store.output);
    const Value& value = store.value;
    const bool is_sequence = output.value.type().steps.has_value();
    if (!output.has_batch()) {
      const std::string sums = is_sequence ? concat("sums_at<T>(warp, ", tensor(true, store.output), ", t)")
                                           : body_.use(*sums_.at(store.output)) + ".first";
      Buffer& terms = body_.declare("terms", {{std::min<int64_t>(value.size(), schedule().warp_size)},
                                              program_.computed_in,
                                              schedule().items(),
                                              schedule().lanes});
      const std::string element =
          without_outer_parentheses(expressions_.element(value, Index::of({value.size()}, {"e"})));
      return body_.statement(concat("accumulate<", value.size(), ">(team, group, ", body_.use(terms), ", ",
                                    sums, ", [&](int e) { return ", element, "; });"));
    }
    const bool only_reshapes = value.is("view") && window_of(*value.node).is_dense();
    const auto known = expressions_.buffers.find(only_reshapes ? value.node->operands[0] : value);
    Buffer* tile = known != expressions_.buffers.end() ? known->second : nullptr;
    if (tile == nullptr || tile->is_in_registers || !(tile->layout == layout_of(output, true))) {
      // Other lanes may still be reading what was in its memory.
      if (schedule().lanes == 1) body_.line("warp.sync();");
      write_copy(*(tile = &body_.declare("output", layout_of(output, true))), value);
    }
    body_.statement(concat("store(warp, ", body_.use(*tile), ", ", tensor(true, store.output),
                           is_sequence ? ", group, t);" : ", group);"));
  }

  Buffer& write_fetch(const Node& step, const Length& length) {
    const Value& sequence = step.operands[0];
    const bool is_output = !sequence.is("input");
    const int index = is_output ? program_.readable_output(sequence) : input_of(sequence);
    Buffer& tile = body_.declare("step", layout_of(operand(is_output, index), is_output), false, /*slots=*/2);
    const std::string from = concat("(warp, ", body_.use(tile), ", ", tensor(is_output, index), ", group, ");
    const Shift shift = Shift::of(step);
    const Length& available = sequence.type().steps.value();
    const std::string t = shift.is_none() ? "t" : text_of(shift.first) + (shift.backwards ? " - t" : " + t");
    const bool is_in_range = shift.is_none() && available == length;
    body_.statement(is_in_range ? "load" + from + "t);"
                                : concat("load_or_clear", from, t, ", ", text_of(available), ");"));
    return tile;
  }

  void write_scan(const NodeRef& node) {
    const Scan scan = Scan::of(*node);
    const Nodes body = scan.body();
    const auto outer_buffers = expressions_.buffers;
    std::vector<Buffer*> carries, steps;
    for (const Value& carry : scan.carries) {
      write_copy(*carries.emplace_back(&declare_value(carry.shape(), "carry")), carry.node->operands[0]);
      expressions_.buffers[carry] = carries.back();
    }

    const int start =
        body_.open_loop(concat("scan<", scan.direction == Scan::kBackwards ? "true" : "false", ">(warp, ",
                               text_of(scan.length), ", [&](int64_t t, int slot) {"));
    for (const NodeRef& inner : body) {
      if (inner->is("step"))
        expressions_.buffers[{inner}] = steps.emplace_back(&write_fetch(*inner, scan.length));
    }
    body_.next_lambda("[&](int64_t t, int slot) {", steps);
    std::vector<Store> stores;
    for (int i = 0; i < static_cast<int>(program_.outputs.size()); ++i) {
      const Value& output = program_.outputs[i].value;
      if (output.node == node && output.type().steps)
        stores.push_back({scan.ys[output.index - carries.size()], i});
    }
    write_region(body, stores, scan.nexts);
    write_next_carries(scan, carries);
    for (const auto* tiles : {&carries, &steps}) {
      for (Buffer* tile : *tiles)
        std::tie(tile->first, tile->last) = std::pair(std::min(tile->first, start), body_.clock());
    }
    body_.close_loop(start);

    expressions_.buffers = outer_buffers;
    for (size_t i = 0; i < carries.size(); ++i)
      expressions_.buffers[{node, static_cast<int>(i)}] = carries[i];
  }

  void write_next_carries(const Scan& scan, const std::vector<Buffer*>& carries) {
    Values nexts = scan.nexts;
    for (size_t i = 0; i < nexts.size(); ++i) {
      if (nexts[i] == scan.carries[i] || !viewed(nexts[i]).is("carry")) continue;
      // It would be overwritten before it was read.
      Buffer& copy = declare_value(nexts[i].shape());
      write_copy(copy, nexts[i]);
      expressions_.buffers[nexts[i] = variable(nexts[i].type())] = &copy;
    }
    for (size_t i = 0; i < nexts.size(); ++i) {
      if (nexts[i] != scan.carries[i]) write_copy(*carries[i], nexts[i]);
    }
  }

  void finish() {
    kernel_.memory = body_.allocate();
    kernel_.statements = body_.clock();
    const size_t tensors = std::max<size_t>(kernel_.parameters.size(), 1);
    const std::string name = schedule().in_registers
                                 ? "glass_fused_thread_kernel"
                                 : concat("glass_fused_tile", schedule().lanes, "_kernel");
    std::ostringstream code;
    code << "#include <fusion/device/"
         << (needs_spectral_ ? "spectral"
             : needs_solves_ ? "solves"
                             : "routines")
         << ".jit.cuh>\n"
         << "#include <fusion/device/tiles.jit.cuh>\n\n"
         << "namespace glass::fusion::device {\n\n"
         << "using T = " << c_type(program_.computed_in) << ";\n"
         << expressions_.tables << '\n'
         << "static GLASS_HOST_DEVICE void run(const Warp& warp, const Arguments<" << tensors
         << ">& arguments) {\n"
         << "  const Team<" << schedule().lanes << "> team{warp};\n"
         << body_.text();
    // A tile's registers should not be what limits the warps, down to the 128 that its routines may need.
    constexpr int kMostBoundedWarps = 16;
    const int warps = schedule().in_registers
                          ? 1
                          : std::min(resident_warps(kernel_.memory.shared_bytes), kMostBoundedWarps);
    code << "}\n\nGLASS_KERNEL(" << name << ", " << tensors << ", " << warps
         << ")\n\n}  // namespace glass::fusion::device\n";
    kernel_.source = {name, code.str()};
  }

  const Program& program_;
  KernelSource kernel_;
  Expressions expressions_;
  Listing body_{expressions_};
  std::map<int, Buffer*> sums_;
  bool needs_solves_ = false, needs_spectral_ = false;
};

}  // namespace

KernelSource write_kernel(const Program& program, const Schedule& schedule) {
  return Writer(program, schedule).kernel();
}

}  // namespace glass::fusion
