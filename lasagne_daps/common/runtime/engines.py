"""What each value of the `engine` setting means on the selected device."""

from lasagne_daps.common.backend import theano
from lasagne_daps.common.runtime import device
from lasagne_daps.common.runtime.cpu import lowering, top_k  # noqa: F401 (registers its rewrite)


def uses_stock_theano(engine: str) -> bool:
    """Return whether `engine` compiles with Theano alone, without our rewrites and kernels."""
    return engine == "stock" or (engine == "scan" and device.is_gpu_selected())


def uses_gpu_kernels(engine: str) -> bool:
    """Return whether `engine` runs our GPU kernels, so that arrays can stay on the device."""
    return device.is_gpu_selected() and not uses_stock_theano(engine)


def get_compile_mode(engine: str, *more_rewrites: str) -> theano.Mode:
    """Return the Theano mode for `engine`.

    Stock Theano uses the default mode, which THEANO_FLAGS selects. The other engines use our CPU
    rewrites and those tagged `more_rewrites`, and run g++ only for our own kernels.
    """
    if uses_stock_theano(engine):
        return theano.compile.get_default_mode()
    include = ["fast_compile", lowering.REWRITE_TAG, *more_rewrites]
    rewrites = theano.gof.Query(include=include, exclude=["BlasOpt", "gpuarray"])
    return theano.Mode(theano.gof.vm.VM_Linker(c_thunks=False, allow_gc=True), rewrites)
