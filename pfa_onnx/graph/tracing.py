"""Learn every tensor's shape from two runs. ONNX's own inference knows few of them in a dynamic model."""

from collections.abc import Sequence

import numpy as np
import onnx

from pfa_onnx.errors import BadInput
from pfa_onnx.graph.flatten import Flat, Position, called
from pfa_onnx.graph.model import Model
from pfa_onnx.graph.resizing import second_run
from pfa_onnx.graph.running import Feed, Seen, Stepper
from pfa_onnx.graph.storage import read_array
from pfa_onnx.graph.view import Graph
from pfa_onnx.runtime import RunError, Runtime


def trace(model: Model, feeds: Sequence[Feed], runtime: Runtime) -> Graph:
    """Run the model on `feeds[0]`, then on other sizes of every dynamic axis, and index what was seen."""
    feeds = [_checked(model, feed) for feed in feeds]
    taken: dict[Position, bool] = {}
    unfuse = True
    while True:  # each round opens one more level of Ifs
        flat = Flat(model.proto, taken, unfuse)
        run = Stepper(flat, model.folder, runtime)
        try:
            first = run(feeds[0])
        except (RunError, ValueError) as error:  # numpy's: a tensor has fewer bytes than its shape says
            if not any(scope.fused for scope in flat.scopes):
                raise _refusal(flat, error) from error
            unfuse = False  # a fused kernel may take a type or a mask that its parts do not
            continue
        branches = _branches(flat, first, model)
        if branches.keys() == taken.keys():
            break
        taken = branches | taken

    def attempt(feed: Feed) -> dict[str, Seen] | None:
        try:
            seen = run(feed)
        except RunError:
            return None
        return seen if _branches(flat, seen, model) == taken else None

    other_feed, other = second_run(model.inputs, feeds, attempt) or (feeds[0], first)
    return Graph(model, flat, first, other, [feeds[0], other_feed], runtime)


def _checked(model: Model, feed: Feed) -> Feed:
    """The feed's data inputs. The steps of a trace declare no shapes, so they would accept what the model does not."""
    for value in model.inputs:
        if value.name not in feed:
            raise BadInput(f"The samples have nothing for the model's input '{value.name}'. Add it under that name.")
        shape = np.shape(feed[value.name])
        if value.shape is not None and (
            len(shape) != len(value.shape) or any(isinstance(a, int) and a != b for a, b in zip(value.shape, shape))
        ):
            raise BadInput(f"Input '{value.name}' takes shape {value.shape}, not {shape}. Give samples of that shape.")
    return {value.name: np.asarray(feed[value.name]) for value in model.inputs}


def _branches(flat: Flat, seen: dict[str, Seen], model: Model) -> dict[Position, bool]:
    return {
        position: bool(read_array(flat.stored[name], model.folder) if name in flat.stored else seen[name].value)
        for position, name in flat.conditions.items()
    }


def _refusal(flat: Flat, error: Exception) -> BadInput:
    for node in flat.nodes_within(flat.nodes):
        standard = onnx.defs.has(node.op_type, node.domain)
        if not standard and not called(node, flat.functions) and node.op_type in str(error) and _is_unknown(error):
            name = f"{node.domain}.{node.op_type}".lstrip(".")
            return BadInput(
                f"The model uses the custom operator {name}, which onnxruntime cannot run. "
                "Export it with standard ONNX operators."
            )
    if "released onnx opset" in str(error) or "IR version" in str(error):
        return BadInput(
            f"The model (opset {flat.opsets.get('')}, IR version {flat.proto.ir_version}) is newer than the installed "
            "onnxruntime. Upgrade onnxruntime, or export the model with an older opset."
        )
    return BadInput(
        f"onnxruntime cannot run the model: {error}\n"
        "Check that it runs in onnxruntime on these samples; set the size of a dynamic input with --shape."
    )


def _is_unknown(error: Exception) -> bool:
    return any(phrase in str(error) for phrase in ("not a registered", "No Op registered", "No opset import"))
