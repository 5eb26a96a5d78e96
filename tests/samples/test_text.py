"""Labels and sentences, as editors and spreadsheets save them."""

import json
from itertools import cycle

import numpy as np
import pytest

from pfa_onnx.errors import BadInput
from pfa_onnx.samples import read_samples
from tests.samples.helpers import IMAGE, TOKENS, fed, noise, spec

X = noise(16, 3, 8, 10)
Y = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8, 9, 7, 9, 0]


def lines(pattern, heading=""):
    return heading + "".join(pattern.format(y, row) + "\n" for row, y in enumerate(Y))


LABEL_FILES = {
    "plain": lines("{}").encode(),
    "windows": lines("{} \r").encode("utf-8-sig") + b"\r\n",
    "unicode text": lines("{}\t\r", "label\t\r\n").encode("utf-16"),
    "savetxt": lines("{:.18e}", "# classes\n").encode(),
    "pandas": lines("{1},{0}", ",0\n").encode(),
    "european": lines("{1};{0},00;0,5", "Export 2024;;\n;;\nid;Label;score\n").encode(),
    "decimal comma": lines("{},0").encode(),
    "quoted": lines('"{}"', '"digit"\n').encode(),
    "coordinates": lines("1{1},2{1},{0}", "x,y,label\n").encode(),
    "unknown heading": lines("{1}.png,{0}", "image,digit\n").encode(),
    "names and indices": lines("{1},c{0},{0}", "id,label,label_id\n").encode(),
    "index and name": lines("{0},c{0}").encode(),
    "one line": " ".join(map(str, Y)).encode(),
    "one row": ", ".join(map(str, Y)).encode(),
}


@pytest.mark.parametrize("name", LABEL_FILES)
def test_label_files(name, tmp_path):
    (tmp_path / "labels.txt").write_bytes(LABEL_FILES[name])
    assert read_samples(X, IMAGE, {}, labels=tmp_path / "labels.txt").labels.tolist() == Y


@pytest.mark.parametrize("array", [np.array(Y, np.uint8), np.array(Y, float)[:, None], np.eye(10)[Y]])
def test_label_arrays(array, tmp_path):
    np.save(tmp_path / "y.npy", array)
    np.savez(tmp_path / "y.npz", image=X, labels=array)
    for labels in (array, tmp_path / "y.npy", tmp_path / "y.npz"):
        assert read_samples(X, IMAGE, {}, labels=labels).labels.tolist() == Y


@pytest.mark.parametrize("mark", [-100, -1])
def test_positions_without_a_class(mark):
    labels = np.array([Y, Y, [mark] * 16]).T
    np.testing.assert_array_equal(read_samples(X, IMAGE, {}, labels=labels).labels, labels)
    with pytest.raises(BadInput, match="not a class"):
        read_samples(X, IMAGE, {}, labels=labels[:, 2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "0 labels for 16"),
        (lines("{}") + "1", "17 labels for 16"),
        (lines("cat"), "Line 1 .*'cat'.*no class index"),
        (lines("{1},cat"), "'cat'.*no class index"),
        (lines("{1}7,c{0}"), "'c3'.*no class index"),
        (lines("{1},{0},cat", "x,y,label\n"), "'cat' in column 'label'"),
        (lines("{}.5"), "3.5 is not a class"),
        (lines("-{}"), "-3 is not a class"),
        (lines("{0},1{0}"), "several columns"),
        (lines("é{}"), "not UTF-8"),
    ],
    ids=lambda value: value[:12],
)
def test_unusable_labels_are_refused(content, message, tmp_path):
    (tmp_path / "labels.txt").write_text(content, "cp1252")
    with pytest.raises(BadInput, match=message):
        read_samples(X, IMAGE, {}, labels=tmp_path / "labels.txt")


WORDS = ["[UNK]", "[PAD]", "good", "bad", "café", ",", '"', "[SEP]"]
SENTENCES = [" ".join(["café", ",", *(["good", "bad"] * 4)[: 1 + index % 5]]) for index in range(20)]
IDS = np.array([[WORDS.index(word) for word in [*line.split(), *["[PAD]"] * 7][:7]] for line in SENTENCES])
FIRST = {"Sequence": {"id": "A", "type_id": 0}}


