"""Publishing and subscribing."""

import json
import shutil
import threading
import zlib

import numpy as np
import pytest
import torch

import objlane
import objlane.torch
from objlane.torch.updates import ConflictError, Publisher, Subscriber, _reader, _sources
from objlane.torch.updates._manifest import seal
from support import faults
from updates.weights import Tied, mixed, raw, step


@pytest.fixture
def publisher_of():
    opened = []

    def make(url, **settings):
        opened.append(Publisher(url, **settings))
        return opened[-1]

    yield make
    for each in opened:
        each.close()


def advance(publisher, model, count=1, share=0.02):
    for _ in range(count):
        step(model, share)
        version = publisher.publish(model)
    return version


def versions_in(folder, inner="versions"):
    return sorted(int(path.name[:10]) for path in (folder / inner).iterdir())


def fetched(server):
    """The versions whose anchors were read, and those whose changes were."""
    keys = [request.key for request in server.log if request.method == "GET"]
    server.forget()
    return tuple(
        sorted({int(key.split("/")[2][:10]) for key in keys if key.endswith(kind)})
        for kind in (".safetensors", ".olchanges")
    )


def test_following_on_real_servers(any_bucket, publisher_of):
    url, model, served = any_bucket.url("run/policy"), mixed(), mixed(seed=1)
    publisher, subscriber = publisher_of(url, anchor_every=2, keep=1), Subscriber(url)
    addresses = [tensor.data_ptr() for tensor in served.values()]
    for version in range(1, 5):
        assert advance(publisher, model) == subscriber.wait() == version
        assert subscriber.update(served) == subscriber.version == version
        assert raw(served) == raw(model)
    assert addresses == [tensor.data_ptr() for tensor in served.values()]
    assert raw(objlane.torch.load_model_files(subscriber.anchor_url())).keys() == model.keys()
    publisher.close()
    assert {key.split("/")[3][:10] for key in any_bucket.keys() if "latest" not in key} == {  # noqa: SIM118
        "0000000003",
        "0000000004",
    }


def test_the_cheaper_way_is_taken(server, publisher_of):
    url, model, served = server.url("run"), mixed(), mixed(seed=1)
    publisher, subscriber = publisher_of(url, anchor_every=3), Subscriber(url)
    advance(publisher, model, 2)
    subscriber.update(served)
    assert fetched(server) == ([1], [2])
    advance(publisher, model, 3)
    subscriber.update(served)
    assert fetched(server) == ([], [3, 4, 5])
    for _ in range(9):
        advance(publisher, model, share=0.7 if publisher.last.version % 3 else 0.01)
        assert publisher.last.changes_bytes
    subscriber.update(served)
    assert fetched(server) == ([13], [14])
    assert raw(served) == raw(model)

    loaded = objlane.torch.load_model_files(subscriber.anchor_url())
    server.forget()
    Subscriber(url).update(loaded)
    assert fetched(server) == ([], [14])
    assert raw(loaded) == raw(model)
    loaded["wide"].zero_()
    Subscriber(url).update(loaded)
    assert fetched(server) == ([13], [14])


def test_a_late_joiner_holds_few_changes_at_once(tmp_path, publisher_of, monkeypatch):
    publisher, model, counts = publisher_of(tmp_path), mixed(), []
    advance(publisher, model, 6)
    apply = _reader._codec.apply

    def count(session, changes, pieces):
        counts.append(len(changes))
        apply(session, changes, pieces)

    monkeypatch.setattr(_reader._codec, "apply", count)
    monkeypatch.setattr(_reader, "_LEG_BYTES", 2.5 * publisher.last.changes_bytes)
    Subscriber(tmp_path).fetch(mixed(seed=1))
    assert counts == [2, 2, 1]


def test_dense_changes(tmp_path, publisher_of):
    model, served, publisher, subscriber = (
        mixed(),
        mixed(),
        publisher_of(tmp_path),
        Subscriber(tmp_path),
    )
    publisher.publish(model)
    model["single"] = mixed(seed=5)["single"]
    publisher.publish(model)
    assert (publisher.last.is_anchor, publisher.last.changed_values) == (False, 31 * 33)
    assert publisher.last.changes_bytes == 28 + model["single"].nbytes
    subscriber.update(served)
    assert raw(served) == raw(model)
    publisher.publish(mixed(seed=7))
    assert (publisher.last.is_anchor, publisher.last.changed_values) == (True, None)
    subscriber.update(served)
    assert raw(served) == raw(mixed(seed=7))


