"""Files as survey tools, instruments, R, pandas and spreadsheets write them."""

import csv
import io
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal
from openpyxl import Workbook

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=60)
TABLE = pd.DataFrame(
    RNG.normal([10, 50, 5], size=(60, 3)) + 8 * Y[:, None], columns=[*"abc"]
).round(2)
NAMED = TABLE.assign(name=[f"s{i}" for i in range(60)])[["name", *"abc"]]
HEADER, BODY = NAMED.to_csv(index=False, lineterminator="\n").split("\n", 1)
BARE = TABLE.to_csv(index=False, header=False)


def assert_clean(inputs, names="abc"):
    assert list(inputs.X) == list(names)
    assert_array_equal(inputs.X, TABLE)


def notes(inputs):
    return " ".join(inputs.table.source.notes)


@pytest.mark.parametrize(
    "row",
    [
        "x,<0.1,<0.5,4.2",
        "x,#DIV/0!,#VALUE!,#REF!",
        "x,ND,ND,ND",
        ",BDL,n.d.,>100",
        "x,lost,lost,lost",
        "blank,neg,pos,neg",
        "x,***,***,****",
        "blank,OVER,1.#INF,INVALID",
        "s99,pending,lost,broken",
    ],
)
def test_a_bad_first_row_is_no_header_and_is_not_dropped(read, row):
    with pytest.raises(ValueError, match="Row 2, column 'a'"):
        read(f"{HEADER}\n{row}\n{BODY}")
    inputs = read(f"{HEADER}\n{row}\n{BODY}", missing=row.split(",")[1:])
    assert list(inputs.X) == [*"abc"] and len(inputs.X) == 61


def line(name, values, digits=2):
    return ",".join([name, *map(str, np.round(values, digits))]) + "\n"


FOOTERS = {
    "mean and sd": line("Mean", TABLE.mean()) + line("SD", TABLE.std()),
    "total with words": line("Total (all sites)", TABLE.sum()),
    "unlabelled sum": line("", TABLE.sum()),
    "unlabelled mean": line("", TABLE.mean(), 1),
    "another language": "\n" + line("Mittelwert", TABLE.mean(), 9) + line("Anzahl", TABLE.count()),
    "extremes first": line("Min", TABLE.min())
    + line("Max", TABLE.max())
    + line("Avg", TABLE.mean()),
    "median": line("Median", TABLE.median()),
    "unlabelled extremes": line("", TABLE.min()) + line("", TABLE.max()),
    "range": line("Spannweite", TABLE.max() - TABLE.min()),
    "plus or minus": "Mean ± SD,14.4 ± 4.3,54.3 ± 4.1,9.2 ± 4.2\n",
    "describe": TABLE.describe().to_csv(header=False),
    "rounded": line("Avg", TABLE.mean(), 0),
    "unknown statistics": line("Mean", TABLE.mean()) + line("Skewness", TABLE.skew()),
    "by group": "".join(line(f"Mean (arm {k})", TABLE[k == Y].mean()) for k in (0, 1)),
    "under a title": "\nStatistics\n,a,b,c\n" + line("Mean", TABLE.mean()),
    "settings": "\nEnd time:,2024-01-02 10:00\nExported by,Ann\n",
    "one column only": f",,{TABLE.b.sum():.2f},\n",
    "with a note": line("Ø", TABLE.mean())
    + line("CV %", 100 * TABLE.std() / TABLE.mean())
    + "By Ann,,,\n",
}


@pytest.mark.parametrize("footer", FOOTERS.values(), ids=FOOTERS)
def test_summary_rows_are_not_data(read, footer):
    inputs = read(f"{HEADER}\n{BODY}{footer}")
    assert_clean(inputs)
    assert "Skipped below the data" in notes(inputs)
    assert sum(len(block.rows) for block in inputs.table.source.blocks()) == 60


def test_summary_of_a_table_with_no_labels_and_many_blocks(read, small_blocks):
    table = pd.DataFrame(np.random.default_rng(0).normal(9, 2, (1026, 2)).round(3), columns=[*"ab"])
    footed = pd.concat([table, table.agg(["mean", "std", "sum"])])
    assert_array_equal(read(footed.to_csv(index=False)).X, table)


@pytest.mark.parametrize("name", ["Max", "SD", "", "s60"])
@pytest.mark.parametrize("answer", [1, 3, 5])
def test_a_last_row_of_typical_answers_is_data(read, name, answer):
    ratings = pd.DataFrame(np.random.default_rng(0).integers(1, 6, (60, 6)), NAMED.name)
    ratings.loc[name] = [answer] * 5 + [2]
    assert len(read(ratings.add_prefix("q").to_csv()).X) == 61


