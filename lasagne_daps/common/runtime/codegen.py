"""Translation of element-wise Theano expressions into C statements for one element."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from lasagne_daps.common.backend import T, Tensor, theano

# Replacements for scalar Ops whose own C code calls libm, which g++ does not vectorize.
VECTORIZED_FUNCTIONS = {
    theano.scalar.tanh: "vector_tanh",
    T.nnet.sigm.scalar_sigmoid: "vector_sigmoid",
}
# The dtypes for which the kernels' preludes define an `npy_<dtype>`.
DTYPES = ("bool", "int8", "int16", "int32", "int64", "float32", "float64")
# Python's repr of the values for which it is not a C literal.
_C_LITERALS = {"inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN", "True": "1", "False": "0"}
# Stands for the assigned variable in a statement, until that has a name.
_RESULT = "@"
# Stands for the code that raises a Python exception, which a kernel cannot do.
_RAISE = "<raise>"


class CodeBuilder:
    """Collects C statements that compute expressions, each subexpression once.

    `str(builder)` is the statements so far.

    Parameters
    ----------
    inputs : mapping of tensor to str
        For each input of the expressions, the C expression that reads it.
    """

    def __init__(self, inputs: Mapping[Tensor, str]) -> None:
        self._inputs = inputs
        self._names: dict[Tensor, str] = {}
        self._assignments: dict[tuple[str, str], str] = {}
        self._lines: list[str] = []

    def emit_variable(self, variable: Tensor) -> str:
        """Add the statements that compute `variable`, and return the name of its C variable.

        Raises TypeError if `variable` is not an element-wise function of the inputs.
        """
        if variable not in self._names:
            self._names[variable] = self._translate_variable(variable)
        return self._names[variable]

    def __str__(self) -> str:
        return "\n".join(self._lines)

    def _translate_variable(self, variable: Tensor) -> str:
        if variable in self._inputs:
            return self._add_assignment(variable.dtype, f"{_RESULT} = {self._inputs[variable]};")
        if isinstance(variable, theano.Constant) and variable.data.size == 1:
            literal = repr(variable.data.item())
            dtype = variable.dtype if variable.dtype in DTYPES else "float64"
            return self._add_assignment(dtype, f"{_RESULT} = {_C_LITERALS.get(literal, literal)};")
        node = variable.owner
        if node is None:
            raise TypeError(f"{variable} is neither an argument nor a scalar constant")
        if isinstance(node.op, (theano.compile.ViewOp, T.DimShuffle)):
            return self.emit_variable(node.inputs[0])
        if not is_translatable(node):
            raise TypeError(f"{node.op} is not an element-wise operation with inline C code")
        operands = [self.emit_variable(operand) for operand in node.inputs]
        return self._add_assignment(variable.dtype, _generate_statement(node, operands))

    def _add_assignment(self, dtype: str, code: str) -> str:
        if (dtype, code) not in self._assignments:
            name = self._assignments[dtype, code] = f"v{len(self._assignments)}"
            self._lines.append(f"npy_{dtype} {name}; {code.replace(_RESULT, name)}")
        return self._assignments[dtype, code]


def is_translatable(node: theano.Apply) -> bool:
    """Return whether `node` is element-wise, with C code that needs only math.h."""
    if not isinstance(node.op, T.Elemwise) or len(node.outputs) > 1 or node.out.dtype not in DTYPES:
        return False
    try:
        code = _generate_statement(node, ["x"] * len(node.inputs))
    except (NotImplementedError, theano.gof.utils.MethodNotDefined):
        return False
    return _RAISE not in code and not _needs_support_code(node.op.scalar_op)


def _needs_support_code(scalar_op: theano.scalar.ScalarOp) -> bool:
    # The support code of `%` and `//` serves integers only, whose code can also raise.
    if isinstance(scalar_op, (theano.scalar.Mod, theano.scalar.IntDiv)):
        return False
    try:
        return bool(scalar_op.c_support_code())
    except theano.gof.utils.MethodNotDefined:
        return False


def _generate_statement(node: theano.Apply, operands: Sequence[str]) -> str:
    scalar_op, dtype = node.op.scalar_op, node.out.dtype
    # C++ has no overload of our functions for integers, and OpenCL has no `pow` of mixed types.
    if scalar_op in VECTORIZED_FUNCTIONS:
        return f"{_RESULT} = {VECTORIZED_FUNCTIONS[scalar_op]}((npy_{dtype}){operands[0]});"
    if scalar_op == theano.scalar.pow:
        operands = [f"(npy_{dtype}){operand}" for operand in operands]
    scalar_node = _make_scalar_node(scalar_op, *(v.dtype for v in node.inputs))
    return scalar_op.c_code(scalar_node, "", operands, [_RESULT], {"fail": _RAISE})


@lru_cache(maxsize=256)
def _make_scalar_node(scalar_op: theano.scalar.ScalarOp, *dtypes: str) -> theano.Apply:
    return scalar_op.make_node(*(theano.scalar.Scalar(dtype)() for dtype in dtypes))