@pytest.mark.parametrize("served_is_tied", [True, False])
@pytest.mark.parametrize("given", [lambda m: m, Tied.state_dict, lambda m: m.state_dict().items()])
def test_master_weights_and_ties(tmp_path, publisher_of, monkeypatch, served_is_tied, given):
    monkeypatch.setattr(_sources, "_BATCH_BYTES", 100)
    model, served = Tied(), Tied(served_is_tied).bfloat16()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4)
    publisher, subscriber = publisher_of(tmp_path, dtype=torch.bfloat16), Subscriber(tmp_path)
    for _ in range(3):
        model(torch.arange(50)).square().mean().backward()
        optimizer.step()
        publisher.publish(given(model))
        subscriber.update(served)
        expected = Tied().bfloat16()
        expected.load_state_dict(model.state_dict())
        assert raw(served) == raw(expected)
    assert not publisher.last.is_anchor
    assert objlane.torch.load_model(Tied().bfloat16(), subscriber.anchor_url()) == ([], [])


def test_memory_that_only_the_subscriber_shares(tmp_path, publisher_of):
    def views(flat):
        return {"all": flat, "again": flat[:], "part": flat[11:500], "even": flat[::2]}

    flat, served = torch.randn(900), torch.zeros(900)
    publisher, subscriber = publisher_of(tmp_path), Subscriber(tmp_path)
    for _ in range(3):
        step({"": flat})
        publisher.publish({name: view.clone() for name, view in views(flat).items()})
        subscriber.update(views(served))
        assert raw({"": served}) == raw({"": flat})
    publisher.publish({name: view + len(name) for name, view in views(flat).items()})
    with pytest.raises(ValueError, match="ties 'again' to 'all'"):
        subscriber.update(views(served))
    assert raw({"": served}) == raw({"": flat})


@pytest.mark.parametrize("tied", ["ac", "bc", "bd"])
@pytest.mark.parametrize("view", [torch.Tensor.detach, torch.Tensor.t])
def test_ties_that_cross_those_of_the_publisher(tmp_path, publisher_of, tied, view):
    model = dict.fromkeys("ab", torch.ones(2, 3)) | dict.fromkeys("cd", torch.full((2, 3), 2.0))
    publisher_of(tmp_path).publish({name: view(tensor) for name, tensor in model.items()})
    served = {name: view(torch.zeros(2, 3)) for name in model}
    served[tied[0]] = served[tied[1]]
    with pytest.raises(ValueError, match="published values differ"):
        Subscriber(tmp_path).update(served)
    assert not any(tensor.any() for tensor in served.values())


def test_tensors_at_odd_addresses(tmp_path, publisher_of):
    """As in a mapped file whose header is not padded, such as GPT-2's."""

    def unaligned():
        dtypes = torch.bfloat16, torch.float32, torch.float64
        return {
            str(each): torch.frombuffer(bytearray(4001), dtype=each, offset=1) for each in dtypes
        }

    model, served = unaligned(), unaligned()
    publisher, subscriber = publisher_of(tmp_path), Subscriber(tmp_path)
    for _ in range(2):
        assert advance(publisher, model) == subscriber.update(served)
        assert raw(served) == raw(model)
    assert not publisher.last.is_anchor


def test_packed_anchors(tmp_path, publisher_of):
    model, served = mixed(), mixed(seed=1)
    advance(publisher_of(tmp_path, packed=True), model, 2)
    assert len(list(tmp_path.rglob("*.olpack"))) == 1
    assert Subscriber(tmp_path).update(served) == 2
    assert raw(served) == raw(model)


def test_a_new_layout_is_an_anchor(tmp_path, publisher_of):
    publisher, subscriber, model = publisher_of(tmp_path), Subscriber(tmp_path), mixed()
    publisher.publish(model)
    subscriber.update(mixed())
    model["more"] = torch.ones(3)
    publisher.publish(model)
    assert publisher.last.is_anchor
    with pytest.raises(ValueError, match="no tensor 'more'"):
        subscriber.update(mixed())
    served = mixed() | {"more": torch.zeros(3), "own": torch.zeros(1)}
    subscriber.update(served)
    assert raw(served) == raw(model | {"own": torch.zeros(1)})


