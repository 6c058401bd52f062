"""Graph rewrites for onnxruntime compatibility and speed, and validation of untrusted graphs."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
import onnx
from google.protobuf.message import DecodeError, Message
from onnx import helper, numpy_helper

from cloud_matcher.training import quantising
from model_registry.errors import ModelError

MAX_FIELDS = 200_000
"""SFace has about 7,000. A field can take two bytes in the file, and hundreds once parsed."""

_BOTTLENECK = ("Conv", "PRelu", "Conv", "PRelu", "Conv")
_CHANNEL_MULTIPLE = 8

_VARINT, _LENGTH_PREFIXED = 0, 2
_FIXED_BYTES_BY_WIRE_TYPE = {1: 8, 5: 4}


def prepare_graph(published: bytes, *, dynamic_size: bool = False, quantise: bool = False) -> bytes:
    """Rewrite the `published` graph for a door. `dynamic_size` frees a detector's input size.

    Only `quantise` changes the outputs. It requires a plain chain of layers, such as SFace.
    """
    model = onnx.load_from_string(published)
    graph = model.graph
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    nodes = [node for node in graph.node if not _fold_constant(node, weights)]
    operators = list(model.opset_import)
    if quantise:
        nodes = quantising.fold_batch_normalisation(nodes, weights)
        nodes = [part for node in nodes for part in quantising.quantise_node(node, weights)]
        operators.append(helper.make_opsetid(quantising.DOMAIN, 1))
    _pad_bottlenecks(nodes, weights)
    nodes = [part for node in nodes for part in _expand_prelu(node, weights)]

    used = {name for node in nodes for name in node.input}
    tensors = [numpy_helper.from_array(weights[name], name) for name in sorted(used & set(weights))]
    # SFace lists its weights among its inputs, which no runtime accepts.
    image_input = graph.input[0]
    if dynamic_size:
        image_input.type.tensor_type.shape.dim[2].dim_param = "height"
        image_input.type.tensor_type.shape.dim[3].dim_param = "width"
        for output in graph.output:
            output.type.tensor_type.shape.dim[1].dim_param = f"{output.name}_cells"
    rewritten = helper.make_graph(nodes, graph.name, [image_input], graph.output, tensors)
    prepared = helper.make_model(rewritten, opset_imports=operators, ir_version=10)
    return bytes(prepared.SerializeToString())


def validate_self_contained(graph: bytes, name: str) -> None:
    """Raise `ModelError` if `graph` has external data, which could name any file on the host."""
    try:
        if any(islice(_scan_fields(graph), MAX_FIELDS, None)):
            raise ModelError(f"{name} is over the limit of {MAX_FIELDS:,} fields, weights aside")
        parts: list[Message] = [onnx.load_from_string(graph)]
    except DecodeError as error:
        raise ModelError(f"{name} is not an ONNX model") from error
    while parts:
        part = parts.pop()
        if isinstance(part, onnx.TensorProto):
            if part.external_data:
                raise ModelError(f"{name} keeps weights in another file; save it as one file")
            continue
        for field, value in part.ListFields():
            if field.message_type:
                parts += [value] if isinstance(value, Message) else value


def _scan_fields(graph: bytes) -> Iterator[int]:
    """Yield each field's end offset, at any depth. Protobuf cannot count without allocating."""
    messages = [(onnx.ModelProto.DESCRIPTOR, 0, len(graph))]
    while messages:
        descriptor, offset, end = messages.pop()
        while offset < end:
            key, offset = _read_varint(graph, offset)
            number, wire_type = divmod(key, 8)
            if wire_type == _VARINT:
                _, offset = _read_varint(graph, offset)
            elif wire_type == _LENGTH_PREFIXED:
                length, offset = _read_varint(graph, offset)
                if (
                    field := descriptor.fields_by_number.get(number % 2**29)
                ) and field.message_type:
                    messages.append((field.message_type, offset, min(offset + length, end)))
                offset += length
            offset += _FIXED_BYTES_BY_WIRE_TYPE.get(wire_type, 0)
            yield offset


def _read_varint(content: bytes, offset: int) -> tuple[int, int]:
    """Return the value of the varint at `offset`, and its end offset."""
    value = 0
    for index, byte in enumerate(content[offset : offset + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, offset + index + 1
    raise DecodeError("a varint is truncated or over 10 bytes")


def _fold_constant(node: onnx.NodeProto, weights: dict[str, np.ndarray]) -> bool:
    """If `node` only unpacks block-quantised weights, add its output to `weights`.

    Return whether it was folded.
    """
    if not all(name in weights for name in node.input):
        return False
    inputs = [weights[name] for name in node.input]
    if node.op_type == "Reshape":
        weights[node.output[0]] = inputs[0].reshape(inputs[1])
        return True
    if node.op_type == "DequantizeLinear":
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        axis = attributes["axis"]
        blocks = np.arange(inputs[0].shape[axis]) // attributes["block_size"]
        scales, zeros = (array.take(blocks, axis) for array in inputs[1:])
        weights[node.output[0]] = (inputs[0].astype(np.float32) - zeros) * scales
        return True
    return False


def _pad_bottlenecks(nodes: list[onnx.NodeProto], weights: dict[str, np.ndarray]) -> None:
    """Add zero channels inside each expand, depthwise and project sequence of MiniFASNet.

    Pruning left them with 13 or 103 channels, which onnxruntime's blocked layout cannot hold.
    """
    for start in range(len(nodes)):
        sequence = nodes[start : start + len(_BOTTLENECK)]
        if tuple(node.op_type for node in sequence) != _BOTTLENECK:
            continue
        *inner_nodes, projection = sequence
        [group] = [attribute for attribute in sequence[2].attribute if attribute.name == "group"]
        if group.i == 1 or not (padding := -group.i % _CHANNEL_MULTIPLE):
            continue
        group.i += padding
        channel_axes = {name: 0 for node in inner_nodes for name in node.input[1:]}
        for name, axis in (channel_axes | {projection.input[1]: 1}).items():
            widths = [(0, padding * (index == axis)) for index in range(weights[name].ndim)]
            weights[name] = np.pad(weights[name], widths)


def _expand_prelu(node: onnx.NodeProto, weights: dict[str, np.ndarray]) -> list[onnx.NodeProto]:
    """Rewrite PRelu(x) as a x + (1 - a) Relu(x), with depthwise 1 x 1 convolutions as products.

    onnxruntime keeps these in its blocked memory layout, and has to leave it for every PRelu.
    """
    if node.op_type != "PRelu" or weights[node.input[1]].ndim < 3:
        return [node]
    source, result = node.input[0], node.output[0]
    slopes = weights[node.input[1]].reshape(-1, 1, 1, 1)
    weights[f"{result}/a"], weights[f"{result}/b"] = slopes, 1 - slopes
    sloped, intermediate, positive = (f"{result}/{name}" for name in ("ax", "x", "bx"))

    def build_product(values: str, factor: str, output: str) -> onnx.NodeProto:
        inputs = [values, f"{result}/{factor}"]
        return helper.make_node("Conv", inputs, [output], group=len(slopes))

    if slopes.max() <= 1:
        # 1 - a is not negative, so Relu can follow the product, and is fused into it.
        first = build_product(source, "b", intermediate)
        second = helper.make_node("Relu", [intermediate], [positive])
    else:
        first = helper.make_node("Relu", [source], [intermediate])
        second = build_product(intermediate, "b", positive)
    addition = helper.make_node("Add", [sloped, positive], [result])
    return [first, second, build_product(source, "a", sloped), addition]
