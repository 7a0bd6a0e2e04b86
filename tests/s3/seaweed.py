"""A real S3 server, SeaweedFS, on loopback. The first use installs it with micromamba.

`python -m tests.s3.seaweed COMMAND...` runs a command with one that has the bucket `lab`.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from sim_core.child_process import Tethered, free_port
from tests.support.command import wait_until

BUCKET = "lab"
KEY_ID, SECRET = "AKTEST7B1E9D3C5A8F", "secret-2e6d4c0b7b1e9d3c5a8f"
READER_ID = "AKREADER4C0B7B1E9D"


def installed():
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "simsweep-seaweedfs"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (cache / "env/installed").exists():
            assert shutil.which("micromamba"), "micromamba is needed to get SeaweedFS."
            shutil.rmtree(cache / "env", ignore_errors=True)
            create = ["micromamba", "create", "--quiet", "-y", "-p", cache / "env"]
            subprocess.run([*create, "-c", "conda-forge", "seaweedfs>=4.18"], check=True)
            (cache / "env/installed").touch()
    return cache / "env/bin/weed"


class Seaweed:
    def __init__(self, folder):
        ports = set()
        while len(ports) < 8:
            ports.add(free_port())
        kinds = [f"{s}.port{g}" for s in ("master", "volume", "filer", "s3") for g in ("", ".grpc")]
        port_of = dict(zip(kinds, ports, strict=True))
        self.url = f"http://127.0.0.1:{port_of['s3.port']}"
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": may}
            for key, may in [(KEY_ID, ["Admin"]), (READER_ID, ["Read", "List"])]
        ]
        (folder / "s3.json").write_text(json.dumps({"identities": identities}))
        command = [
            *[str(installed()), "server", "-s3", "-s3.config=s3.json", "-dir=."],
            *["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"],
            *["-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"],
            *["-master.volumeSizeLimitMB=1000", "-volume.max=20", "-volume.minFreeSpace=0"],
            *["-master.raftHashicorp", "-master.electionTimeout=1s"],
            *(f"-{kind}={port}" for kind, port in port_of.items()),
        ]
        self._log = folder / "log"
        env = {"HOME": str(folder), "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        self._ports = ports
        with self._log.open("wb") as log:
            self._server = Tethered(command, env=env, output=log, cwd=folder)
        self.client = boto3.session.Session(KEY_ID, SECRET, region_name="us-east-1").client(
            "s3",
            endpoint_url=self.url,
            config=Config(retries={"total_max_attempts": 1}, defaults_mode="standard"),
        )
        wait_until(self._takes_objects, 120)

    def wait_until_warm(self):
        """After its first write, it holds up all others until it is 15 s old."""
        wait_until(self._takes_objects, 120)

    def new_out(self):
        return f"s3://{BUCKET}/{uuid.uuid4().hex[:8]}/out"

    def objects(self, out):
        """Return everything under an address, by name, without going through simsweep."""
        return {name: self._get(out, name) for name in self._listing(out)}

    def upload(self, files, out):
        """Make an address hold just `files`, which are contents by name."""
        there = self._listing(out)
        for name in there.keys() - files.keys():
            self.client.delete_object(Bucket=BUCKET, Key=_key(out, name))
        for name, content in files.items():
            if there.get(name) != _etag(content):
                self.client.put_object(Bucket=BUCKET, Key=_key(out, name), Body=content)

    def download(self, out, folder):
        """Make a local folder hold just what an address does, touching only what differs."""
        there, here = self._listing(out), files_in(folder)
        for name in here.keys() - there.keys():
            (folder / name).unlink()
        for name, etag in there.items():
            if name not in here or _etag(here[name]) != etag:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (folder / name).write_bytes(self._get(out, name))
        return folder

    def close(self):
        self._server.close()
        for port in self._ports:
            for socket in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                socket.unlink()

    def _listing(self, out):
        prefix = _key(out, "")
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        entries = (entry for page in pages for entry in page.get("Contents", ()))
        return {entry["Key"].removeprefix(prefix): entry["ETag"] for entry in entries}

    def _get(self, out, name):
        return self.client.get_object(Bucket=BUCKET, Key=_key(out, name))["Body"].read()

    def _takes_objects(self):
        assert self._server.alive, self._log.read_text()
        with contextlib.suppress(BotoCoreError, ClientError):
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket=BUCKET)
            return self.client.put_object(
                Bucket=BUCKET, Key=uuid.uuid4().hex, Body=b"x" * 10_000, IfNoneMatch="*"
            )


def files_in(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}


def point_boto_at(url, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in settings_for(url).items():
        monkeypatch.setenv(name, value)


def settings_for(url):
    """Return the variables that point boto3 at a server, and at nothing of the user's own."""
    return {
        "AWS_ENDPOINT_URL": url,
        "AWS_ACCESS_KEY_ID": KEY_ID,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        **dict.fromkeys(
            ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"), os.devnull
        ),
    }


def _key(out, name):
    return f"{out.removeprefix(f's3://{BUCKET}/')}/{name}"


def _etag(content):
    return f'"{hashlib.md5(content).hexdigest()}"'


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data, contextlib.closing(Seaweed(Path(data))) as server:
        server.wait_until_warm()
        others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
        sys.exit(subprocess.call(sys.argv[1:], env=others | settings_for(server.url)))
