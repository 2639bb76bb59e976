"""boot.py GUEST BUILD [PATTERN]: runs guest-job.sh in QEMU, with MinIO on this side of it."""

import json
import os
import subprocess
import sys
import threading
from pathlib import Path

from support import servers

BUCKET = "rdma"
PATIENCE_SECONDS = 900


def make_public_bucket(server):
    """The gateway has no keys, and hipobj-rc-v2 makes it send requests of its own."""
    statement = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": "s3:*",
        "Resource": [f"arn:aws:s3:::{BUCKET}", f"arn:aws:s3:::{BUCKET}/*"],
    }
    client = server.boto3()
    client.create_bucket(Bucket=BUCKET)
    policy = {"Version": "2012-10-17", "Statement": [statement]}
    client.put_bucket_policy(Bucket=BUCKET, Policy=json.dumps(policy))


def qemu_command(guest, variables):
    root = guest / "root"
    assignments = " ".join(f'{name}="{value}"' for name, value in variables.items())
    options = {
        "-accel": "tcg",
        "-cpu": "max",
        "-smp": "2",
        "-m": "1024",
        "-display": "none",
        "-serial": "stdio",
        "-kernel": guest / "vmlinuz",
        "-initrd": guest / "initial.cpio",
        "-append": f"console=ttyS0 quiet loglevel=1 panic=-1 mitigations=off {assignments}",
        "-netdev": "user,id=host,ipv6=off",
        "-device": "virtio-net-pci,netdev=host,romfile=",
        "-virtfs": "local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap",
    }
    command = [root / "usr/bin/qemu-system-x86_64", "-nodefaults", "-no-reboot"]
    command += ["-L", root / "usr/share/qemu", "-L", root / "usr/share/seabios"]
    return command + [word for pair in options.items() for word in pair]


def boot(guest, variables):
    """Shows the guest's console, and returns whether its job succeeded."""
    libraries = guest / "root/usr/lib/x86_64-linux-gnu"
    environment = {
        "LD_LIBRARY_PATH": f"{libraries}:{guest}/root/lib/x86_64-linux-gnu",
        "QEMU_MODULE_DIR": f"{libraries}/qemu",
    }
    passed = False
    with subprocess.Popen(
        qemu_command(guest, variables),
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        errors="replace",
    ) as qemu:
        watchdog = threading.Timer(PATIENCE_SECONDS, qemu.kill)
        watchdog.start()
        try:
            for line in qemu.stdout:
                if not line.startswith("[ RUN "):
                    print(line, end="", flush=True)
                passed |= line.strip() == "guest: exit status 0"
        finally:
            watchdog.cancel()
            qemu.kill()
    return passed


def main(guest, build, pattern="*"):
    with servers.minio() as minio:
        make_public_bucket(minio)
        variables = {
            "JOB": Path(__file__).resolve().with_name("guest-job.sh"),
            "GUEST": Path(guest).resolve(),
            "BUILD": Path(build).resolve(),
            "CASES": pattern,
            "STORE_PORT": minio.port,
        }
        variables |= {k: v for k, v in minio.environment.items() if k != "AWS_ENDPOINT_URL"}
        return 0 if boot(Path(guest).resolve(), variables) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
