"""The suites that NNAPI derives from valid cases."""

import enum
from dataclasses import replace

import numpy as np

from zeropoint.spec.case import Case, CaseOperand

_NEED_DECLARED_SHAPES = {"RANK", "IF", "WHILE"}
# These read stored numbers as they are, or have an operand that would have to change with the type.
_WITHOUT_SIGNED_TWIN = {"CAST", "HASHTABLE_LOOKUP", "LSH_PROJECTION", "PAD_V2", "QUANTIZED_16BIT_LSTM"}


class Suite(enum.StrEnum):
    PLAIN = "plain"
    DYNAMIC = "dynamic"
    """The harness declares every dimension of every output as 0, so the shapes must be inferred."""
    SIGNED = "signed"
    """Each TENSOR_QUANT8_ASYMM becomes TENSOR_QUANT8_ASYMM_SIGNED, with the same real values."""

    def derive(self, case: Case) -> Case | None:
        """The case as this suite runs it, or None if it is not part of the suite."""
        if self is Suite.PLAIN:
            return case
        if case.expect_failure:
            return None
        if self is Suite.DYNAMIC:
            return None if case.operation_types & _NEED_DECLARED_SHAPES else case
        alone = len(case.main.operations) == 1 and not case.referenced
        if not alone or case.operation_types & _WITHOUT_SIGNED_TWIN or "TENSOR_QUANT8_ASYMM" not in case.operand_types:
            return None
        return replace(case, main=replace(case.main, operands=tuple(map(_signed, case.main.operands))))


def _signed(operand: CaseOperand) -> CaseOperand:
    if operand.type != "TENSOR_QUANT8_ASYMM":
        return operand
    data = (operand.values.astype(np.int16) - 128).astype(np.int8).tobytes()
    return replace(operand, type="TENSOR_QUANT8_ASYMM_SIGNED", zero_point=operand.zero_point - 128, data=data)
