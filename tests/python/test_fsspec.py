"""objlane.fsspec: fsspec's own tests on each store, what they leave out, and its callers."""

import os
import pickle
import posixpath
import random
import shutil
import signal

import pytest

import objlane
from support import checksummed, faults, python_process
from support.needs import need

fsspec = pytest.importorskip("fsspec")

from fsspec.registry import _registry  # noqa: E402
from fsspec.tests import abstract  # noqa: E402

import objlane.fsspec  # noqa: E402
from objlane.fsspec import FileSystem, S3FileSystem  # noqa: E402

slow = pytest.mark.slow
MIB = 1 << 20
DATA = random.Random(0).randbytes(9 * MIB)


@pytest.fixture(autouse=True)
def registry():
    before = dict(_registry)
    yield
    _registry.clear()
    _registry.update(before)


def place_in(request, store):
    """A file system, and an empty folder in it."""
    if store == "files":
        return FileSystem(), f"file{request.getfixturevalue('tmp_path_factory').mktemp('store')}"
    fixture = {"s3": "server", "minio": "bucket", "gs": "google", "az": "azure"}[store]
    url = request.getfixturevalue(fixture).url("top")
    fs = {"gs": FileSystem, "az": objlane.fsspec.AzureFileSystem}.get(store, S3FileSystem)()
    return fs, fs._strip_protocol(url)


@pytest.fixture(params=["s3", "gs", "az", "files"])
def place(request):
    return place_in(request, request.param)


class TestReusable(
    abstract.AbstractCopyTests,
    abstract.AbstractGetTests,
    abstract.AbstractPutTests,
    abstract.AbstractOpenTests,
    abstract.AbstractPipeTests,
    abstract.AbstractFixtures,
):
    test_copy_glob_edge_cases = slow(abstract.AbstractCopyTests.test_copy_glob_edge_cases)
    test_get_glob_edge_cases = slow(abstract.AbstractGetTests.test_get_glob_edge_cases)
    test_put_glob_edge_cases = slow(abstract.AbstractPutTests.test_put_glob_edge_cases)

    @pytest.fixture(
        params=[
            "s3",
            *(pytest.param(s, marks=slow) for s in ("files", "minio", "gs", "az")),
        ]
    )
    def place(self, request):
        return place_in(request, request.param)

    @pytest.fixture
    def fs(self, place):
        return place[0]

    @pytest.fixture
    def fs_path(self, place):
        return place[1]

    @pytest.fixture
    def fs_join(self):
        return posixpath.join

    @pytest.fixture
    def supports_empty_directories(self, fs_path):
        return fs_path.startswith("file/")


def test_a_tour(place, tmp_path, monkeypatch):
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "project")
    fs, top = place
    odd = f"{top}/a/b/ü %41+#.txt"
    fs.pipe({odd: b"odd", f"{top}/a/empty": b"", f"{top}/a-b": b"neighbour"})
    with fs.open(f"{top}/large", "wb") as file:
        file.write(DATA)
    assert fs.ls(f"{top}/a", detail=False) == [f"{top}/a/b", f"{top}/a/empty"]
    assert fs.find(f"{top}/a", withdirs=True) == [f"{top}/a", f"{top}/a/b", odd, f"{top}/a/empty"]
    assert fs.cat(f"{top}/a", recursive=True) == {odd: b"odd", f"{top}/a/empty": b""}
    info = fs.info(odd)
    assert (info["size"], info["type"], bool(info["ETag"] and info["mtime"])) == (3, "file", True)
    assert fs.ls(odd) == [info]
    assert posixpath.dirname(top) in fs.ls(posixpath.dirname(posixpath.dirname(top)), detail=False)
    for call in fs.info, fs.ls, fs.open, fs.cat, fs.rm:
        with pytest.raises(FileNotFoundError):
            call(f"{top}/absent")
    fs.mv(f"{top}/large", f"{top}/a/")
    fs.get(f"{top}/a/large", str(tmp_path / "large"))
    assert (tmp_path / "large").read_bytes() == DATA
    assert fs.tail(f"{top}/a/large", 5) == DATA[-5:]
    with pytest.raises(IsADirectoryError):
        fs.rm(f"{top}/a")
    fs.rm(f"{top}/a", recursive=True)
    assert pickle.loads(pickle.dumps(fs)).ls(top, detail=False) == [f"{top}/a-b"]


