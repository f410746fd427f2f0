"""Small requests that stand for a great deal of memory. Each gives the reply to its last call."""

import gzip
import io
import zipfile

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet
import xlsxwriter

LONG = "a" * 32_000
CASES = {}


def case(*outcomes):
    """Registers a request with the statuses that it may have. 422 stands for `too_large`."""

    def register(function):
        CASES[function.__name__] = function, outcomes
        return function

    return register


def parquet(columns, **options):
    pyarrow.parquet.write_table(pa.table(columns), file := io.BytesIO(), compression="zstd", **options)
    return file.getvalue()


def arrow(columns, compression="zstd"):
    table, file = pa.table(columns), io.BytesIO()
    with pa.ipc.new_file(file, table.schema, options=pa.ipc.IpcWriteOptions(compression=compression)) as writer:
        writer.write_table(table)
    return file.getvalue()


def cycles(n_rows):
    rows = np.arange(n_rows)
    return {"x": (rows % 7).astype(np.int8), "y": (rows % 11 + rows % 7).astype(np.int8)}


def normals(n_rows, names="xy"):
    return dict(zip(names, np.random.default_rng(0).normal(size=(len(names), n_rows)).round(3), strict=True))


def repeated(value, n_rows, kind=None):
    return pa.DictionaryArray.from_arrays(np.zeros(n_rows, np.int8), pa.array([value], kind))


def in_chunks(value, n_rows, kind):
    return pa.chunked_array([pa.array([value] * 100, kind)] * (n_rows // 100))


def fit(api, data, formula="y ~ x", **fields):
    return api.send_data("/fit", data, formula=formula, **fields)


def predict(api, model, data, accept="application/json", **fields):
    return api.send_data("/predict", data, {"Accept": accept}, model_id=model["model_id"], **fields)


def diagnose(api, model, **fields):
    return api.send_data("/diagnostics", model_id=model["model_id"], **fields)


def workbook(fill):
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "y", "note"])
        fill(sheet)
    return file.getvalue()


