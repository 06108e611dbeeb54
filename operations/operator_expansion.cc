#include "operations/operator_expansion.h"

#include <utility>

#include "operations/operator_table.h"

namespace oi::ops {

Value ExpandOperator(const std::string& op, DatumList inputs,
                     std::vector<OnnxAttribute> attributes) {
  const OnnxNode onnx_node{.op = op, .outputs = {"result"}, .attributes = std::move(attributes)};
  std::vector<Node::Attribute> node_attributes;
  for (const OnnxAttribute& attribute : onnx_node.attributes)
    node_attributes.push_back({attribute.name, &attribute});
  Context& context = inputs[0].tensor().context();
  const int64_t version = GetLatestOpset("");
  std::shared_ptr<const void> memo;
  Node node(context, onnx_node, version, std::move(inputs), std::move(node_attributes), memo);
  return FindOperator("", op, version).Lower(node)[0].tensor();
}

}  // namespace oi::ops