@pytest.mark.parametrize("seed", range(4))
def test_no_row_of_a_plain_table_is_lost(read, seed):
    rng = np.random.default_rng(seed)
    for n, width, scale, decimals in product([8, 50], [1, 4], [2, 500], [0, 2]):
        table = pd.DataFrame(rng.normal(scale, scale, (n, width)).round(decimals)).add_prefix("x")
        assert_array_equal(read(table.to_csv(index=False, float_format="%g")).table.values, table)


@pytest.mark.parametrize("last", ["Average", "average service, but quick", "Total Eclipse 2"])
def test_words_of_statistics_in_the_data_are_data(read, last):
    words = ["Good", "Average", "very good", "no, thanks", "A-Team", "Up 2", "so so so"]
    remarks = [*np.resize(words, 57), last, "Poor", "Fine"]
    assert_clean(read(NAMED.assign(name=remarks).to_csv(index=False)))


def test_an_average_row_in_the_midst_of_the_data_is_data(read):
    table = pd.concat([TABLE, TABLE.mean().round(2).to_frame().T, TABLE[:10]])
    assert_array_equal(read(table.to_csv(index=False)).X, table)


def test_totals_among_the_rows_are_pointed_out(read):
    assert "'Subtotal'" in notes(read(f"{HEADER}\n{BODY}{line('Subtotal', TABLE.sum())}{BODY}"))


@pytest.mark.parametrize("names", ["400,450,500", "402.5,405,407.5", "2021,2019,2020"])
def test_numbers_as_column_names(read, names):
    for content in (f"sample,{names}\n{BODY}", f"{names}\n{BARE}"):
        inputs = read(content)
        assert_clean(inputs, names.split(","))
        assert "--header 0" in notes(inputs)


@pytest.mark.parametrize("names", ["405,488,640", "7157,672,1956"])
def test_numbers_that_may_be_names_are_asked_about(read, names):
    with pytest.raises(ValueError, match="--header 1"):
        read(f"{names}\n{BARE}")


@pytest.mark.parametrize(
    "more",
    [
        "Respondent,How tall?,How heavy?,How old?\n"
        + ",".join(f'"{{""ImportId"":""{n}""}}"' for n in NAMED),
        ",Response,Response,Response",
        "unit,ppm,ppm,ppm",
        "Ticker,AAPL,AAPL,AAPL\nDate,,,",
    ],
)
def test_more_header_rows(read, more):
    inputs = read(f"{HEADER}\n{more}\n{BODY}")
    assert_clean(inputs)
    assert "Skipped above the data" in notes(inputs)


def test_a_logger_s_own_rows_around_the_names(read):
    rows = f'"TOA5","north","CR1000","123","v9"\n{HEADER}\nTS,degC,m/s,%\n,Avg,Avg,Smp\n'
    assert_clean(read(rows + BODY))


@pytest.mark.parametrize("index", [pd.RangeIndex(60), pd.RangeIndex(60, name="n"), NAMED.name])
@pytest.mark.parametrize("lower", [("mean", "sd", "mean"), (2019, 2020, 2019), (10, 50, 10)])
def test_two_header_levels_from_pandas(read, index, lower):
    table = TABLE.set_axis(pd.MultiIndex.from_arrays([[*"xxy"], lower]), axis=1).set_index(index)
    assert_clean(read(table.to_csv()), [f"{a} {b}" for a, b in table])


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", "Größe,Länge µm,Temp °C"),
        ("cp1252", "âge,durée,température"),
        ("cp1252", "tamaño,peso,área"),
        ("cp1252", "price £,qty,Fläche m²"),
        ("cp1251", "рост,вес,возраст"),
        ("cp932", "身長,体重,年齢"),
        ("gbk", "温度,湿度,压力"),
        ("cp949", "온도,습도,압력"),
        ("utf-16", "身長,größe,c"),
    ],
)
def test_a_few_letters_over_numbers(read, encoding, names):
    assert_clean(read(f"{names}\n{BARE}".encode(encoding)), names.split(","))


@pytest.mark.parametrize("mark", ".,")
def test_marks_that_can_only_be_thousands(read, mark):
    sales = np.random.default_rng(1).integers(900, 1150, 60)
    cells = [f"{value:,}".replace(",", mark) for value in sales]
    table = pd.DataFrame({"a": TABLE.a.round().astype(int), "sales": cells})
    assert_array_equal(read(table.to_csv(index=False, sep="\t")).X["sales"], sales)
    with pytest.raises(ValueError, match="--decimal"):
        read(table.assign(a=TABLE.a).to_csv(index=False, sep="\t", decimal=mark))


