"""nGraph's quantized operations, translated to the IR. `zeropoint.ngraph` is their public face."""