@pytest.fixture
def read(tmp_path):
    pytest.importorskip("tokenizers")
    flags = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    settings = {
        "version": "1.0",
        "added_tokens": [{"id": 1, "content": "[PAD]", "special": True, **flags}],
        "post_processor": {
            "type": "TemplateProcessing",
            "single": [FIRST],
            "pair": [FIRST, {"SpecialToken": {"id": "[SEP]", "type_id": 0}}, {"Sequence": {"id": "B", "type_id": 1}}],
            "special_tokens": {"[SEP]": {"id": "[SEP]", "ids": [WORDS.index("[SEP]")], "tokens": ["[SEP]"]}},
        },
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": {word: i for i, word in enumerate(WORDS)}, "unk_token": "[UNK]"},
    }
    (tmp_path / "tokenizer.json").write_text(json.dumps(settings))

    def read(content, name="sentences.txt", inputs=TOKENS, **options):
        (tmp_path / name).write_bytes(content)
        return read_samples(tmp_path / name, inputs, {}, **{"model_path": tmp_path / "model.onnx"} | options)

    return read


PLAIN = "\n".join(SENTENCES).encode()


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", PLAIN),
        ("a.txt", "\r\n\r\n".join(SENTENCES).encode("utf-8-sig")),
        ("a.txt", "".join(f'"{line}"\t\r\n' for line in SENTENCES).encode("utf-16")),
        ("a.txt", "\r".join(SENTENCES).replace("é", "e\u0301").encode()),
        ("a.csv", ("id,Text\n" + "".join(f'1,"{line}"\n' for line in SENTENCES)).encode()),
        ("a.tsv", ("sentence\tlabel\n" + "".join(f"{line}\t1\n" for line in SENTENCES)).encode()),
        ("a.txt", b"text\n" + PLAIN),
        ("a.csv", b"text\n" + PLAIN),
        ("a.tsv", b"Sentence\n" + PLAIN),
        ("a.csv", b"review\n" + b"".join(b'"%s"\n' % line for line in PLAIN.splitlines())),
        ("a.csv", ("text\n" + "".join(f'"{line}"\n'.replace(" ", "\n") for line in SENTENCES)).encode()),
        ("a.txt", "".join(f"{line}\t1\n" for line in SENTENCES).encode()),
        ("a.csv", ("Reviews;\n;\ntext;topic\n" + "".join(f"{line};food\n" for line in SENTENCES)).encode()),
        ("a.txt", b"review\n" + PLAIN),
        ("a.csv", b"review\n" + PLAIN),
        ("a.csv", b"0\n" + PLAIN),
        ("a.tsv", ("0\t1\n" + "".join(f"{line}\t1\n" for line in SENTENCES)).encode()),
    ],
    ids=range(17),
)
def test_sentences(read, name, content):
    samples = read(content, name)
    np.testing.assert_array_equal(fed(samples, "input_ids"), IDS)
    np.testing.assert_array_equal(fed(samples, "attention_mask"), IDS != 1)
    np.testing.assert_array_equal(samples.batches(20)[0].mask(), IDS != 1)


def decoded(samples):
    return [" ".join(WORDS[token] for token in row if token != 1) for row in fed(samples, "input_ids")]


@pytest.mark.parametrize(
    ("name", "heading", "row"),
    [("a.tsv", "text\tlabel", "{}\t1"), ("a.tsv", "text", "{}"), ("a.csv", "text", "{}"), ("a.txt", "", "{}")],
)
def test_stray_quotes_merge_no_rows(read, name, heading, row):
    texts = [*SENTENCES[:3], '" good', *SENTENCES[3:15], 'bad "', *SENTENCES[15:]]
    content = "\n".join([heading, *map(row.format, texts)]).encode()
    assert decoded(read(content, name)) == texts
    assert decoded(read(content + b"\ngood", name)) == [*texts, "good"]  # a row that lacks its label