def test_ranges_are_slices(place):
    (fs, top), rng = place, random.Random(0)
    objects = {f"{top}/{size}": DATA[:size] for size in (0, 10, 1000)}
    fs.pipe(objects)
    for bounds in [0, 3, 10], [0, 3, 500, 5000], [None, 0, 3, -4, -5000, 1 << 50]:
        for count in 1, 1, 1, 40:
            paths, starts, ends = (rng.choices(of, k=count) for of in ([*objects], bounds, bounds))
            expected = [objects[p][s:e] for p, s, e in zip(paths, starts, ends, strict=True)]
            assert fs.cat_ranges(paths, starts, ends) == expected
    assert fs.cat_file(f"{top}/10", 2, 99, allow_short=True) == DATA[2:10]
    first, absent = fs.cat_ranges([f"{top}/10", f"{top}/absent"], 2, 4)
    assert (first, type(absent)) == (DATA[2:4], FileNotFoundError)
    with pytest.raises(FileNotFoundError):
        fs.cat_ranges([f"{top}/absent"], None, -1, on_error="raise")


def test_ranges_are_one_batch(server):
    urls, gate = [server.put(f"key{n}", DATA[:MIB]) for n in range(3)], faults.Gate()

    def hold_until_all_are_in(request, serve):
        if len(server.log) == len(urls):
            gate.open()
        return gate.before(request, serve)

    server.on("GetObject", hold_until_all_are_in)
    found = FileSystem().cat_ranges(urls * 2, [0] * 3 + [900] * 3, [10] * 3 + [999] * 3)
    assert found == [DATA[:10]] * 3 + [DATA[900:999]] * 3
    assert {request.range for request in server.log} == {(0, 998)}


def test_copies_stay_on_the_server_where_they_can(server, google, tmp_path):
    fs, source = FileSystem(), server.url("key")
    fs.pipe_file(source, DATA, metadata={"kept": "yes"})
    fs.copy(source, server.url("copy"))
    assert (server.get("copy"), server.requests("GetObject")) == (DATA, [])
    fs.copy(source, google.url("copy"))
    assert fs.client.stat(google.url("copy")).metadata == {"kept": "yes"}
    assert fs.cat(google.url("copy")) == DATA
    checksummed.flip(server, 5 * MIB)
    for call, destination in (fs.copy, google.url("bad")), (fs.get, str(tmp_path / "bad")):
        with pytest.raises(objlane.CorruptError):
            call(source, destination)
        assert not fs.exists(destination)


@pytest.mark.parametrize("call", ["get", "put", "copy", "mv", "rm"])
def test_many_files_go_at_once(server, tmp_path, call):
    fs, gate, names = FileSystem(), faults.Gate(), ["a", "b", "c"]
    for name in names:
        server.put(f"from/{name}", name.encode())
        (tmp_path / name).write_bytes(name.encode())

    def hold_until_all_are_in(request, serve):
        if keys <= {r.key for r in server.log}:
            gate.open()
        return gate.before(request, serve)

    folder, progress = "to" if call == "put" else "from", fsspec.Callback()
    keys = {f"{folder}/{name}" for name in names}
    server.on("*", hold_until_all_are_in, when=lambda r: r.key in keys)
    if call == "get":
        fs.get(server.url("from/*"), f"{tmp_path}/to/", callback=progress)
        assert len(server.requests("ListObjectsV2")) == 1
    elif call == "put":
        fs.put(f"{tmp_path}/*", server.url("to/"), callback=progress)
    elif call == "rm":
        fs.rm([server.url(f"from/{name}") for name in names])
    else:
        getattr(fs, call)(server.url("from"), server.url("to"), recursive=True)
    to = f"{tmp_path}/to" if call == "get" else server.url("to")
    assert [fs.cat(path) for path in fs.find(to)] == [b"a", b"b", b"c"] * (call != "rm")
    assert len(fs.find(server.url("from"))) == (0 if call in ("mv", "rm") else 3)
    assert progress.value == (3 if call in ("get", "put") else 0)