def test_bare_small_numbers_show_that_a_point_parts_thousands(read):
    sales = [12, 85, 7, 1230, 2480, 1005, 3999]
    cells = [f"{value:,}".replace(",", ".") for value in sales]
    assert_array_equal(read("sales\n" + "\n".join(cells)).X["sales"], sales)


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}])
@pytest.mark.parametrize("answers", [["1", "2", "3", "1,2", "2,3"], ["1", "4", "2,4", "1,2,3"]])
def test_ticked_boxes_are_not_decimals(read, style, answers):
    inputs = read(TABLE.assign(Q7=RNG.choice(answers, 60)).to_csv(index=False, **style))
    assert_clean(inputs)
    assert inputs.choice.left_out == {"text": ["Q7"]}


@pytest.mark.parametrize("answers", [["1,2", "1,3", "2,4"], ["1", "2", "1,2"]])
def test_other_columns_show_that_boxes_were_ticked(read, answers):
    table = TABLE.assign(Q7=np.resize(answers, 60))
    assert_clean(read(table.to_csv(index=False)))


def test_boxes_or_decimals_are_asked_about(read):
    with pytest.raises(ValueError, match=r"'Q7'.*ticked boxes.*--decimal"):
        read("age\tQ7\n31\t1\n58\t1,2\n44\t2\n27\t2\n")
    assert read("age\tt\n31\t21\n58\t19,2\n44\t23,5\n").X["t"].tolist() == [21, 19.2, 23.5]


def test_money_is_not_taken_to_have_three_decimals(read):
    with pytest.raises(ValueError, match="--decimal"):
        read("price\tqty\n2.854 €\t4\n18.982 €\t1\n13.731 €\t9\n")


def test_one_column_settles_the_thousands_of_another(read):
    X = read("a\tb\n" + "".join(f"17,{n}\t{3 * n:,}\n" for n in (101, 250, 307, 410, 999, 640))).X
    assert X.iloc[0].tolist() == [17101, 303]


def test_the_accounting_format(read):
    cells = " $4.50 ", " $(2.25)", " $-   ", " $7.00 ", " $1.75 "
    assert read("\n".join(["net", *cells])).X["net"].tolist() == [4.5, -2.25, 0, 7, 1.75]


@pytest.mark.parametrize("grades", [[1, 1.5, 2, 2.5, 3, 4.5, 5], [1, 1.3, 1.7, 2, 2.3, 3, 3.3]])
def test_grades_are_not_ticked_boxes(read, grades):
    values = np.random.default_rng(0).choice(grades, 60)
    content = TABLE.assign(d=values).to_csv(index=False, sep=";", decimal=",", float_format="%g")
    assert_array_equal(read(content).X["d"], values)


@pytest.mark.parametrize(
    "form", ["₹{:.2f}", "USD {}", "R$ {}", "{} ₽", "{} kr.", "Rs. {}", "CHF{}", "R {:.2f}", "{} zł"]
)
def test_other_currencies(read, form):
    assert_clean(read(TABLE.map(form.format).to_csv(index=False)))


@pytest.mark.parametrize("header", [False, True])
@pytest.mark.parametrize("separator", "\t;|")
@pytest.mark.parametrize("marks", [",.", ".,", " ,", "\xa0,"])
def test_prices_do_not_hide_the_separator(read, marks, separator, header):
    prices = (100 * TABLE + 1000.5).round(1)
    cells = prices.map(lambda x: f"{x:,} €".translate(str.maketrans(",.", marks)))
    content = cells.to_csv(sep=separator, index=False, header=header)
    assert_array_equal(read(content, "t.txt").X, prices)


def test_decimal_commas_between_spaces(read):
    assert_clean(read(TABLE.to_csv(sep=" ", decimal=",", index=False), "t.txt"))


def test_whole_number_measurements_are_kept(read):
    draw = np.random.default_rng(1)
    names = "uric_acid", "lipid", "Fluid", "copy number", "glycemic index", "Time", "amount paid"
    names += ("lines of code",)
    extra = {name: draw.choice(np.arange(100, 900), 60, replace=False) for name in names}
    extra |= {name: draw.integers(1100, 2100, 60) for name in ("income per year", "kWh/year")}
    extra |= {"kcal": draw.integers(1960, 2040, 60), "age": np.sort(draw.integers(20, 70, 60))}
    assert list(read(TABLE.assign(**extra).to_csv(index=False)).X) == [*"abc", *extra]


