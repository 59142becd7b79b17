import csv
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import scpca_ext as sx
from support import data_file, quietly, reloaded

HEADER = ["id", "symbol", "1", "007", "Müller"]
ROWS = [
    ["7157", "TP53", 1.5, 2, 1234.25],
    ["007", "a, b; c", 0.25, "", 3],
    ["NA", "X", "NA", 20, 30],
    ["1-Mar", "M", 4, 5, -8],
]
VALUES = np.array([[1.5, 2, 1234.25], [0.25, np.nan, 3], [np.nan, 20, 30], [4, 5, -8]]).T


def text(rows=(HEADER, *ROWS), sep=",", decimal=".", **options):
    out = io.StringIO()
    cells = [
        [str(cell).replace(".", decimal) if isinstance(cell, float) else cell for cell in row] for row in rows
    ]
    csv.writer(out, delimiter=sep, **{"lineterminator": "\n", **options}).writerows(cells)
    return out.getvalue()


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="table.csv"):
        data = content if isinstance(content, bytes) else content.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return saved


def assert_is_the_table(adata):
    assert adata.obs_names.tolist() == HEADER[2:]
    assert adata.var_names.tolist() == [row[0] for row in ROWS]
    assert adata.var["symbol"].tolist() == [row[1] for row in ROWS]
    np.testing.assert_array_equal(adata.X, VALUES)