class TestExact:
    @pytest.fixture(autouse=True)
    def two_versions(self, tmp_path, publisher_of):
        self.model, self.served = mixed(), mixed(seed=1)
        self.publisher, self.subscriber = (
            publisher_of(tmp_path, anchor_every=3),
            Subscriber(tmp_path),
        )
        self.publisher.publish(self.model)
        self.subscriber.update(self.served)
        advance(self.publisher, self.model)
        (self.changes,) = tmp_path.rglob("*.olchanges")
        self.manifest = tmp_path / "versions/0000000002.json"

    def assert_refused(self, kind, words):
        before = raw(self.served)
        with pytest.raises(kind, match=words):
            self.subscriber.update(self.served)
        assert (raw(self.served), self.subscriber.version) == (before, 1)

    def test_fetch_leaves_the_model_alone(self, tmp_path):
        before = raw(self.served)
        assert self.subscriber.fetch(self.served) == 2
        assert (raw(self.served), self.subscriber.version) == (before, 1)
        shutil.rmtree(tmp_path / "data")
        assert self.subscriber.apply(self.served) == 2
        assert raw(self.served) == raw(self.model)
        with pytest.raises(RuntimeError, match="fetch"):
            self.subscriber.apply(self.served)

    def test_a_tensor_that_moves_after_the_fetch(self):
        self.subscriber.fetch(self.served)
        left_behind = raw(self.served)["wide"], self.served["wide"]
        self.served["wide"] = self.served["wide"].clone()
        self.served["single"].data = self.served["single"].t().contiguous().t()
        self.subscriber.apply(iter(self.served.items()))
        assert raw(self.served) == raw(self.model)
        assert raw({"": left_behind[1]})[""] == left_behind[0]

    def test_altered_tensors_are_reloaded(self, caplog):
        self.subscriber.fetch(self.served)
        self.served["wide"].view(torch.int16)[69, 1000] ^= 1
        self.served["turned"].zero_()
        self.subscriber.apply(self.served)
        assert raw(self.served) == raw(self.model)
        assert "reloading 2 tensors" in caplog.text
        self.served["steps"] += 1
        self.subscriber.update(self.served)
        assert raw(self.served) == raw(self.model)

    def test_altered_tensors_that_cannot_be_reloaded(self, tmp_path):
        self.served["half"].zero_()
        next(tmp_path.rglob("*.safetensors")).unlink()
        self.assert_refused(FileNotFoundError, "safetensors")

    @pytest.mark.parametrize("place", [0, 30, -1])
    @pytest.mark.parametrize("victim", ["changes", "manifest"])
    def test_a_flipped_bit(self, victim, place):
        path = getattr(self, victim)
        path.write_bytes(faults.flipped(path.read_bytes(), place))
        self.assert_refused(objlane.CorruptError, f"{path.name} is corrupt")

    @pytest.mark.parametrize("edit", [lambda data: data[:-4], lambda data: data + b"more"])
    def test_another_size(self, edit):
        self.changes.write_bytes(edit(self.changes.read_bytes()))
        self.assert_refused(objlane.CorruptError, "olchanges is corrupt")

    def test_malformed_changes_with_a_true_crc(self):
        data = self.changes.read_bytes()[:-300] + b"\xff" * 300
        self.changes.write_bytes(data)
        fields = json.loads(self.manifest.read_text())
        del fields["crc32"]
        fields["changes"]["files"][0][2] = zlib.crc32(data)
        self.manifest.write_bytes(seal(fields))
        self.assert_refused(objlane.CorruptError, "malformed")

    def test_more_changes_than_the_model_could_have(self):
        fields = json.loads(self.manifest.read_text())
        del fields["crc32"]
        fields["changes"]["files"] = [[28, 1_000_000, 0]] * 1000
        self.manifest.write_bytes(seal(fields))
        self.assert_refused(objlane.CorruptError, "larger than is possible")

    def test_missing_changes_until_the_next_anchor(self):
        self.changes.unlink()
        self.assert_refused(FileNotFoundError, "olchanges")
        advance(self.publisher, self.model, 2)
        assert self.subscriber.update(self.served) == 4
        assert raw(self.served) == raw(self.model)

    def test_a_corrupt_anchor(self, tmp_path):
        shard = next(tmp_path.rglob("*.safetensors"))
        shard.write_bytes(faults.flipped(shard.read_bytes(), -5000))
        late = mixed(seed=2)
        with pytest.raises(objlane.CorruptError, match="checksum"):
            Subscriber(tmp_path).update(late)
        assert raw(late) == raw(mixed(seed=2))

    def test_models_that_do_not_fit(self):
        half = self.served["half"]
        for wrong, words in [
            (half.float(), "was published as torch.float16"),
            (half[:5], "was published as"),
            (half[:1].expand(333), "expanded"),
        ]:
            self.served["half"] = wrong
            self.assert_refused(ValueError, words)