def test_counters_and_codes_are_left_out(read):
    draw = np.random.default_rng(1)
    days = pd.Timestamp(2021, 1, 1) + pd.to_timedelta(draw.integers(900, size=60), "D")
    extra = {
        "X": draw.integers(1, 4, 60).cumsum(),  # R's row names after a filter
        "customerid": draw.integers(1, 20, 60),
        "ObjectNumber": np.arange(60) // 7,
        "trial": np.arange(60) % 25 + 1,
        "Time": draw.exponential(size=60).cumsum().round(3),
        "visit": days.strftime("%Y%m%d"),
        "seen": days.strftime("%y%m%d"),
        "tested": days.strftime("%d%m%Y"),
        "sessionid": draw.integers(1, 20, 60),
        "period": days.strftime("%Y%m"),
        "created": draw.integers(1_600_000_000, 1_700_000_000, 60),
        "well": [f"{i % 4 + 1}E{i % 8 + 1}" for i in range(60)],
        "spot": [f"{i % 3 + 1}E{i % 8 + 1}" if i % 7 else "NA" for i in range(60)],
        "Slice": np.arange(60) // 10 + 1,
        "Subject": draw.integers(1, 12, 60),
        "SKU": draw.integers(10**5, 10**6, 60),
        "Date": draw.uniform(45_000, 45_300, 60),
        "lot": [f"Lot {n}" for n in draw.integers(99, size=60)],
    }
    inputs = read(TABLE.assign(**extra).to_csv(index=False))
    assert_clean(inputs)
    assert {name for names in inputs.choice.left_out.values() for name in names} == set(extra)


def workbook(rows, merged=()):
    book = Workbook()
    for row in rows:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("t.xlsx")
    return Path("t.xlsx")


