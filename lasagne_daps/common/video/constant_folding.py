"""Pack an encoder's weights for its kernel once, instead of on every call."""

from lasagne_daps.common.backend import Tensor, theano


def fold_weight_transforms(expression: Tensor, op_type: type) -> Tensor:
    """Replace each `op_type` node in `expression` by its `transform` of the current weights."""
    replacements = {}
    for node in theano.gof.graph.io_toposort([], [expression]):
        if isinstance(node.op, op_type):
            (W,) = theano.gof.graph.inputs(node.inputs)
            packed = node.op.transform(W.get_value(borrow=True))  # type: ignore[attr-defined]
            replacements[node.outputs[0]] = theano.shared(packed, borrow=True)
    return theano.clone(expression, replacements)