@pytest.mark.parametrize(
    ("name", "heading", "row"),
    [
        ("a.txt", "", "{0}\t{1}"),
        ("a.tsv", "", "{0}\t{1}\tentailment"),
        ("a.txt", "sentence1\tsentence2\tscore", "{0}\t{1}\t0.5"),
        ("a.tsv", "source\treply", "{0}\t{1}"),
        ("a.csv", "query,text", '{0},"{1}"'),
        ("a.csv", "text, query", '"{1}", {0}'),
        ("a.csv", "text_pair;id;text", "{1};7;{0}"),
        ("a.txt", "premise,hypothesis,label", '{0},"{1}",neutral'),
    ],
)
def test_pairs(read, name, heading, row):
    samples = read("\n".join([heading, *(row.format("bad good", line) for line in SENTENCES)]).encode(), name)
    assert decoded(samples) == [f"bad good [SEP] {line}" for line in SENTENCES]
    np.testing.assert_array_equal(fed(samples, "token_type_ids"), np.pad(IDS != 1, ((0, 0), (3, 0))))


def beside(cells, heading=""):
    return "\n".join([heading, *(f"{cell}\t{line}" for cell, line in zip(cycle(cells), SENTENCES * 2))]).encode()


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("created\treview", [f"2024-01-01 10:{minute:02}" for minute in range(40)]),
        ("", [f"Tuesday, September {day}th 2024 at 9:15 PM" for day in range(4, 20)]),
        ("", ["very good", "very bad"]),
        ("", ["ham", "spam"]),
        ("answer\ttext", ["yes", "no"]),
        ("answer\tquestion", ["yes"] * 20 + ["no"] * 20),
    ],
)
def test_dates_and_classes_are_no_half_of_a_pair(read, heading, cells):
    assert decoded(read(beside(cells, heading))) == SENTENCES * 2


@pytest.mark.parametrize(
    ("heading", "cells"),
    [
        ("query\ttext", ["good", "bad"]),
        ("", ["is it good", "is it bad"]),
        ("", [f"good q{row // 3}" for row in range(39)] + ["good q12"]),
    ],
)
def test_queries_may_repeat(read, heading, cells):
    assert [pair.split(" [SEP] ")[1] for pair in decoded(read(beside(cells, heading)))] == SENTENCES * 2


def test_sorted_classes_look_like_queries(read):
    with pytest.raises(BadInput, match="classes or queries"):
        read(beside(["very good"] * 20 + ["very bad"] * 20))


def test_pairs_among_sentences(read):
    with pytest.raises(BadInput, match=r"60 of the 80 lines.* have a tab"):
        read("\n".join(line + "\tbad good" * (row % 4 > 0) for row, line in enumerate(SENTENCES * 4)).encode())
    assert "have a tab" in read(PLAIN + b"\tgood").notes[0]


@pytest.mark.parametrize(
    ("heading", "row", "message"),
    [
        ("question,context,answer", "a b,c d,e f", "unclear what the model reads"),
        ("", "a b, c d", "unclear what the model reads"),
        ("text,label", "a, b,1", "Line 2 .*3 cells"),
        ("query,text", "a b,", "lack a text"),
    ],
)
def test_unclear_tables_are_refused(read, heading, row, message):
    with pytest.raises(BadInput, match=message):
        read("\n".join([heading, *[row] * 20]).encode(), "a.csv")


def test_shape_sets_the_length(read):
    samples = read(PLAIN, shapes={"input_ids": (1, 5)})
    np.testing.assert_array_equal(fed(samples, "input_ids"), IDS[:, :5])
    assert "8 of the sentences were cut" in samples.notes[-1]


def test_a_model_with_no_mask_gets_no_padding(read):
    feeds = [batch.feed()["input_ids"].tolist() for batch in read(PLAIN, inputs=TOKENS[:1]).batches(4)]
    assert feeds == [[row[row != 1].tolist()] for row in IDS]


def test_the_users_function_gets_each_line(read):
    samples = read(PLAIN, inputs=[spec("x", "batch", 1)], preprocess=lambda line: {"x": [len(line)]})
    assert fed(samples, "x").ravel().tolist() == list(map(len, SENTENCES))


def test_unusable_sentences_are_refused(read, tmp_path):
    with pytest.raises(BadInput, match="no samples"):
        read(b" \n")
    with pytest.raises(BadInput, match="not just token ids"):
        read(PLAIN, inputs=IMAGE)
    with pytest.raises(BadInput, match=r"tokenizer\.json in"):
        read(PLAIN, model_path=tmp_path / "elsewhere" / "model.onnx")
