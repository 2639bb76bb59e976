"""The format against its page and its golden folders, and manifests that are not what it says."""

import copy
import errno
import json
import random
import shutil

import pytest

from objlane import CorruptError
from objlane.torch.updates import Publisher, Subscriber
from objlane.torch.updates._manifest import seal
from updates import make_golden, reference
from updates.make_golden import CODINGS, GOLDEN, weights
from updates.weights import mixed, raw, step

each_coding = pytest.mark.parametrize("coding", CODINGS)


@each_coding
def test_golden_folders_are_followed(coding):
    subscriber, model = Subscriber(GOLDEN / f"v1-{coding}"), weights(9)
    for version in (1, 2, 3, 2):
        assert subscriber.update(model, version) == version
        assert raw(model) == raw(weights(version))


def test_the_golden_folder_of_two_ranks_is_followed_and_continued(tmp_path):
    folder = shutil.copytree(GOLDEN / "v1-shards", tmp_path / "run")
    assert list(reference.follow(folder, set())) == [raw(weights(each)) for each in (3, 4, 5)]
    subscriber, model = Subscriber(folder), weights(9)
    for version in (5, 3, 4, 5):
        assert subscriber.update(model, version) == version
        assert raw(model) == raw(weights(version))
    with Publisher(folder) as publisher:
        assert publisher.publish(weights(6)) == subscriber.update(model) == 6


@each_coding
def test_the_page_describes_the_golden_folders(coding):
    seen = set()
    versions = list(reference.follow(GOLDEN / f"v1-{coding}", seen))
    assert versions == [raw(weights(version)) for version in (1, 2, 3)]
    codes = range(4) if coding == "differences" else [3]
    assert seen == {"whole", "coded", "unchanged", *((w, c) for w in (1, 2, 4) for c in codes)}


@each_coding
def test_the_same_changes_are_still_written(coding, tmp_path):
    make_golden.write(tmp_path, coding)
    ours, golden = (
        [path.read_bytes() for path in sorted(folder.rglob("*.olchanges"))]
        for folder in (tmp_path, GOLDEN / f"v1-{coding}")
    )
    assert len(golden) == 2
    assert ours == golden


@each_coding
def test_the_page_describes_what_is_published(coding, tmp_path):
    model, published = mixed(), []
    with Publisher(tmp_path, anchor_every=3, coding=coding) as publisher:
        for share in (0, 0.001, 0, 0.02, 0.4):
            step(model, share)
            publisher.publish(model)
            published.append(raw(model))
    assert list(reference.follow(tmp_path, set())) == published


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(GOLDEN / "v1-differences", tmp_path / "run")


def fields_of(path):
    return {name: value for name, value in json.loads(path.read_text()).items() if name != "crc32"}


def test_a_later_format_is_named(folder):
    path = folder / "versions/0000000003.json"
    path.write_bytes(seal(fields_of(path) | {"format": 2}))
    with pytest.raises(OSError, match=r"0000000003\.json: it has format 2") as caught:
        Subscriber(folder).update(weights(9))
    assert caught.value.errno == errno.ENOTSUP


@pytest.mark.parametrize("name", ["latest.json", "versions/0000000003.json"])
def test_a_publisher_leaves_a_later_format_alone(folder, name):
    (folder / name).write_bytes(seal(fields_of(folder / name) | {"format": 2}))
    before = sorted(folder.rglob("*"))
    with Publisher(folder, keep=1) as publisher, pytest.raises(OSError, match="upgrade objlane"):
        publisher.publish(weights(4))
    assert sorted(folder.rglob("*")) == before


def places_in(value):
    if isinstance(value, (dict, list)):
        for key in list(value) if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def test_manifests_with_true_crcs_and_wrong_contents(folder):
    """Each gives the published weights, or an error of a kind that is documented."""
    odd = [None, True, -1, 0, 1, 2, 2**40, 2**70, 1.5, "", "x", "../..", "0" * 16, [], [[]], {}]
    chance, refused, wanted = random.Random(1), 0, raw(weights(3))
    paths = sorted(folder.glob("versions/*"))
    originals = {path: fields_of(path) for path in paths}
    start = weights(9)
    for _ in range(150):
        path = chance.choice(paths)
        fields = copy.deepcopy(originals[path])
        holder, key = chance.choice(list(places_in(fields)))
        if chance.random() < 0.2:
            del holder[key]
        else:
            holder[key] = chance.choice(odd)
        path.write_bytes(seal(fields))
        model = copy.deepcopy(start)
        try:
            Subscriber(folder).update(model, 3)
        except (OSError, ValueError):
            refused += 1
            assert raw(model) == raw(start)
        else:
            assert raw(model) == wanted
        path.write_bytes(seal(originals[path]))
    assert refused > 100


def test_deep_json_is_corrupt(folder):
    path = folder / "versions/0000000003.json"
    rest = b'"a":' + b"[" * 200_000
    path.write_bytes(b'{"crc32":"%08x",' % reference.zlib.crc32(rest) + rest)
    with pytest.raises(CorruptError, match="not JSON"):
        Subscriber(folder).update(weights(9))