def test_a_state_dict_of_copies_is_refused(tmp_path, publisher_of):
    publisher_of(tmp_path).publish(Tied())
    served = Tied()
    served.register_state_dict_post_hook(
        lambda _, state, *__: state.update({"norm.bias": state["norm.bias"].clone()})
    )
    with pytest.raises(ValueError, match=r"copy for 'norm\.bias'"):
        Subscriber(tmp_path).update(served)


def test_waiting(tmp_path, publisher_of):
    subscriber, model = Subscriber(tmp_path / "later"), mixed()
    assert subscriber.wait(0.01) is None
    with pytest.raises(FileNotFoundError, match="nothing has been published"):
        subscriber.update(model)
    timer = threading.Timer(0.05, publisher_of(tmp_path / "later").publish, [model])
    timer.start()
    assert subscriber.wait() == subscriber.update(mixed()) == 1
    timer.join()
    assert subscriber.wait(0) is None
    with pytest.raises(FileNotFoundError, match="no version 2"):
        subscriber.update(model, 2)


def test_a_relative_folder_stays_where_it_was(tmp_path, publisher_of, monkeypatch):
    monkeypatch.chdir(tmp_path)
    publisher, subscriber = publisher_of("run", anchor_every=1, keep=1), Subscriber("run")
    publisher.publish(mixed())
    monkeypatch.chdir(tmp_path / "run")
    assert publisher.publish(mixed()) == subscriber.wait(0) == 2
    assert versions_in(tmp_path / "run", "data") == [2]


def test_waiting_for_a_run_that_starts_again(tmp_path):
    subscriber, served = Subscriber(tmp_path / "run"), mixed()
    for seed in (1, 2):
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        with Publisher(tmp_path / "run") as publisher:
            publisher.publish(mixed(seed=seed))
        assert subscriber.wait(0) == subscriber.update(served) == 1
        assert raw(served) == raw(mixed(seed=seed))
        assert subscriber.wait(0) is None
    (tmp_path / "run/latest.json").write_bytes(seal({"version": 1, "id": "0" * 16}))
    assert subscriber.wait(0) is None


@pytest.mark.parametrize("count", [0, 1, 2, 3, 7, 8, 300])
def test_finding_the_newest_with_no_hint_or_listing(server, count):
    server.public = True
    for version in range(1, count + 1):
        server.put(f"run/versions/{version:010d}.json", b"")
    assert Subscriber(server.http_url("run")).wait(0) == (count or None)
    assert len(server.log) < 30


def test_a_server_that_has_every_name(server):
    def same_page(request, serve):
        request.key = "page"
        return serve()

    server.public = True
    server.put("page", b"<html>")
    server.on("*", same_page)
    with pytest.raises(objlane.CorruptError, match="every name exists"):
        Subscriber(server.http_url("run")).wait(0)


def test_following_over_the_web(server, publisher_of):
    model, served = mixed(), mixed(seed=1)
    advance(publisher_of(server.url("run")), model, 2)
    server.public = True
    assert Subscriber(server.http_url("run")).update(served) == 2
    assert raw(served) == raw(model)


