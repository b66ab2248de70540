#include "fusion/step_dims.h"

#include <algorithm>
#include <cstdlib>

#include "fusion/terms.h"

namespace glass::fusion {

std::optional<WindowAxis> WindowAxis::of(const Window& window, const Shape& source, int source_dim) {
  const int64_t inner = Window::dense(source).strides[source_dim], extent = source[source_dim];
  const auto indices = coordinates(window, {product(source) / (extent * inner), extent, inner});
  if (!indices) return {};
  const Window &before = (*indices)[0], &along = (*indices)[1], &after = (*indices)[2];
  WindowAxis axis{-1, along.offset, false, {{}, {}, before.offset * inner + after.offset}};
  for (int dim = 0; dim < window.rank(); ++dim) {
    const int64_t stride = before.strides[dim] * inner + after.strides[dim];
    if (along.strides[dim] == 0) {
      axis.rest.shape.push_back(window.shape[dim]);
      axis.rest.strides.push_back(stride);
      continue;
    }
    if (axis.dim >= 0 || std::abs(along.strides[dim]) != 1 || stride != 0) return {};
    axis.dim = dim;
    axis.backwards = along.strides[dim] < 0;
  }
  return axis;
}

StepDims::StepDims(const Program& draft) {
  Values values = draft.results();
  for (const Operand& input : draft.inputs) values.push_back(input.value);
  for (const NodeRef& node : nodes_of(values)) {
    for (const Value& result : results_of(node)) first_labels_[result] = add_labels(result.rank());
    relate(node);
  }
  // A value can be a sequence along only one dimension.
  for (const auto& [value, first] : first_labels_) {
    int count = 0;
    for (int dim = 0; dim < value.rank(); ++dim) count += counts_steps(label(value, dim));
    if (count > 1) fix(value);
  }
  int64_t symbols = 0;
  for (const Operand& input : draft.inputs) {
    const int dim = dim_of(input.value);
    if (dim < 0) continue;
    Class& steps = classes_[label(input.value, dim)];
    if (steps.symbol >= 0 || symbols == kMostSymbols) continue;
    steps.symbol = symbols++;
    steps.size = input.value.extent(dim);
  }
}

int StepDims::dim_of(const Value& value) const {
  for (int dim = 0; dim < value.rank(); ++dim) {
    if (counts_steps(label(value, dim))) return dim;
  }
  return -1;
}

Length StepDims::length(const Value& value, int64_t size) const {
  return length_in(label(value, dim_of(value)), size);
}

std::optional<Length> StepDims::length_of_scan(const NodeRef& scan) const {
  if (!counts_steps(label_of_scan(scan))) return {};
  return length_in(label_of_scan(scan), Scan::of(*scan).length.offset);
}

Length StepDims::length_in(int label, int64_t size) const {
  return {classes_[label].symbol, size - classes_[label].size};
}

int StepDims::root(int label) const {
  while (classes_[label].parent != label) label = classes_[label].parent;
  return label;
}

int StepDims::add_labels(int count) {
  const int first = static_cast<int>(classes_.size());
  for (int label = first; label < first + count; ++label) classes_.push_back({label});
  return first;
}

void StepDims::join(int a, int b) {
  const auto [older, newer] = std::minmax({root(a), root(b)});
  classes_[newer].parent = older;
  classes_[older].is_scanned |= classes_[newer].is_scanned;
  classes_[older].is_fixed |= classes_[newer].is_fixed;
}

void StepDims::fix(const Value& value, int first_dim) {
  for (int dim = first_dim; dim < value.rank(); ++dim) classes_[label(value, dim)].is_fixed = true;
}

void StepDims::relate(const NodeRef& node) {
  const Value result{node};
  const Values& x = node->operands;
  if (node->in_loop || node->is("scan") || node->primitive->form == Form::Literal) {
    for (const Value& value : results_of(node)) fix(value);
    for (const Value& operand : x) fix(operand, node->is("row"));
    if (!node->is("scan")) return;
    const int steps = scan_labels_[node] = add_labels(1);
    classes_[steps].is_scanned = true;
    for (const NodeRef& inner : Scan::of(*node).body()) {
      if (inner->is("row")) join(steps, label(inner->operands[0], 0));
    }
  } else if (node->is("stack")) {
    join(label(result, 0), label_of_scan(x[0].node));
    fix(result, 1);
  } else if (node->is("view")) {
    relate_window(x[0], result, window_of(*node), /*may_broadcast=*/true);
  } else if (node->is("embed")) {
    for (int dim = 0; dim < result.rank(); ++dim) join(label(result, dim), label(x[0], dim));
    relate_window(x[0], x[1], window_of(*node), /*may_broadcast=*/false);
  } else if (node->is("take")) {
    for (int dim = 0; dim + 1 < result.rank(); ++dim) join(label(result, dim), label(x[0], dim));
    for (const Value& value : {result, x[0]}) fix(value, value.rank() - 1);
  } else if (!node->primitive->operand_dims.empty()) {
    relate_by_signature(node);
  }
}

void StepDims::relate_window(const Value& source, const Value& part, const Window& window,
                             bool may_broadcast) {
  std::set<int> matched;
  for (int dim = 0; dim < source.rank(); ++dim) {
    const std::optional<WindowAxis> axis = WindowAxis::of(window, source.shape(), dim);
    if (!axis) classes_[label(source, dim)].is_fixed = true;
    if (!axis || axis->dim < 0) continue;
    join(label(source, dim), label(part, axis->dim));
    matched.insert(axis->dim);
  }
  for (int dim = 0; dim < part.rank(); ++dim) {
    const bool is_free = may_broadcast && (window.shape[dim] == 1 || window.strides[dim] == 0);
    if (!is_free && matched.count(dim) == 0) classes_[label(part, dim)].is_fixed = true;
  }
}

void StepDims::relate_by_signature(const NodeRef& node) {
  const Primitive& primitive = *node->primitive;
  // A batch dimension goes by its position, and a core dimension by its letter.
  std::map<int, int> labels;
  const auto relate_dims = [&](const Value& value, std::string_view letters) {
    const int batch_rank = value.rank() - static_cast<int>(letters.size());
    for (int dim = 0; dim < value.rank(); ++dim) {
      const int own = label(value, dim);
      join(own, labels.emplace(dim < batch_rank ? dim : letters[dim - batch_rank], own).first->second);
    }
    if (primitive.is_factorisation) fix(value, batch_rank);
  };
  for (size_t i = 0; i < node->operands.size(); ++i)
    relate_dims(node->operands[i], primitive.operand_dims[i]);
  for (const Value& result : results_of(node)) relate_dims(result, primitive.result_dims[result.index]);
}

}  // namespace glass::fusion
