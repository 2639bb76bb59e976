"""Parquet files under pyarrow: what is read ahead, and the round trips that it is spared."""

import io
import os
import random

import pytest

from objlane._files.columns import Layout, footer_of
from support import python_process
from support.needs import need

pytest.importorskip("fsspec")

from objlane.fsspec import S3FileSystem

MIB = 1 << 20


@pytest.fixture(scope="module")
def table():
    """Its columns' chunks are too far apart to be read together."""
    rng = need("numpy").random.default_rng(0)
    return need("pyarrow").table({name: rng.random(12 * 20_000) for name in "abcdef"})


def parquet_of(table, **options):
    sink = io.BytesIO()
    need("pyarrow.parquet").write_table(table, sink, row_group_size=20_000, **options)
    return sink.getvalue()


def test_pyarrow(bucket, table):
    parquet, fs, top = need("pyarrow.parquet"), S3FileSystem(), f"{bucket.name}/set"
    parts = table.append_column("part", [[0] * 100_000 + [1] * 140_000])
    parquet.write_to_dataset(parts, top, ["part"], filesystem=fs, row_group_size=20_000)
    found = parquet.read_table(top, filesystem=fs, columns=["b", "e"])
    assert found.sort_by("b") == table.select(["b", "e"]).sort_by("b")
    bucket.put("one.parquet", parquet_of(table))
    assert parquet.read_table(f"fsspec+objlane://s3/{bucket.name}/one.parquet") == table


def test_the_next_row_groups_are_read_ahead(client, server, table):
    parquet, data = need("pyarrow.parquet"), parquet_of(table)
    with client.open(server.put("key", data)) as file:
        metadata = parquet.read_metadata(file)
    with client.open(server.url("key")) as file:  # again, as pyarrow's datasets do
        reader = parquet.ParquetFile(file, metadata=metadata)

        def was_asked_for(group, column):
            chunk = reader.metadata.row_group(group).column(column)
            at = chunk.dictionary_page_offset + chunk.total_compressed_size // 2
            return any(r.range[0] <= at <= r.range[1] for r in server.requests("GetObject"))

        assert reader.read_row_group(1, ["b", "e"]) == table.select(["b", "e"])[20_000:40_000]
        assert not was_asked_for(2, 1)
        reader.read_row_group(2, ["b", "e"])
        python_process.eventually(lambda: was_asked_for(11, 1) and was_asked_for(11, 4))
        assert reader.read(["b", "e"]) == table.select(["b", "e"])
        assert not any(was_asked_for(group, 2) for group in range(12))


def test_a_column_that_is_first_read_out_of_order_is_read_ahead_behind(client, server, table):
    data = parquet_of(table)
    metadata = need("pyarrow.parquet").read_metadata(io.BytesIO(data))
    with client.open(server.put("key", data)) as file:
        file.seek(-50_000, os.SEEK_END)
        file.read()
        for group, column in (0, 2), (2, 4):
            chunk = metadata.row_group(group).column(column)
            file.seek(chunk.dictionary_page_offset)
            file.read(chunk.total_compressed_size)
        at = metadata.row_group(0).column(4).dictionary_page_offset + 100_000
        python_process.eventually(
            lambda: any(r.range[0] <= at <= r.range[1] for r in server.requests("GetObject"))
        )


def test_pyarrow_is_spared_its_repeated_questions(client, server, table, monkeypatch):
    now, parquet, fs = [1.0], need("pyarrow.parquet"), S3FileSystem(options={"verify": "off"})
    monkeypatch.setattr("objlane.fsspec._sightings.monotonic", lambda: now[0])
    url = server.url("table.parquet")
    for rows in table[5:9], table[:50_000]:
        server.put("table.parquet", parquet_of(rows))
        server.forget()
        assert parquet.read_table(fs._strip_protocol(url), filesystem=fs) == rows
        assert len(server.requests("HeadObject")) == 1

    def seen_and_gone(system):
        system.info(server.put("table.parquet", b"data"))
        client.remove(url)

    seen_and_gone(fs)
    assert not fs.exists(url)
    seen_and_gone(fs)
    with pytest.raises(FileNotFoundError):
        fs.open(url)
    assert [fs.isfile(url), fs.isfile(url)] == [True, False]
    for forget in fs.invalidate_cache, lambda: fs.rm_file(url), lambda: now.insert(0, 1.2):
        seen_and_gone(fs)
        forget()
        assert not fs.isfile(url)
    seen_and_gone(strict := S3FileSystem(use_listings_cache=False))
    assert not strict.isfile(url)


@pytest.mark.parametrize("how", ["read", "read_buffer"])
def test_reading_ahead_never_pushes_out_what_is_being_read(client, tmp_path, table, how):
    data, rng = parquet_of(table), random.Random(0)
    metadata = need("pyarrow.parquet").read_metadata(io.BytesIO(data))
    (tmp_path / "file").write_bytes(data)
    for limit in MIB, 2 * MIB, 4 * MIB:
        with client.open(tmp_path / "file", read_ahead=limit) as file:
            file.seek(-50_000, os.SEEK_END)
            file.read()
            for turn in range(200):
                chunk = metadata.row_group(turn // 2 % 12).column(rng.randrange(6))
                start = file.seek(chunk.dictionary_page_offset)
                found = getattr(file, how)(chunk.total_compressed_size)
                assert bytes(found) == data[start : start + chunk.total_compressed_size]


def test_the_places_of_chunks_are_those_that_pyarrow_finds():
    arrow, parquet, rng = need("pyarrow"), need("pyarrow.parquet"), random.Random(0)
    values = [1, 0.5, "word" * 50, None, True, [1, 2], {"inner": b"x", "list": [1.0]}]
    for _ in range(40):
        rows, sink = rng.randrange(1, 40), io.BytesIO()
        made = arrow.table(
            {f"c{n}": [rng.choice(values)] * rows for n in range(rng.randrange(1, 20))}
        )
        switches = "use_dictionary", "write_statistics", "write_page_index"
        how = {name: rng.random() < 0.5 for name in switches}
        parquet.write_table(made, sink, rng.randrange(1, 9), **how)
        data, metadata = sink.getvalue(), parquet.read_metadata(sink)
        footer = footer_of(data, len(data))
        layout = Layout(data[footer.start : footer.stop])
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        chunks = [group.column(n) for group in groups for n in range(metadata.num_columns)]
        starts = [chunk.dictionary_page_offset or chunk.data_page_offset for chunk in chunks]
        assert list(layout.starts) == starts
        assert list(layout.ends) == [
            start + chunk.total_compressed_size for start, chunk in zip(starts, chunks, strict=True)
        ]
    assert not Layout(b"\x1c" * 100_000).starts


def test_a_footer_that_misleads_changes_no_byte(client, tmp_path, table):
    data, rng = parquet_of(table[:60_000]), random.Random(0)
    footer = int.from_bytes(data[-8:-4], "little") + 8
    metadata = need("pyarrow.parquet").read_metadata(io.BytesIO(data))
    chunks = [metadata.row_group(group).column(1) for group in range(3)]
    for _ in range(60):
        damaged = bytearray(data)
        damaged[-rng.randrange(5, footer)] = rng.randrange(256)
        (tmp_path / "file").write_bytes(damaged)
        with client.open(tmp_path / "file") as file:
            file.seek(-100, os.SEEK_END)
            assert file.read() == damaged[-100:]
            for chunk in chunks:
                start = file.seek(chunk.dictionary_page_offset)
                assert file.read(chunk.total_compressed_size) == damaged[start : file.tell()]