class TestPruning:
    def test_kept_versions_keep_their_chain(self, tmp_path, publisher_of):
        publisher, model, published = publisher_of(tmp_path, anchor_every=3, keep=2), mixed(), {}
        for oldest in (1, 1, 1, 1, 4, 4, 4, 7):
            newest = advance(publisher, model)
            published[newest] = raw(model)
            assert (
                versions_in(tmp_path)
                == versions_in(tmp_path, "data")
                == [*range(oldest, newest + 1)]
            )
            served = mixed(seed=1)
            assert raw(served) != published[Subscriber(tmp_path).update(served, max(newest - 1, 1))]
            assert raw(served) == published[max(newest - 1, 1)]

    @pytest.mark.parametrize("victim", ["versions/", "index.json", ".safetensors", ".olchanges"])
    def test_under_a_reader(self, server, publisher_of, victim):
        url, model, served = server.url("run"), mixed(), mixed(seed=1)
        publisher = publisher_of(url, anchor_every=2, keep=1, client=objlane.Client())
        advance(publisher, model, 2)

        def prune_first(_request, serve):
            advance(publisher, model)
            return serve()

        server.on("GetObject", prune_first, times=1, when=lambda request: victim in request.key)
        assert Subscriber(url).update(served) == 3
        assert raw(served) == raw(model)


class TestOnePublisher:
    def test_a_second_is_refused(self, tmp_path, publisher_of):
        first, second, model = publisher_of(tmp_path, lease=2), publisher_of(tmp_path), mixed()
        first.publish(model)
        with pytest.raises(ConflictError, match="another publisher is running"):
            second.publish(model)
        assert advance(first, model) == 2
        first.close()
        assert second.publish(model) == 3
        with pytest.raises(ValueError, match="closed"):
            first.publish(model)

    def test_one_that_is_dropped_lets_go(self, tmp_path):
        assert [Publisher(tmp_path, lease=60).publish(mixed()) for _ in range(2)] == [1, 2]

    def test_numbers_may_be_numpy_scalars(self, tmp_path):
        with Publisher(tmp_path, lease=np.float32(60)) as publisher:
            publisher.publish(mixed())
        assert not (tmp_path / "publisher.json").exists()
        assert type(Subscriber(tmp_path).update(mixed(), np.int64(1))) is int

    def test_a_dead_one_is_outwaited_and_stays_out(self, tmp_path, publisher_of):
        stalled, model = publisher_of(tmp_path, lease=0), mixed()
        advance(stalled, model, 2)
        lease = json.loads((tmp_path / "publisher.json").read_text())
        (tmp_path / "publisher.json").write_bytes(
            seal({"id": lease["id"], "beat": 0, "lease_ms": 300})
        )
        (tmp_path / "latest.json").unlink()
        with Publisher(tmp_path) as restarted:
            assert advance(restarted, model, 2) == 4
        for _ in range(2):
            with pytest.raises(ConflictError, match="taken over"):
                stalled.publish(model)
        assert versions_in(tmp_path) == versions_in(tmp_path, "data") == [1, 2, 3, 4]

    def test_a_late_renewal_does_not_unseat_the_successor(self, server, publisher_of):
        url, model = server.url("run"), mixed()
        stalled = publisher_of(url, lease=0.2)
        successor = publisher_of(url, client=objlane.Client())
        held, has_taken_over, has_arrived = (threading.Event() for _ in range(3))

        def hold_up(_request, serve):
            held.set()
            has_taken_over.wait(60)
            try:
                return serve()
            finally:
                has_arrived.set()

        stalled.publish(model)
        server.on("PutObject", hold_up, times=1, when=lambda r: "publisher.json" in r.key)
        assert held.wait(60)
        assert advance(successor, model) == 2
        has_taken_over.set()
        assert has_arrived.wait(60)
        assert advance(successor, model) == 3
        with pytest.raises(ConflictError, match="taken over"):
            stalled.publish(model)

    def test_of_two_that_take_over_at_once_one_is_refused(self, server, publisher_of):
        url, model = server.url("run"), mixed()
        publisher_of(url, lease=0).publish(model)
        slow, quick = publisher_of(url), publisher_of(url, client=objlane.Client())

        def overtake(_request, serve):
            quick.publish(model)
            return serve()

        server.on("PutObject", overtake, times=1)
        with pytest.raises(ConflictError, match="just started"):
            slow.publish(model)
        assert advance(quick, model) == 3

    @pytest.mark.parametrize("fault", [faults.error(501, "NotImplemented"), faults.lose_reply])
    def test_trouble_with_the_put_that_takes_over(self, server, publisher_of, fault):
        url, model = server.url("run"), mixed()
        publisher_of(url, lease=0).publish(model)
        server.on("PutObject", fault, times=1, when=lambda r: "if-match" in r.headers)
        assert publisher_of(url, client=objlane.Client()).publish(model) == 2

    @staticmethod
    def race(server, publisher_of, serve_first):
        """Another takes over and publishes after the first has last looked at the lease."""
        url, model, other = server.url("run"), mixed(), mixed(seed=3)
        first = publisher_of(url, lease=0)
        second = publisher_of(url, lease=0, client=objlane.Client())
        first.publish(model)

        def overtake(request, serve):
            second.publish(other)
            return serve_first(request, serve)

        server.on("PutObject", overtake, times=1, when=lambda request: "versions/" in request.key)
        return url, first, model, second, other

    def test_the_manifest_decides_a_race(self, server, publisher_of):
        url, first, model, _, other = self.race(server, publisher_of, lambda _, serve: serve())
        with pytest.raises(ConflictError, match="version 2 was published meanwhile"):
            advance(first, model)
        assert Subscriber(url).update(model) == 2
        assert raw(model) == raw(other)

    def test_a_race_on_a_store_that_ignores_conditions(self, server, publisher_of):
        ignore = faults.ignore("if-none-match")
        url, first, model, second, other = self.race(server, publisher_of, ignore)
        subscriber, served = Subscriber(url), mixed(seed=1)
        assert advance(first, model) == subscriber.update(served) == 2
        assert raw(served) == raw(model)
        assert advance(second, other) == subscriber.update(served) == 3
        assert raw(served) == raw(other)
        with pytest.raises(ConflictError):
            advance(first, model)

    @pytest.mark.parametrize("fault", [faults.error(501, "NotImplemented"), faults.lose_reply])
    def test_trouble_with_create_only_puts(self, server, publisher_of, fault):
        server.on(
            "PutObject", fault, when=lambda r: "if-none-match" in r.headers and "data/" not in r.key
        )
        model, served = mixed(), mixed(seed=1)
        publisher = publisher_of(server.url("run"), client=objlane.Client(max_attempts=1))
        assert advance(publisher, model, 2) == Subscriber(server.url("run")).update(served) == 2
        assert raw(served) == raw(model)


