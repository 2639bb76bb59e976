"""The rows in which objlane, on its defaults and from Python, meets other people's tools."""

import base64
import functools
import mmap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from driver.contenders import Objlane
from driver.model import MIB, Job, Measurement, Target
from driver.origins import SMALL_SIZE, Origins, run
from driver.rows import Bench

from . import tasks
from .catalog import AWS, KVIKIO, PEERS, S5CMD_FILES
from .contest import Contest, Course
from .processes import Workers

SWEEP_SHARE = 4  # settings are tried on a job so many times smaller
SERIAL_SHARE = 64  # the same, for one request at a time where requests stall


@functools.cache
def workers_of(origins: Origins) -> Workers:
    return Workers(origins.stack)


def finish_shard(folder: Path, shard: tasks.Piece) -> None:
    """Adds the header, and the checksum that the origins send so that objlane pays to verify."""
    import objlane

    path = folder / shard.path
    path.with_suffix(".crc").unlink()
    path.with_suffix("").rename(path)
    with path.open("r+b") as file:
        file.write(tasks.shard_header(shard))
    with objlane.Client() as client:
        room = mmap.mmap(-1, path.stat().st_size, mmap.MAP_PRIVATE)
        room.madvise(mmap.MADV_HUGEPAGE)
        crc = client.get(path, room, checksum="crc64nvme").checksum_value or 0
    Path(f"{path}.crc").write_bytes(base64.b64encode(crc.to_bytes(8, "big")))