def test_copies_that_depend_on_each_other_keep_their_order(server):
    fs, urls = FileSystem(), [server.put(f"key{n}", b"%d" % n) for n in range(6)]
    fs.copy(urls[:-1], urls[1:])
    assert [*fs.cat(urls).values()] == [b"0"] * 6


def test_a_failed_copy_is_raised_and_a_move_then_removes_nothing(server):
    fs, urls = FileSystem(), [server.put(f"from/{n}", b"data") for n in range(3)]
    server.on("CopyObject", faults.error(404, "NoSuchBucket"), when=lambda r: r.key == "to/1")
    for call in fs.copy, fs.mv:
        with pytest.raises(FileNotFoundError):
            call(server.url("from/"), server.url("to"), recursive=True)
    assert all(map(fs.isfile, urls))
    fs.copy([server.url("absent"), urls[0]], [server.url("x"), server.url("y")], on_error="ignore")
    assert server.get("y") == b"data"


def test_ctrl_c_stops_a_batch_and_an_exit_handler_can_run_one(server, tmp_path):
    code = """
        import atexit, sys, objlane.fsspec
        fs, (folder, url) = objlane.fsspec.FileSystem(), sys.argv[1:]
        atexit.register(fs.put, f"{folder}/small*", url)
        try:
            fs.put(f"{folder}/large*", url)
        except KeyboardInterrupt:
            print("stopped")
    """
    for n in range(2):
        (tmp_path / f"small{n}").write_bytes(b"data")
        with open(tmp_path / f"large{n}", "wb") as file:
            file.truncate(1 << 40)
    gate = faults.Gate()
    server.on("CreateMultipartUpload", gate.before)
    process = python_process.start(code, tmp_path, server.url("to/"))
    gate.await_arrival(2)
    process.send_signal(signal.SIGINT)
    gate.open()
    assert python_process.finish(process) == "stopped\n"
    assert server.store.objects.keys() == {"to/small0", "to/small1"}


def test_a_name_that_looks_like_a_pattern(server, tmp_path):
    fs, url = FileSystem(), server.put("a[1]", b"odd")
    server.put("a1", b"plain")
    (tmp_path / "a1").write_bytes(b"plain")
    assert fs.cat(url) == b"odd"
    fs.get(url, str(tmp_path))
    fs.put(f"{tmp_path}/a[1]", server.url("put"))
    fs.mv(url, server.url("moved"))
    found = {key: server.get(key) for key in server.store.objects}
    assert found == {"a1": b"plain", "put": b"odd", "moved": b"odd"}
    assert [*fs.cat(server.url("a[12]")).values()] == [b"plain"]


def test_the_hub(hub, tmp_path):
    repository = hub.create("datasets/owner/name")
    repository.commit({"README.md": b"text", "data/large": DATA, "data/deep/small": b"small"})
    fs, top = objlane.fsspec.HubFileSystem(), "datasets/owner/name"
    assert fs.ls(top, detail=False) == [f"{top}/README.md", f"{top}/data"]
    assert fs.glob(f"hf://{top}@main/**/s*") == [f"{top}@main/data/deep/small"]
    assert (fs.isdir(f"{top}/data"), fs.exists(f"{top}/absent")) == (True, False)
    assert fs.cat_ranges([f"{top}/data/large"] * 2, [5, -5], [9, None]) == [DATA[5:9], DATA[-5:]]
    with fs.open(f"{top}/data/large") as file:
        repository.commit({"data/large": b"replaced"})
        assert file.read() == DATA
    FileSystem().copy(f"hf://{top}/data", f"{tmp_path}/copy", recursive=True)
    assert (tmp_path / "copy/deep/small").read_bytes() == b"small"
    with pytest.raises(OSError, match="cannot be written"):
        fs.open(f"{top}/new", "wb")


def test_a_move_loses_nothing(place):
    fs, top = place
    fs.pipe({f"{top}/d/one": b"1", f"{top}/d/deep/two": b"2"})
    with pytest.raises(shutil.SameFileError):
        fs.mv(f"{top}/d/one", f"{top}/d/")
    with pytest.raises(shutil.SameFileError):
        fs.mv([f"{top}/d/one", f"{top}/d/deep/two"], [f"{top}/both"] * 2)
    with pytest.raises(IsADirectoryError):
        fs.mv(f"{top}/d", f"{top}/e")
    fs.mv(f"{top}/d/*", f"{top}/e/", recursive=True, maxdepth=1)
    fs.mv(f"{top}/d", f"{top}/d/inner", recursive=True)
    assert fs.cat(top, recursive=True) == {f"{top}/e/one": b"1", f"{top}/d/inner/deep/two": b"2"}