def test_after_a_failure_comes_an_anchor(server, publisher_of):
    url, model, served = server.url("run"), mixed(), mixed()
    publisher, subscriber = publisher_of(url), Subscriber(url)
    publisher.publish(model)
    subscriber.update(served)
    server.on(
        "PutObject", faults.error(403, "AccessDenied"), times=1, when=lambda r: "data/" in r.key
    )
    with pytest.raises(PermissionError):
        advance(publisher, model)
    assert subscriber.wait(0) is None
    assert advance(publisher, model) == subscriber.update(served) == 2
    assert publisher.last.is_anchor
    assert raw(served) == raw(model)


@pytest.mark.parametrize(
    ("model", "kind", "words"),
    [
        ({}, ValueError, "no tensors"),
        (torch.ones(1), TypeError, "expected a module"),
        ([torch.ones(2)], TypeError, "named_parameters"),
        ({"a": 1}, TypeError, "not a tensor"),
        ({1: torch.ones(1)}, TypeError, "must be a str"),
        ([("a", torch.ones(1)), ("a", torch.ones(1))], ValueError, "two tensors"),
        ({"a": torch.ones(1, device="meta")}, ValueError, "meta"),
        ({"a": torch.ones(1).to_sparse()}, ValueError, "sparse"),
        ({"a": torch.ones(1, dtype=torch.complex128)}, ValueError, "safetensors lacks"),
    ],
)
def test_wrong_models(tmp_path, model, kind, words):
    with pytest.raises(kind, match=words):
        Publisher(tmp_path).publish(model)
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    "setting",
    [
        {"anchor_every": 0},
        {"keep": 0},
        {"dtype": torch.int8},
        {"previous": "gpu"},
        {"coding": "xor"},
        {"lease": -1},
    ],
)
def test_wrong_settings(tmp_path, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        Publisher(tmp_path, **setting)
