"""Tables of numbers."""

import numpy as np
import pytest

from pfa_onnx.errors import BadInput
from pfa_onnx.samples import read_samples
from tests.samples.helpers import fed, noise, spec

X = (noise(20, 3).astype(float) * [1, 50, 9000]).round(2)
Y = [row % 3 for row in range(20)]
TABULAR = [spec("x", "batch", 3)]


def table(pattern, heading=""):
    return heading + "".join(pattern.format(*x, y=y, row=row) + "\n" for row, (x, y) in enumerate(zip(X, Y)))


@pytest.fixture
def read(tmp_path):
    def read(text, inputs=TABULAR, name="rows.csv", **options):
        (tmp_path / name).write_text(text, "utf-8-sig", newline="\r\n")
        return read_samples(tmp_path / name, inputs, {}, **options)

    return read


TABLES = {
    "bare": table("{},{},{}"),
    "headed": table("{},{},{}", "age,dose,cost\n"),
    "savetxt": table("{:.8e} {:.8e} {:.8e}", "# age dose cost\n"),
    "aligned": table("{:10} {:10} {:10}"),
    "pandas": table("{row},{},{},{}", ",0,1,2\n"),
    "pandas, no index": table("{},{},{}", "0,1,2\n"),
    "wavelengths": table("{},{},{}", "400,410,420\n"),
    "falling, with an id": table("7{y}{row},{},{},{}", "id,90500.5,90400.5,90300.5\n"),
    "pandas, no header": table("{row},{},{},{}"),
    "ids and names": table("7{y}{row},{},{},{},cat", "Patient ID,a,b,c,species\n"),
    "label first": table("{y}\t{}\t{}\t{}\t", "Label\ta\tb\tc\t\n"),
    "coordinates": table("{},{},{},{y}", "x,y,z,class\n"),
    "y is the label": table("{},{},{},{y}", "x1,x2,x3,y\n"),
    "y is a feature": table("{},{},{}", "w,y,z\n"),
    "european": table("{};{};{}", "sep=;\nExport 2024;;\n;;\na;b;c\n").replace(".", ","),
    "thousands": table('{},{},"{:,}"').replace("-", "−"),
    "european thousands": table("{};{};{:,}").translate(str.maketrans(".,", ",.")),
    "totals": table("{},{},{}", "a,b,c\n") + "Total,1,2\n,,\n",
}


@pytest.mark.parametrize("name", TABLES)
def test_tables(read, name):
    np.testing.assert_array_equal(fed(read(TABLES[name]), "x"), X.astype(np.float32))


@pytest.mark.parametrize("width", [1, 2])
def test_pandas_heading_above_few_columns(read, width):
    samples = read(table(",".join(["{}"] * width), "0,1"[: 2 * width - 1] + "\n"), [spec("x", "batch", width)])
    np.testing.assert_array_equal(fed(samples, "x"), X[:, :width].astype(np.float32))


def test_numbers_are_headings_only_if_unlike_their_columns(read):
    counts = table("{y},{row},1{y}")
    assert len(read("2019,2020,2021\n" + counts)) == 20
    assert len(read("1,5,11\n" + counts)) == len(read("0,0,0\n" + TABLES["bare"])) == 21


@pytest.mark.parametrize("name", ["label first", "coordinates", "y is the label"])
def test_labels_among_the_columns(read, name):
    assert read(TABLES[name], labels="labels").labels.tolist() == Y


@pytest.mark.parametrize("shape", [("batch", None), (8, 3), (1, 1, 3), ("batch", 3, 1)])
def test_a_row_is_a_sample_in_any_shape(read, shape):
    samples = read(TABLES["label first"], [spec("x", *shape)], "rows.txt")
    np.testing.assert_array_equal(fed(samples, "x").reshape(20, 3), X.astype(np.float32))


def test_inputs_find_their_columns_by_name(read):
    inputs = [spec("cost", "batch", 1), spec("smokes", "batch", 1, dtype=np.int64)]
    samples = read(table("True,{0},{2}", "Smokes,age,Cost\n"), inputs)
    np.testing.assert_array_equal(fed(samples, "cost"), X[:, 2:].astype(np.float32))
    assert fed(samples, "smokes").tolist() == [[1]] * 20


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table("{},{},{},{y}"), "4 features.*takes 3"),
        (table("{},{},{y}", "a,b,label\n"), "2 features.*takes 3"),
        ("1,n/a,3\n" + TABLES["bare"], "Line 1 .*'n/a' in column 2"),
        (TABLES["headed"] + "1,2\n", "Line 22 .*nothing in column 'cost'"),
        (TABLES["headed"] + "1,2,3,4\n", "Line 22 .*4 cells"),
        (table("{y};{y};1,23{y}"), "decimals or thousands"),
        ("a,b,label\n", "no samples"),
    ],
    ids=range(7),
)
def test_unusable_tables_are_refused(read, text, message):
    with pytest.raises(BadInput, match=message):
        read(text)