def with_part(file, name, change):
    with (
        zipfile.ZipFile(io.BytesIO(file)) as old,
        zipfile.ZipFile(result := io.BytesIO(), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as new,
    ):
        for part in old.namelist():
            new.writestr(part, change(old.read(part)) if part == name else old.read(part))
    return result.getvalue()


@case(201)
def parquet_with_an_unused_list(api):
    lists = pa.chunked_array([pa.array([np.zeros(1_000_000)])] * 40)
    return fit(api, parquet(cycles(40) | {"list": lists}))


@case(201)
def parquet_with_unused_fixed_binaries(api):
    return fit(api, parquet(cycles(15_000) | {"blob": in_chunks(LONG.encode(), 15_000, pa.binary(len(LONG)))}))


@case(201)
def parquet_with_repeated_binaries(api):
    return api.send_data("/datasets", parquet({"note": repeated(LONG.encode(), 30_000)}, store_schema=False))


@case(201)
def parquet_with_repeated_views(api):
    return api.send_data("/datasets", parquet({"note": in_chunks(LONG, 15_000, pa.string_view())}))


@case(201)
def parquet_with_shared_prefixes(api):
    encoding = {"use_dictionary": False, "column_encoding": {"note": "DELTA_BYTE_ARRAY"}}
    return api.send_data("/datasets", parquet({"note": in_chunks(LONG, 20_000, pa.string())}, **encoding))


@case(201)
def parquet_with_many_short_columns(api):
    columns = {f"c{index}": pa.nulls(100_000) if index % 2 else np.ones(100_000, np.int8) for index in range(500)}
    return api.send_data("/datasets", parquet(columns))


@case(201)
def parquet_with_many_rows(api):
    return fit(api, parquet(cycles(8_000_000)))


@case(201)
def parquet_with_many_texts(api):
    texts = pa.compute.binary_join_element_wise("k", pa.array(np.arange(1_500_000)).cast(pa.string()), "x", "")
    return api.send_data("/datasets", parquet({"id": texts}))


@case(422)
def arrow_with_one_large_batch(api):
    return fit(api, arrow({"x": np.zeros(30_000_000), "y": np.zeros(30_000_000)}))


@case(201)
def arrow_with_repeated_views(api):
    views = pa.array([LONG], pa.string_view())
    buffers = [None, pa.py_buffer(views.buffers()[1].to_pybytes()[:16] * 15_000), views.buffers()[2]]
    return api.send_data("/datasets", arrow({"note": pa.Array.from_buffers(views.type, 15_000, buffers)}, None))


@case(201)
def arrow_with_unused_runs_and_dictionaries(api):
    runs = pa.RunEndEncodedArray.from_arrays([50_000], [LONG])
    return fit(api, arrow(cycles(50_000) | {"runs": runs, "lists": repeated([0.0] * 9999, 50_000)}))


@case(422)
def arrow_with_endless_nulls(api):
    return api.send_data("/datasets", arrow({"x": pa.Array.from_buffers(pa.null(), 2**30, [None])}, None))


@case(422)
def xlsx_with_a_repeated_text(api):
    return fit(api, workbook(lambda sheet: [sheet.write_row(row, 0, [row, 1, LONG]) for row in range(1, 15_000)]))


@case(422)
def xlsx_with_a_merged_text(api):
    def fill(sheet):
        sheet.merge_range(1, 2, 20_000, 2, LONG)
        sheet.write_column(1, 0, range(20_000))

    return fit(api, workbook(fill))


@case(422)
def xlsx_with_a_far_cell(api):
    return fit(api, workbook(lambda sheet: sheet.write(100_000, 200, 1)))


@case(422)
def xlsx_with_many_shared_texts(api):
    file, more = workbook(lambda sheet: None), b"<si><t>a</t></si>" * 8_000_000 + b"</sst>"
    return fit(api, with_part(file, "xl/sharedStrings.xml", lambda part: part.replace(b"</sst>", more)))


@case(422)
def gzip_of_many_members(api):
    return api.post("/datasets", content=gzip.compress(b"1,2\n" * 2**22, mtime=0) * 192)


@case(422)
def gzip_of_one_line(api):
    return api.post("/datasets", content=gzip.compress(b"a" * 2**24, mtime=0) * 12)


@case(422)
def csv_of_very_many_columns(api):
    return api.post("/datasets", content=gzip.compress(b"ab," * 8_000_000 + b"\n1\n", 1))


@case(201)
def csv_of_many_columns(api):
    header = ",".join(f"c{index}" for index in range(4000))
    return api.post("/datasets", content=(header + ("\n" + ",".join("1" * 4000)) * 150).encode())


@case(422)
def json_of_sparse_rows(api):
    return api.send_data("/datasets", [{f"c{row % 2000}": 1} for row in range(40_000)])


@case(422)
def json_of_empty_containers(api):
    return api.post("/datasets", content=b'{"data": [' + b"[[]]," * 1_990_000 + b"[]]}")


@case(200)
def keep_of_a_repeated_text(api):
    rows = parquet(cycles(8000) | {"note": repeated(LONG, 8000)})
    return predict(api, api.fit(cycles(99), formula="y ~ x"), rows, keep=["note"])


@case(200)
def keep_of_texts_that_are_long_only_at_first(api):
    notes = pa.DictionaryArray.from_arrays((np.arange(400_000) > 12_000).astype(np.int8), [LONG, "b"])
    rows, model = parquet(cycles(400_000) | {"note": notes}), api.fit(cycles(99), formula="y ~ x")
    return predict(api, model, rows, "application/vnd.apache.parquet", keep=["note"])


@case(422)
def keep_of_an_endless_text(api):
    rows = parquet(cycles(100_000) | {"note": repeated(LONG, 100_000)})
    return predict(api, api.fit(cycles(99), formula="y ~ x"), rows, "text/csv", keep=["note"])


@case(200)
def long_class_labels(api):
    model = api.fit({"x": [1, 2, 3, 4] * 5, "y": [LONG, LONG + "b"] * 10}, formula="y ~ x", family="binomial")
    return predict(api, model, parquet(cycles(12_000)), "application/vnd.apache.parquet")


@case(201)
def many_targets(api):
    return api.send_data("/fit", parquet(cycles(150_000)), target=[f"y + {index}" for index in range(300)])


@case(200)
def predictions_of_many_targets(api):
    model = api.fit(cycles(99), target=[f"y + {index}" for index in range(200)])
    return predict(api, model, parquet(cycles(100_000)), "application/vnd.apache.parquet")


@case(201, 422)
def many_weights_of_many_targets(api):
    data, basis = normals(2000) | {"g": np.arange(2000) % 90}, [{"type": "categorical", "inputs": ["g"]}]
    return api.send_data("/fit", data, target=[f"y + {index}" for index in range(1500)], basis=basis)


@case(201)
def many_expressions(api):
    formula = "y ~ " + " + ".join(f"sin(x * {index})" for index in range(1, 400))
    return fit(api, parquet(normals(100_000)), formula)


@case(201)
def one_expression_of_many_parts(api):
    return fit(api, parquet(cycles(100_000)), f"y ~ I({' + '.join(f'x * {index}' for index in range(900))})")


@case(201)
def one_condition_of_many_parts(api):
    return fit(api, parquet(cycles(100_000)), where=" | ".join(f"x > {index}" for index in range(900)))


def crossed_long_labels():
    labels, rows = [f"{index}{LONG}" for index in range(100)], np.arange(10_000)
    a, b = (pa.DictionaryArray.from_arrays(codes, labels) for codes in (rows % 100, rows // 100))
    return parquet(cycles(10_000) | {"a": a, "b": b}, store_schema=False)


@case(201, 422)
def cells_of_long_labels(api):
    return fit(api, crossed_long_labels(), "y ~ a:b")


@case(200)
def every_include(api):
    model, include = api.fit(normals(2000), formula="y ~ bs(x, 200)"), ["basis", "contributions", "std_error"]
    return predict(api, model, parquet(cycles(80_000)), "application/vnd.apache.parquet", include=include)


@case(200)
def many_classes(api):
    model = api.fit(normals(3000, "x") | {"y": np.arange(3000) % 100}, formula="y ~ x", family="multinomial")
    return predict(api, model, parquet(cycles(80_000)), "application/vnd.apache.parquet")


@case(200)
def many_replicates(api):
    model = api.fit(normals(800), formula="y ~ poly(x, 8)")
    sweep = {"parameter": "degree", "values": [7]}
    return diagnose(api, model, bias_variance={"replicates": 10_000, "sweep": sweep})


@case(200)
def many_curves(api):
    model = api.fit(normals(20_000), formula="y ~ x")
    return diagnose(api, model, include=["rows"], bias_variance={"replicates": 400, "curves": 400})


@case(201, 422)
def radial_smooths(api):
    return fit(api, parquet(normals(20_000, "xyz")), "y ~ s(x, z, k = 150)")


@case(200, 422)
def export_of_a_wide_model(api):
    model = api.fit(normals(6000), formula="y ~ hat(x, count = 1500)")
    return api.get(f"/models/{model['model_id']}/export", params={"format": "json"})


@case(200)
def report_of_many_rows(api):
    model = api.fit(parquet(cycles(400_000)), formula="y ~ x")
    return api.get(f"/models/{model['model_id']}/report")


@case(422)
def import_of_nested_lists(api):
    return api.post("/models", content=orjson.dumps({"model": [[[]]] * 1_990_000}))


@case(201)
def parquet_with_a_repeated_text_among_varied_ones(api):
    varied = pa.array([f"{row:040}x" for row in range(150_000)])
    notes = pa.chunked_array([*in_chunks(LONG, 15_000, pa.string()).chunks, varied])
    constants = {f"c{index}": np.ones(len(notes), np.int8) for index in range(70)}
    return fit(api, parquet(cycles(len(notes)) | {"note": notes} | constants))


@case(422)
def parquet_with_many_columns_of_many_texts(api):
    texts = pa.array([f"k{row}x" for row in range(200_000)])
    return api.send_data("/datasets", parquet({f"c{index}": texts for index in range(24)}, use_dictionary=False))


@case(422)
def cells_of_long_labels_in_an_expression(api):
    return fit(api, crossed_long_labels(), "y ~ interaction(a, b)")


@case(201)
def long_lists_in_a_formula(api):
    return fit(api, cycles(99), where=f"x %in% c({', '.join(['1:9999'] * 2000)})")


@case(422)
def csv_with_one_late_line_of_many_cells(api):
    return api.post("/datasets", content=gzip.compress(b"x,y\n" + b"1,2\n" * 200 + b"ab," * 10_000_000 + b"\n", 1))


@case(422)
def parquet_whose_metadata_hides_its_size(api):
    """Only the memory that the worker is seen to hold can stop this one."""
    notes = pa.chunked_array([*[pa.array([LONG * 30])] * 600, pa.repeat("b", 2_000_000)])
    encoding = {"use_dictionary": False, "column_encoding": {"note": "DELTA_BYTE_ARRAY"}}
    return api.send_data("/datasets", parquet({"note": notes}, **encoding))


@case(422)
def csv_of_blank_lines(api):
    return api.post("/datasets", content=b"x\n1\n" + b"\n" * 5_000_000 + b"2\n")


@case(200)
def every_export_of_an_interaction(api):
    model = api.fit(normals(3000) | {"g": np.arange(3000) % 15}, formula="y ~ bs(x, 12):factor(g)")
    replies = [api.get(f"/models/{model['model_id']}/export?format={kind}") for kind in ("sql", "onnx", "table")]
    return max(replies, key=lambda reply: reply.status_code)


@case(422)
def fields_of_millions_of_wrong_values(api):
    replies = [
        api.post("/fit", json={"target": [1] * 2_000_000}),
        api.post("/compare", json={"model_ids": [1] * 2_000_000}),
    ]
    return max(replies, key=lambda reply: reply.status_code)


@case(422)
def an_import_of_millions_of_wrong_values(api):
    export = api.get(f"/models/{api.fit({'y': [1, 2]}, target='y')['model_id']}/export").json()
    export["model"]["spec"]["tags"] = [1] * 2_000_000
    return api.post("/models", json=export)