def test_merged_cells_repeat_their_value(read):
    table = TABLE.assign(dose=np.arange(60) // 5 % 4 + 0.5)
    merged = ["A1:D1", *(f"D{first}:D{first + 4}" for first in range(3, 63, 5))]
    inputs = read(workbook([["Title"], list(table), *table.to_numpy().tolist()], merged))
    assert_array_equal(inputs.X, table)


def test_merged_names_head_their_columns(read):
    rows = [["x", None, "y"], ["mean", "sd", "mean"], *TABLE.to_numpy().tolist()]
    assert_clean(read(workbook(rows, ["A1:B1"])), ["x mean", "x sd", "y mean"])


def test_three_header_levels_in_a_workbook(read):
    levels = [("x", "left", "mean"), ("x", "left", "sd"), ("y", "right", "mean")]
    TABLE.set_axis(pd.MultiIndex.from_tuples(levels), axis=1).to_excel("t.xlsx")
    assert_clean(read(Path("t.xlsx")), map(" ".join, levels))


def test_statistics_beside_a_sheet_s_table(read):
    rows = [[*"abc"], *TABLE.to_numpy().tolist()]
    rows[2] += [None, "Mean", 14.2]
    rows[3] += [None, "SD", 4.1]
    assert_clean(read(workbook(rows)))


def test_a_sheet_s_numbers_are_never_thousands(read):
    values = [120, 1.235, 450, 9.761, 87, 2.508, 300]
    assert read(workbook([["a"], *zip(values)])).X["a"].tolist() == values


def test_formulas_with_no_stored_value_are_not_gaps(read, run):
    rows = [[*"abc"], *TABLE.to_numpy().tolist()]
    rows[4][1] = "=A5*2"
    said = run("fit", workbook(rows), status=1).stderr
    assert "no stored value" in said and "Row 5, column 'b': '=A5*2'" in said


def test_a_named_index_is_no_measurement(read):
    TABLE.set_index(pd.Index(RNG.choice(10**6, 60), name="shop")).to_parquet("t.parquet")
    assert read(Path("t.parquet")).choice.left_out == {"the index": ["shop"]}


@pytest.mark.parametrize(
    "kind", ["string_view", "vectors", "fixed vectors", "tensors", "parts", "partitions"]
)
def test_parquet(read, run, kind):
    path, names = Path("t.parquet"), "abc"
    if kind == "string_view":
        text = pa.array(list(NAMED.name), pa.string_view())
        pq.write_table(pa.table(TABLE).append_column("name", text), path)
    elif "vectors" in kind:
        vectors = pa.array(
            list(TABLE.to_numpy()), pa.list_(pa.float64(), 3 if "fixed" in kind else -1)
        )
        pq.write_table(pa.table({"name": NAMED.name, "e": vectors}), path)
        names = ["e_0", "e_1", "e_2"]
    elif kind == "tensors":
        tensors = pa.FixedShapeTensorArray.from_numpy_ndarray(TABLE.to_numpy().copy())
        pq.write_table(pa.table({"e": tensors}), path)
        names = ["e_0", "e_1", "e_2"]
    elif kind == "parts":
        path.mkdir()
        (path / "_SUCCESS").touch()
        for i in range(12):
            TABLE[5 * i : 5 * i + 5].to_parquet(path / f"part.{i}.parquet", index=False)
    else:
        TABLE.assign(site=np.repeat([3, 40], 30)).to_parquet(path, partition_cols=["site"])
    assert_clean(read(path), names)
    run("fit", path, "-k 2 --method vb --out out")
    assert_array_equal(pd.read_csv("out/clusters.csv")[[*names]], TABLE)


def test_long_cells_are_read_without_changing_the_csv_module(read):
    assert_clean(read(TABLE.assign(shape=["x" * 200_000, *["y"] * 59]).to_csv(index=False)))
    assert csv.field_size_limit() == 131_072


def test_line_breaks_in_cells_across_blocks(read, small_blocks):
    table = pd.DataFrame(
        {"a": RNG.normal(size=2000), "note": RNG.choice(['5" pipe', "x\n1,y\n"], 2000)}
    )
    inputs = read(table.to_csv(index=False))
    assert_array_equal(inputs.X["a"], table["a"])
    assert inputs.table.text(inputs.table.columns[0]).index[-1] == 2001


@pytest.mark.parametrize("seed", range(60))
def test_one_table_in_random_styles(read, seed):
    rng = np.random.default_rng(seed)

    def pick(*options):
        return options[rng.integers(len(options))]

    n, mark = pick(12, 40, 150), pick(".", ",")
    values = rng.normal([5, -20, 3000], [2, 30, 2000], (n, 3)).round(2)
    values[rng.random((n, 3)) < pick(0, 0.05)] = np.nan
    thousands, gap = pick("", " ", "\xa0", "," if mark == "." else "."), pick("", "NA", "n/a", "-")
    forms = [pick("{}", "{}", " {} ", "{} kg", "€{}") for _ in range(3)]

    def spell(numbers):
        plain = (f"{x:_.2f}".replace(".", mark).replace("_", thousands) for x in numbers)
        return [gap if "nan" in x else form.format(x) for x, form in zip(plain, forms, strict=True)]

    names = ["Größe", "Länge", "Wert"]
    rows = [*pick([], [["Results of May"], []], [["# exported"]]), ["name", *names]]
    rows += pick([], [["", "mm", "g", "%"]], [["Who?", "How tall?", "How long?", "How much?"]])
    rows += [[f"s{i}", *spell(numbers)] for i, numbers in enumerate(values)]
    total = [pick("Total", "Summe", ""), *spell(np.nansum(values, axis=0))]
    rows += pick([], [total], [[], total], [[], ["Source: our own"]])
    text, quoting = io.StringIO(), pick(csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    csv.writer(
        text, delimiter=pick(*",;\t|"), lineterminator=pick("\n", "\r\n"), quoting=quoting
    ).writerows(rows)
    X = read(text.getvalue().encode(pick("utf-8", "utf-8-sig", "utf-16", "cp1252"))).X
    assert list(X) == names
    assert_array_equal(X, values)


def test_sorted_answers_lose_no_first_rows(read):
    rows = ["treated,stroke"] * 30 + ["treated,well"] * 100 + ["control,well"] * 200
    inputs = read("\n".join(["arm,outcome", *rows]), categories="arm,outcome")
    assert list(inputs.X) == ["arm", "outcome"] and len(inputs.X) == 330


def test_an_initial_is_no_statistic(read):
    rows = [
        f'"Lee, {"ABN"[i % 3]}{"x" * (i % 5)}",{max(50 - i, 0)},{max(40 - i, 0)}' for i in range(99)
    ]
    rows[-5] = '"Vincent, N",0,0'
    assert len(read("\n".join(["name,hits,runs", *rows])).X) == 99


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_answers_beside_an_unnamed_index(read, quoting):
    answers = pd.DataFrame(RNG.choice(["yes", "no"], (60, 3)), columns=["tea", "milk", "sugar"])
    inputs = read(answers.to_csv(quoting=quoting))
    assert_array_equal(inputs.X, answers)
    assert list(inputs.X) == list(answers)