FORMS = {
    "plain": {},
    "quoted": {"quoting": csv.QUOTE_ALL},
    "CRLF": {"lineterminator": "\r\n"},
    "decimal comma": {"decimal": ","},
    "R's header": {"rows": [HEADER[1:], *ROWS]},
    "R's header, saved again": {"rows": [[*HEADER[1:], ""], *ROWS]},
    "empty rows": {"rows": [[], HEADER, [""] * 5, *ROWS[:2], [], *ROWS[2:], [""] * 5]},
    "title": {"rows": [["Run 7, final; normalised"], [], HEADER, *ROWS]},
    "padded title": {"rows": [["Run 7", "", "", "", ""], HEADER, *ROWS]},
    "comments": {"rows": [["# made by", "a", "tool"], ["#two"], HEADER, *ROWS, ["# end"]]},
    "QIIME": {"rows": [["# Constructed from biom file"], ["#OTU ID", *HEADER[1:]], *ROWS]},
    "trailing separator": {"rows": [HEADER, *([*row, ""] for row in ROWS)]},
    "margin": {"rows": [["", *row] for row in (HEADER, *ROWS)]},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("sep", [",", "\t", ";"])
@pytest.mark.parametrize(("name", "start"), [("table.csv", ""), ("table.txt.gz", "\ufeff")])
def test_forms_read_alike(saved, form, sep, name, start):
    assert_is_the_table(sx.io.read_table(saved(start + text(sep=sep, **FORMS[form]), name)))


def test_workbook(tmp_path):
    book = openpyxl.Workbook()
    for row in [["A title"], [], ["id", "symbol", 1, "007", "Müller"], [7157, *ROWS[0][1:]], *ROWS[1:]]:
        book.active.append(row)
    book.save(tmp_path / "table.xlsx")
    assert_is_the_table(sx.io.read_table(tmp_path / "table.xlsx"))


def test_featurecounts(saved):
    header = ["Geneid", "Chr", "Start", "End", "Strand", "Length", "a.bam", "b.bam"]
    rows = [[f"g{i}", "1;1" if i > 50 else 1, 100 + i, 900, "+", 800, i, 2 * i] for i in range(60)]
    adata = sx.io.read_table(
        saved('# Program:featureCounts; Command:"featureCounts" "-a"\n' + text([header, *rows], "\t"))
    )
    assert adata.obs_names.tolist() == header[6:]
    assert adata.var.columns.tolist() == header[1:6]
    assert adata.var["Length"].dtype == np.int64


@pytest.mark.parametrize("row", [0, 99])
def test_a_stray_word_is_located(saved, row):
    rows = [[f"g{i}", i, "failed" if i == row else i] for i in range(100)]
    path = saved(text([["id", "a", "b"], *rows]))
    with pytest.raises(ValueError, match=f"'failed' in row 'g{row}', column 'b'"):
        sx.io.read_table(path)
    assert np.isnan(sx.io.read_table(path, na_values="failed").X[1, row])
    assert sx.io.read_table(path, annotations="b").n_obs == 1


@pytest.mark.parametrize(
    ("content", "match", "options", "values"),
    [
        ("id\ta\tb\nx\t1,234\t5\n", "decimal=','.*thousands=','", {"thousands": ","}, [1234, 5]),
        ("id;a;b\nx;1.234;5\n", "thousands='.'", {"decimal": "."}, [1.234, 5]),
        ("id,a,b\ngroup,c,d\nx,1,2\n", "two headers", {"header_line": 2}, [1, 2]),
        ("id,a,b\nü,1,2\n".encode("cp1252"), "encoding=", {"encoding": "cp1252"}, [1, 2]),
        ("id\ta\tb\nx\t1\t2\n".encode("utf-16"), "encoding=", {"encoding": "utf-16"}, [1, 2]),
    ],
)
def test_ambiguity_names_the_argument_that_settles_it(saved, content, match, options, values):
    with pytest.raises(ValueError, match=match):
        sx.io.read_table(saved(content))
    np.testing.assert_array_equal(sx.io.read_table(saved(content), **options).X.ravel(), values)


@pytest.mark.parametrize(
    ("content", "match"),
    [
        ("", "No table"),
        ("id,a,b\n", "No table"),
        ("id,a,a\nx,1,2\n", "repeated: 'a'"),
        ("id,a,b\n" + "x,1,2\n" * 60 + "y,1", "Line 62 .* 2 fields"),
        ("id,a,b\n" + "x,1,2\n" * 60 + "y,1,2,3\n", "Line 62 .* 4 fields"),
        ("id,a,b\nx,1,2\n,3,4\n", "Line 3 .* no name"),
        ("id,group\nx,case\n", "no column of numbers"),
    ],
)
def test_faults(saved, content, match):
    with pytest.raises(ValueError, match=match):
        sx.io.read_table(saved(content))


def test_repeated_features_and_totals_are_reported(saved):
    with pytest.warns(UserWarning, match="repeated: 'x'"):
        assert sx.io.read_table(saved("id,a,b\nx,1,2\nx,3,4\n")).n_vars == 2
    with pytest.warns(UserWarning, match="'Total' is the sum"):
        assert sx.io.read_table(saved("id,a,b\nx,1,2\ny,3,4\nTotal,4,6\n")).n_vars == 2


SHEET = "group;name;age;code\nb;Mu\u0308ller;31,5;01\na;1;40;02\na;007;NA;03\n"


def test_sheet_is_joined_by_name(saved, tmp_path):
    adata = sx.io.read_table(saved(text()), saved(SHEET, "sheet.csv"))
    assert_is_the_table(reloaded(adata, tmp_path, "h5ad"))
    assert (adata.obs["group"].tolist(), adata.obs["code"].tolist()) == (["a", "a", "b"], ["02", "03", "01"])
    np.testing.assert_array_equal(adata.obs["age"], [40, np.nan, 31.5])
    frame = pd.DataFrame({"dose": [3, 2, 1]}, index=HEADER[:1:-1])
    assert sx.io.read_table(saved(text()), frame).obs["dose"].tolist() == [1, 2, 3]


def test_sheet_mismatches(saved):
    table = saved(text())
    with pytest.warns(UserWarning, match="lacks 1") as caught:
        adata = sx.io.read_table(table, saved(SHEET.replace(";007;", ";7;"), "sheet.csv"))
    assert ["'007'" in str(caught[0].message), "'7'" in str(caught[1].message)] == [True, True]
    assert adata.obs["group"].isna().tolist() == [False, True, False]
    for sheet, match in [
        (SHEET + "c;1;2;04\n", "repeated: '1'"),
        ("name,group\nx,a\ny,b\n", "No sample of the table"),
        ("name,group\n7157,a\n1-Mar,b\nNA,b\n", "transposed.*features_in='columns'"),
    ]:
        with pytest.raises(ValueError, match=match):
            sx.io.read_table(table, saved(sheet, "sheet.csv"))
    by_columns = sx.io.read_table(table, features_in="columns")
    np.testing.assert_array_equal(by_columns.X, VALUES.T)
    assert "symbol" in by_columns.obs


@pytest.mark.parametrize(
    ("table", "sheet", "sep", "column"),
    [
        ("sc_dropseq.count.csv.gz", "sc_dropseq.metadata.csv.gz", ",", "cell_line_demuxlet"),
        ("CHK_NAME.otus.count.csv", "CHK_clinical.csv", "\t", "SmokingStatus"),
        ("lung_16s.csv.gz", "lung_16s_samples.csv", ",", "subject"),
        ("Twins.csv", "Twins_samples.csv", ",", "bmi_class"),
    ],
)
def test_real_tables(table, sheet, sep, column):
    paths = [data_file(f"tables/{name}") for name in (table, sheet)]
    adata, (values, samples) = (
        sx.io.read_table(*paths),
        (pd.read_csv(path, sep=sep, index_col=0) for path in paths),
    )
    np.testing.assert_array_equal(adata.X, values.to_numpy().T)
    assert (adata.obs_names.tolist(), adata.var_names.tolist()) == (
        values.columns.tolist(),
        [*map(str, values.index)],
    )
    assert adata.obs[column].astype(str).tolist() == samples.loc[values.columns, column].astype(str).tolist()


NAMES = st.lists(
    st.text("aé0 1-.,;\"/'", min_size=1, max_size=6).map(str.strip).filter(bool),
    min_size=3,
    max_size=60,
    unique=True,
)


@given(
    features=NAMES,
    samples=NAMES,
    sep=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
    seed=st.integers(0, 999),
)
def test_any_names_and_values_survive(saved, features, samples, sep, decimal, seed):
    random = np.random.default_rng(seed)
    values = np.round(random.normal(size=(len(features), len(samples))) * 100) / 4 + 0.0625
    values[random.random(values.shape) < 0.1] = np.nan
    rows = [
        [name, *("" if np.isnan(x) else x for x in row.tolist())]
        for name, row in zip(features, values, strict=True)
    ]
    adata = sx.io.read_table(saved(text([["id", *samples], *rows], sep, decimal)))
    assert (adata.var_names.tolist(), adata.obs_names.tolist()) == (features, samples)
    np.testing.assert_array_equal(adata.X, values.T)


@given(content=st.text('ab1.,;\t"#\n\r -', max_size=60))
def test_any_text_gives_a_table_or_our_own_message(saved, content):
    try:
        with quietly():
            assert sx.io.read_table(saved(content)).X.size
    except ValueError as error:
        message = str(error)
    else:
        return
    assert "table.csv" in message or "Pass decimal" in message


def test_bundled_data():
    bladder, lung = sx.datasets.bladder(), sx.datasets.lung_microbiome()
    assert bladder.obs["batch"].cat.categories.tolist() == list("12345")
    assert bladder.obs["cancer"].value_counts().to_dict() == {"Cancer": 40, "Biopsy": 9, "Normal": 8}
    assert lung.obs["subject"].nunique() == 6
    assert lung.X.sum(axis=1).min() >= 500
    cells = sx.datasets.simulate_cells(2000, 300, density=0.2)
    assert cells.X.nnz / 600_000 == pytest.approx(0.2, rel=0.1)
    assert np.corrcoef(np.ravel(cells.X.sum(axis=1)), cells.obs["depth"])[0, 1] > 0.7
    assert (cells.obs.groupby("donor", observed=True)["batch"].nunique() == 1).all()


@pytest.mark.parametrize("sep", ",\t")
@pytest.mark.parametrize("at", [0, 40])
@pytest.mark.parametrize(("name", "symbol"), [("NA", "x"), ("null", "x"), ("last", "NA"), ("last", "")])
def test_gap_words_in_text_columns(saved, sep, at, name, symbol):
    rows = [[f"g{i}", f"s{i}", 1, 2] for i in range(40)]
    rows.insert(at, [name, symbol, 3, 4])
    for ending in ([], [[""] * 4]):
        adata = sx.io.read_table(saved(text([["id", "symbol", "a", "b"], *rows, *ending], sep)))
        assert adata.var_names.tolist() == [row[0] for row in rows]
        assert adata.var["symbol"].isna().sum() == (symbol != "x")
        assert adata.X[:, at].tolist() == [3, 4]


def test_a_total_of_only_some_samples_is_left_out(saved):
    with pytest.warns(UserWarning, match="'Total' is the sum"):
        assert sx.io.read_table(saved("id,a,b\nx,1,2\ny,3,4\nTotal,4,\n")).n_vars == 2


def test_a_word_among_a_sheets_numbers_is_reported(saved):
    table = saved("id,a,b,c,d\nx,1,2,3,4\ny,3,4,5,6\n")
    sheet = saved("name,age\na,31\nb,#DIV/0!\nc,40\nd,52\n", "sheet.csv")
    with pytest.warns(UserWarning, match="'age' is read as labels, because of '#DIV/0!'"):
        sx.io.read_table(table, sheet)
    assert sx.io.read_table(table, sheet, na_values="#DIV/0!").obs["age"].sum() == 123


ODD_CELLS = [
    *[
        "",
        " ",
        "NA",
        " NA ",
        "nan",
        "NaN",
        "None",
        "null",
        "inf",
        "-inf",
        "Infinity",
        "True",
        "x",
        "#x",
        '"',
        "'",
    ],
    *["007", "+1", "-0", "1e3", "1E-400", ".5", "5.", " 2 ", "1,5", "1,234", "1.234", "1 000", "0x10", "1_0"],
    *["−3", "a\nb", "9007199254740993", "99999999999999999999", "0.1234567890123456789"],
]


@given(
    changes=st.lists(
        st.tuples(st.integers(20, 39), st.integers(0, 4), st.sampled_from(ODD_CELLS)), max_size=3
    ),
    length=st.sampled_from([5, 5, 5, 0, 1, 4, 6]),
    sep=st.sampled_from(",;\t"),
    decimal=st.sampled_from(".,"),
)
def test_an_odd_cell_is_read_alike_early_and_late(tmp_path, changes, length, sep, decimal):
    # The first rows set what pandas expects, which must not decide the result.
    rows = [[f"g{i}", f"s{i}", i, i + 0.5, 2] for i in range(40)]
    for row, column, cell in changes:
        rows[row][column] = cell
    rows[35] = [*rows[35], ""][:length]

    def read(rows):
        (path := tmp_path / "table.csv").write_text(text([HEADER, *rows], sep, decimal), encoding="utf-8")
        try:
            with quietly():
                frame = sx.io.read_table(path).to_df().T
        except ValueError:
            return None
        return frame.sort_values(HEADER[2:]).sort_index(kind="stable")

    late, early = read(rows), read([*rows[:3], *rows[20:], *rows[3:20]])
    assert (late is None) == (early is None)
    if late is not None:
        pd.testing.assert_frame_equal(late, early)