@pytest.mark.parametrize(
    ("call", "key", "error"),
    [
        ("get", "d/../outside", ValueError),
        ("copy", "d/../outside", ValueError),
        ("mv", "d/../outside", ValueError),
        ("mv", "d//one", shutil.SameFileError),
        ("mv", "d/./one", shutil.SameFileError),
    ],
)
def test_a_key_that_means_another_place_on_a_disk(server, tmp_path, call, key, error):
    server.put("d/one", b"1")
    server.put(key, b"2")
    with pytest.raises(error):
        getattr(FileSystem(), call)(server.url("d"), f"{tmp_path}/copy", recursive=True)
    assert (len(server.store.objects), os.listdir(tmp_path)) == (2, [])


def test_a_removal_follows_no_link(tmp_path):
    fs = FileSystem()
    fs.pipe({f"{tmp_path}/kept/file": b"kept", f"{tmp_path}/gone/file": b""})
    for link in "gone/link", "link":
        (tmp_path / link).symlink_to(tmp_path / "kept")
    fs.rm([f"{tmp_path}/gone", f"{tmp_path}/link"], recursive=True)
    assert [*map(str, tmp_path.rglob("*"))] == [f"{tmp_path}/kept", f"{tmp_path}/kept/file"]


def test_a_final_slash_removes_only_folders(server):
    fs = S3FileSystem()
    for key in "both", "both/inner", "file", "folder/inner":
        server.put(key, b"")
    with pytest.raises(FileNotFoundError, match="no folder"):
        fs.rm(server.url("file/"), recursive=True)
    fs.rm([server.url("both/"), server.url("f*/")], recursive=True)
    assert sorted(server.store.objects) == ["both", "file"]


def test_the_markers_of_folders(server):
    fs = S3FileSystem()
    server.put("marked/", b"")
    path = fs._strip_protocol(server.url("marked"))
    assert (fs.isdir(path), fs.ls(path), fs.find(path)) == (True, [], [])
    fs.rm(path, recursive=True)
    assert not server.store.objects


@pytest.mark.parametrize("path", ["", "data.csv", "data/train", "./data", "my data/train"])
def test_a_path_without_a_store_is_refused(server, path):
    for call in FileSystem().exists, FileSystem().info, FileSystem().cat_file:
        with pytest.raises(ValueError, match="starts with its store"):
            call(path)


def test_a_refusal_is_not_an_absence(server):
    fs = FileSystem()
    server.on("*", faults.error(403, "AccessDenied"))
    for call in fs.exists, fs.isfile, fs.isdir, fs.find, lambda url: fs.glob(f"{url}/*"):
        with pytest.raises(PermissionError):
            call(server.url("key"))


@pytest.mark.parametrize("name", ["key", "key.gz"])
def test_an_exception_in_fsspec_open_stores_nothing(server, name):
    url = "objlane://" + server.url(name).replace("://", "/")
    with pytest.raises(KeyError), fsspec.open(url, "wt", compression="infer") as file:
        file.write("half")
        raise KeyError
    assert not server.store.objects
    with fsspec.open(url, "wt", compression="infer") as file:
        file.write("whole\n")
    with fsspec.open(url, "rt", compression="infer") as file:
        assert list(file) == ["whole\n"]


@pytest.mark.parametrize("compression", ["gzip", "bz2", "zip"])
@pytest.mark.parametrize(("mode", "data"), [("b", b"data"), ("t", "data")])
def test_a_compressed_file_is_all_or_nothing(server, compression, mode, data):
    def opened(how):
        return FileSystem().open(server.url("key"), how + mode, compression=compression)

    with pytest.raises(KeyError), opened("w") as file:
        file.write(data)
        raise KeyError
    if compression != "zip":  # whose own finalizer complains
        with pytest.warns(UserWarning, match="never closed"):
            opened("w").write(data)
    assert not server.store.objects
    with opened("w") as file:
        file.write(data)
    with opened("r") as file:
        assert file.read() == data


