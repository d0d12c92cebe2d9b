"""Running nGraph functions in tests."""

import numpy as np

from zeropoint import ngraph as ng


def create_backend(options):
    """The back end that the options of the `backend` fixture describe."""
    options = dict(options)
    return ng.Backend.create("INTERPRETER" if options.pop("backend", None) == "reference" else "CPU", **options)


class Feeds:
    """Makes nodes of arrays, and runs a result with them."""

    def __init__(self):
        self._arrays = {}

    def node(self, array, constant=False):
        array = np.asarray(array)
        if constant:
            return ng.Constant(array.dtype, array.shape, array)
        parameter = ng.Parameter(array.dtype, array.shape)
        self._arrays[parameter] = array
        return parameter

    def run(self, options, result):
        backend = create_backend(options)
        inputs = [backend.create_tensor(array.dtype, array.shape) for array in self._arrays.values()]
        for tensor, array in zip(inputs, self._arrays.values(), strict=True):
            tensor.write(array)
        output = backend.create_tensor(result.element_type, result.shape)
        backend.call_with_validate(ng.Function([result], list(self._arrays)), [output], inputs)
        return output.read().reshape(result.shape)
