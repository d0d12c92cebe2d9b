import pytest

from zeropoint import InvalidInput
from zeropoint.tools.data.labels import fit_labels, read_labels


@pytest.fixture
def labels(tmp_path):
    def read(content, classes=3):
        (tmp_path / "labels.txt").write_bytes(content if isinstance(content, bytes) else content.encode())
        return fit_labels(read_labels(tmp_path / "labels.txt"), [classes])[0]

    return read


@pytest.mark.parametrize(
    "content",
    [
        "cat\nemu, large\nñu",
        "\ufeffcat\r\nemu, large \r\nñu\r\n\r\n",
        "cat\n\nemu, large\n\nñu\n",
        "0 cat\n1 emu, large\n2 ñu\n",
        "2:ñu\n0: cat\n1:emu, large\n",
        "1,cat\n2\temu, large\n3. ñu\n",
        "Name;mid;Index;\nñu;/m/2;2;\n;;;\ncat;/m/0;0;\nemu, large;/m/1;1;\n",
        'Nr,Klasse\n"0","cat"\n1,"emu, large"\n2,ñu\n',
        "cat\r\nemu, large\r\nñu".encode("utf-16"),
        '["cat", "emu, large", "\\u00f1u"]',
        '{"1": ["emu", "large"], "0": "cat", "2": "ñu"}',
        '{"pad": null, "id2label": {"0": "cat", "1": "emu, large", "2": "ñu"}}',
        "{0: 'cat',\n 1: 'emu, large',\n 2: 'ñu'}",
        "__background__\ncat\nemu, large\nñu\n",
    ],
)
def test_label_files_as_people_have_them(labels, content):
    assert labels(content) == ["cat", "emu, large", "ñu"]


@pytest.mark.parametrize(
    "lines", [["0", "1", "2"], ["1 euro", "2 euro", "5 euro"], ["cat", "", "emu"], ["[PAD]", "a", "[UNK]"]]
)
def test_numbers_and_gaps_may_be_labels(labels, lines):
    assert labels("\n".join(lines)) == lines


def test_numbers_from_zero_may_leave_gaps(labels):
    assert labels("0  cat\n1  emu\n3  gnu\n", classes=4) == ["cat", "emu", "", "gnu"]


def test_a_missing_background_class_is_added_and_reported():
    fitted, (note,) = fit_labels(["cat", "emu"], [3])
    assert fitted == ["background", "cat", "emu"]
    assert "class 0 is the background" in note


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("a\nb\nc\nd", "4 labels, but the model has 3 classes"),
        ("background\na", "2 labels"),
        ("a\n\n\nb", "4 labels"),
        (" \n", "no labels"),
        ("", "empty"),
        ('{"cat": 0,\n"emu": 1,\n"gnu": 2}', "like JSON"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS pointer"),
        ("<!DOCTYPE html>\n<html>\n</html>", "web page"),
        ("a\nb\nñ".encode("latin-1"), "UTF-8"),
        ("a\nb\nc".encode("utf-16-le"), "UTF-8"),
    ],
)
def test_labels_that_do_not_fit_are_refused(labels, content, cause):
    with pytest.raises(InvalidInput, match=cause):
        labels(content)