def test_a_transaction(server):
    fs = FileSystem()
    with pytest.raises(KeyError), fs.transaction:
        fs.pipe(server.url("large"), DATA)
        raise KeyError
    with fs.transaction:
        fs.write_text(server.url("text"), "text")
        assert (server.store.objects, server.store.uploads) == ({}, {})
    assert server.get("text") == b"text"
    with pytest.raises(OSError, match="not closed"), fs.transaction:
        with fs.open(server.url("closed"), "wb") as file:
            pass
        with pytest.raises(ValueError, match="closed"):
            file.write(b"late")
        text = fs.open(server.url("text"), "w")
        text.write("still in the wrapper")
    assert (server.get("text"), server.get("closed")) == (b"text", b"")


def test_it_takes_over_only_when_asked(server):
    code = """
        import sys, objlane
        assert "fsspec" not in sys.modules
        import fsspec, objlane.fsspec
        from fsspec.registry import known_implementations
        assert "s3" not in fsspec.registry and "s3fs" in known_implementations["s3"]["class"]
    """
    python_process.run(code)
    objlane.fsspec.register("s3")
    keys = {"key": server.access_key, "secret": server.secret_key}
    where = {"endpoint_url": server.endpoint, "region_name": "us-east-1"}
    fs, path = fsspec.url_to_fs(server.put("key", b"data"), client_kwargs=where, **keys)
    assert (type(fs), fs.cat(path)) == (S3FileSystem, b"data")
    with pytest.raises(ValueError, match="serves s3://"):
        fs.cat("gs://bucket/key")
    with pytest.raises(TypeError, match="no option 'colour'"):
        S3FileSystem(colour="red")
    with pytest.raises(ValueError, match="one or more of"):
        objlane.fsspec.register("ftp")


def test_the_settings_in_client_kwargs(server, monkeypatch):
    url = server.put("key", b"data")
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"{server.endpoint}/elsewhere")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    given = {"aws_access_key_id": server.access_key, "aws_secret_access_key": server.secret_key}
    given["endpoint_url"] = server.endpoint
    fs = S3FileSystem(key=None, secret=None, endpoint_url=None, client_kwargs=given)
    assert fs.cat(url) == b"data"
    with pytest.raises(TypeError, match="ca_bundle"):  # to botocore it means certificates
        S3FileSystem(client_kwargs={"verify": "bundle.pem"})


@pytest.mark.parametrize("name", ["ServerSideEncryption", "acl", "s3_additional_kwargs"])
def test_an_option_of_s3fs_is_not_dropped_in_silence(server, name):
    url, fs = server.put("key", b"old"), S3FileSystem(skip_instance_cache=True)
    with pytest.raises(TypeError, match=name):
        fs.pipe(url, b"new", **{name: "value"})
    with pytest.raises(TypeError, match=name):
        fs.open(url, "wb", **{name: "value"})
    assert server.get("key") == b"old"


def test_pandas(server):
    pandas = need("pandas")
    frame = pandas.DataFrame({"number": range(1000), "word": ["ü"] * 1000})
    url = "objlane://" + server.url("frame").replace("://", "/")
    frame.to_parquet(f"{url}.parquet")
    assert pandas.read_parquet(f"{url}.parquet").equals(frame)
    objlane.fsspec.register("s3")
    frame.to_csv(server.url("frame.csv.gz"), index=False)
    assert pandas.read_csv(server.url("frame.csv.gz")).equals(frame)


class Samples:
    def __init__(self, fs, top, file):
        self.fs, self.paths, self.file = fs, fs.find(top), file

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        self.file.seek(index * 400_000)
        return self.fs.cat_file(self.paths[index]) + self.file.read(5)


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_a_data_loader_with_workers(bucket):
    fs, top = S3FileSystem(), f"{bucket.name}/samples"
    fs.pipe({f"{top}/{n:02}": b"%d" % n for n in range(20)} | {f"{bucket.name}/large": DATA})
    with fs.open(f"{bucket.name}/large") as file:
        file.read(MIB)  # so that the workers are forked with gets in flight
        loader = need("torch.utils.data").DataLoader(Samples(fs, top, file), 5, num_workers=2)
        found = [sample for batch in loader for sample in batch]
    assert found == [b"%d" % n + DATA[n * 400_000 :][:5] for n in range(20)]
