"""Reading and writing cases as JSON lines."""

import codecs
import lzma
import re

import pytest

from zeropoint import InvalidModel
from zeropoint.spec.corpus import json_line, read_cases


def test_cases_survive_writing_and_reading(expand, tmp_path):
    cases = list(expand().values())
    text = "".join(map(json_line, cases)).encode()
    (tmp_path / "a.jsonl.xz").write_bytes(lzma.compress(text))
    (tmp_path / "a.jsonl").write_bytes(codecs.BOM_UTF8 + text.replace(b"\n", b"\r\n\r\n"))
    assert list(read_cases(tmp_path / "a.jsonl.xz")) == list(read_cases(tmp_path / "a.jsonl")) == cases


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"referenced":[]}', "", "not valid JSON"),
        ('"relaxed":false,', "", "the case lacks the field 'relaxed'"),
        ('"relaxed":false', '"relaxed":0', "relaxed must be true or false, not 0"),
        ('"dimensions":[2]', '"dimensions":[2.5]', "main.operands[0].dimensions[0] must be an integer"),
        ('"dimensions":[2]', '"dimensions":[3]', "operand 0 ('x') has 8 bytes of data, but"),
        ('"dimensions":[2]', '"dimensions":[-1,-2]', "negative dimension"),
        ('"scale":0.0', '"scale":NaN', "scale must be finite"),
        ('"data":"', '"data":"!', "data is not valid base64"),
        ('"TENSOR_FLOAT32"', '"TENSOR_FLOAT8"', "unknown type 'TENSOR_FLOAT8'"),
        ('"TENSOR_FLOAT32","dimensions":[2]', '"TENSOR_BOOL8","dimensions":[8]', "a boolean is 0 or 1"),
        ('"CONSTANT_COPY"', '"FOREVER"', "unknown lifetime"),
        ('"CONSTANT_COPY"', '"SUBGRAPH"', "does not refer to one of the 0 referenced graphs"),
        ('"outputs":[3]', '"outputs":[-1]', "there is no operand -1"),
        ('"input_indexes":[0]', '"input_indexes":[4]', "there is no operand 4"),
    ],
)
def test_a_damaged_case_names_its_file_and_line(expand, tmp_path, old, new, message):
    line = json_line(expand()[""])
    (tmp_path / "a.jsonl").write_text(line + line.replace(old, new, 1))
    with pytest.raises(InvalidModel, match=f"a.jsonl, line 2: .*{re.escape(message)}"):
        list(read_cases(tmp_path / "a.jsonl"))


@pytest.mark.parametrize("damage", [lambda xz: xz[:-20], lambda xz: xz[6:], lambda xz: xz[:99] + b"?" + xz[100:]])
def test_damaged_compression_is_refused(expand, tmp_path, damage):
    (tmp_path / "a.jsonl.xz").write_bytes(damage(lzma.compress(json_line(expand()[""]).encode())))
    with pytest.raises(InvalidModel, match=r"a\.jsonl\.xz, line \d: the file is damaged"):
        list(read_cases(tmp_path / "a.jsonl.xz"))