@functools.cache
def model(origins: Origins, share: int) -> Path:
    """The task of loading a model of that share of the size, which is in data/models."""
    prefix = f"data/models/{share}"
    shard_size = max(origins.plan.size // tasks.SHARDS // share // MIB, 1) * MIB
    shards = tasks.model_shards(prefix, shard_size)
    (origins.folder / prefix).mkdir(parents=True, exist_ok=True)
    origins.make(origins.folder / prefix, shard_size, tasks.SHARDS)
    with ThreadPoolExecutor() as pool:
        list(pool.map(functools.partial(finish_shard, origins.folder), shards))
    (origins.folder / prefix / tasks.INDEX).write_text(tasks.model_index(shards))
    return tasks.write_task(origins.folder / f"model-{share}.task", shards)


def prepare_models(bench: Bench) -> str:
    """Returns the folder of the full model. PyTorch is imported meanwhile."""
    workers_of(bench.origins)
    for share in (1, SWEEP_SHARE):
        model(bench.origins, share)
    return "data/models/1"


def hold(bench: Bench, course: Course) -> None:
    contest = Contest(
        bench.plan, bench.row, course, workers_of(bench.origins), bench.origins.folder
    )
    if course.job.verb == "get":
        contest.warm_origin()
    contest.enter_objlane()
    if course.shape != "model":
        from_c = Objlane(bench.plan, course.job)
        with from_c.started():
            measurement = bench.first_run(from_c, "objlane, from C", {})
            measurement.samples = [from_c.run({}) for _ in range(bench.plan.runs)]
            if course.check:
                bench.check_upload(from_c)
    for peer in PEERS:
        is_able = course.kind in peer.tunings and (course.shape != "ranges" or peer != S5CMD_FILES)
        if is_able and (not bench.plan.peers or peer.name.lower().startswith(bench.plan.peers)):
            contest.enter(peer)
            bench.save()
    contest.hold_final()
    most = max((each.median("bytes") for each in bench.row.measurements), default=0)
    for each in bench.row.measurements:
        if each.median("bytes") < most / 2:
            bench.row.notes.append(
                f"{each.name}: on {each.median('bytes') / MIB:.0f} MiB, for time"
            )


def load_model(bench: Bench, kind: str, endpoint: str, ca_bundle: str = "") -> None:
    full, sweep, serial = (
        model(bench.origins, share)
        for share in ((1, 1, SERIAL_SHARE) if kind == "cloud" else (1, SWEEP_SHARE, SWEEP_SHARE))
    )
    hold(bench, Course("model", kind, Job("get", "", 0, endpoint, ca_bundle), full, sweep, serial))


def move_many(bench: Bench, shape: str, job: Job, pieces: list[tasks.Piece]) -> None:
    stem = bench.origins.folder / bench.row.name
    few = pieces[: max(len(pieces) // SWEEP_SHARE, 1)]
    full = tasks.write_task(stem.with_suffix(".full"), pieces)
    sweep = tasks.write_task(stem.with_suffix(".sweep"), few)
    if job.verb == "get":
        fewest = pieces[: max(len(pieces) // SERIAL_SHARE, 1)] if shape == "ranges" else few
        serial = tasks.write_task(stem.with_suffix(".serial"), fewest)
        hold(bench, Course(shape, "small", job, full, sweep, serial))
        return
    source = bench.origins.small.replace("data", "check")
    check = tasks.write_task(stem, tasks.small_objects(source, SMALL_SIZE, len(few)))
    hold(bench, Course(shape, "put", job, full, sweep, sweep, check))


def split(bench: Bench) -> tuple[list[Measurement], list[Measurement]]:
    """objlane's measurements, and the peers'."""
    every = bench.row.measurements
    ours = [each for each in every if each.name.startswith("objlane")]
    return ours, [each for each in every if each not in ours]


def lead(bench: Bench, over: str, times: float, *, start: str = "", end: str = "") -> None:
    """Holds objlane to `times` the fastest of the peers whose names start and end so."""
    ours, theirs = split(bench)
    chosen = [each for each in theirs if each.name.startswith(start) and each.name.endswith(end)]
    for each in ours if chosen else []:
        fastest = max(chosen, key=lambda peer: peer.rate)
        bench.at_least(f"{each.name} / {over}", each, fastest, times)


def least_cpu(bench: Bench) -> None:
    ours, theirs = split(bench)
    for each in ours if theirs else []:
        share = each.cpu_per_gb / min(peer.cpu_per_gb for peer in theirs)
        bench.row.targets.append(Target(f"{each.name} / least CPU", share, at_most=1))


def peers_nginx(bench: Bench) -> None:
    """a model from nginx"""
    load_model(bench, "fast", bench.origins.nginx(prepare_models(bench)))
    lead(bench, "best defaults", 2, end="defaults")
    lead(bench, "best peer", 1)
    lead(bench, "best aws-c-s3", 3, start=AWS.name)
    least_cpu(bench)


def peers_tls(bench: Bench) -> None:
    """a model from nginx with TLS"""
    certificate = bench.origins.certificate
    load_model(bench, "fast", bench.origins.nginx(prepare_models(bench), certificate), certificate)
    lead(bench, "best defaults", 2, end="defaults")
    lead(bench, "best peer", 1)
    least_cpu(bench)


def peers_minio(bench: Bench) -> None:
    """a model from MinIO"""
    prepare_models(bench)
    with bench.origins.minio() as server:
        program, to = bench.plan.programs.parent / "objlane", ("--endpoint-url", server.endpoint)
        run(program, "mb", "s3://data", *to)
        run(program, "cp", "-r", bench.origins.data / "models", "s3://data/models/", *to)
        load_model(bench, "fast", server.endpoint)
    lead(bench, "best peer", 1)
    least_cpu(bench)


def peers_cloud(bench: Bench) -> None:
    """a model from a cloud-like origin"""
    prepare_models(bench)
    load_model(bench, "cloud", bench.origins.cloud)
    lead(bench, "best peer", 1.5)
    least_cpu(bench)


def peers_file(bench: Bench) -> None:
    """a model from files in memory"""
    prepare_models(bench)
    load_model(bench, "file", "")
    lead(bench, "best peer", 1)
    least_cpu(bench)


def move_objects(bench: Bench, job: Job) -> None:
    move_many(bench, "objects", job, tasks.small_objects(job.path, job.size, job.objects))
    lead(bench, "best peer", 2)
    least_cpu(bench)


def peers_objects(bench: Bench) -> None:
    """objects of 256 KiB from nginx"""
    workers_of(bench.origins)
    move_objects(bench, bench.small("get", bench.origins.nginx(bench.origins.small)))


def peers_objects_put(bench: Bench) -> None:
    """objects of 256 KiB to a server that discards"""
    workers_of(bench.origins)
    move_objects(bench, bench.small("put", bench.origins.fast))


def peers_ranges(bench: Bench) -> None:
    """scattered ranges of 4 to 256 KiB from nginx"""
    workers_of(bench.origins)
    job = bench.scattered(bench.origins.nginx(bench.origins.large))
    move_many(bench, "ranges", job, tasks.scattered_ranges(job.path, job.size, job.ranges))
    lead(bench, "best KvikIO", 3, start=KVIKIO.name)
    least_cpu(bench)


PEER_ROWS = [peers_nginx, peers_tls, peers_cloud, peers_objects, peers_ranges]
PEER_ROWS += [peers_objects_put, peers_minio, peers_file]
