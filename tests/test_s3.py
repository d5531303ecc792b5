"""Input, scratch data and result on an S3 server, with a scheduler and workers that share no folder."""

import io
import json
import logging
import os
import subprocess
import threading
import uuid

import numpy as np
import pytest
import s3fs
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server

from rmlop_dask import InputError, StoreError, open_result
from rmlop_dask.io.common.files import File

SECRET = "dummy-secret-that-must-not-leak"


class Server:
    """moto's S3 on loopback, which notes each request, and fails those that `fault` gives a status for."""

    def __init__(self):
        self.app, self.requests, self.fault = DomainDispatcherApplication(create_backend_app), [], None
        self.http = make_server("127.0.0.1", 0, self, threaded=True)
        self.options = {
            "endpoint_url": f"http://127.0.0.1:{self.http.port}",
            "key": "dummy-key",
            "secret": SECRET,
            "client_kwargs": {"region_name": "eu-west-1"},
        }

    def __call__(self, environ, start_response):
        self.requests.append(request := (environ["REQUEST_METHOD"], environ["PATH_INFO"]))
        if not (fault := self.fault and self.fault(*request)):
            return self.app(environ, start_response)
        environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        start_response(fault, [("Content-Type", "application/xml")])
        return [f"<Error><Code>{fault[4:]}</Code><Message>{fault[4:]}</Message></Error>".encode()]


@pytest.fixture(scope="module")
def server():
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = Server()
    thread = threading.Thread(target=server.http.serve_forever)
    thread.start()
    yield server
    server.http.shutdown()
    thread.join()
    server.http.server_close()


@pytest.fixture
def s3(server):
    server.fault = None
    return s3fs.S3FileSystem(**server.options, use_listings_cache=False)


@pytest.fixture
def bucket(s3, job):
    s3.mkdir(name := uuid.uuid4().hex)
    np.save(stream := io.BytesIO(), job.points)
    s3.pipe_file(f"{name}/in.npy", stream.getvalue())
    return f"s3://{name}"


def names(s3, bucket):
    return [name.rpartition("/")[2] for name in s3.ls(bucket)]


def test_the_command_runs_on_real_processes_through_transient_errors(
    job, server, s3, bucket, tmp_path, spawn, wait_for
):
    def alone(name, *arguments):
        (home := tmp_path / name).mkdir()
        env = os.environ | {"TMPDIR": str(home)}
        return spawn(*arguments, cwd=home, env=env, stdout=subprocess.PIPE, stderr=log)

    failed = set()

    def flaky(method, path):
        kind = method, path.partition("/rmlop-")[2].split("/")[2:3] == ["step"]
        if "/rmlop-" in path and kind not in failed:
            failed.add(kind)
            return "503 SlowDown" if kind[1] else "500 InternalError"

    (tmp_path / "s3.json").write_text(json.dumps(server.options))
    with (tmp_path / "log").open("w") as log:
        loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0", "--no-dashboard"]
        alone("scheduler", "dask", "scheduler", *loopback, "--port", 0, "--scheduler-file", "at.json")
        wait_for(lambda: (at := tmp_path / "scheduler/at.json").exists() and at.read_text().endswith("}"))
        address = json.loads((tmp_path / "scheduler/at.json").read_text())["address"]
        for name in ("first", "second"):
            alone(name, "dask", "worker", address, *loopback, "--nthreads", 1, "--no-nanny")
        wait_for(lambda: (tmp_path / "log").read_text().count("Registered to") == 2)
        server.fault = flaky
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in job.options.items()]
        flags += ["--scheduler", address, "--storage-options", tmp_path / "s3.json"]
        command = alone("user", "rmlop_dask", "repair", f"{bucket}/in.npy", f"{bucket}/out.zarr", *flags)
        printed = command.communicate()[0] + (tmp_path / "log").read_text()
    assert command.returncode == 0, printed
    assert {("PUT", True), ("GET", True), ("PUT", False), ("GET", False)} <= failed
    assert SECRET not in printed
    job.check(open_result(f"{bucket}/out.zarr", server.options))
    assert names(s3, bucket) == ["in.npy", "out.zarr"]
    assert os.listdir(tmp_path / "user") == []


def test_a_step_makes_few_requests_and_a_resume_stores_no_secret(job, server, s3, bucket, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG, "rmlop_dask")
    places = {"store": f"{bucket}/out.zarr", "scratch": f"{bucket}/fast", "storage_options": server.options}
    marks = []

    def count(step):
        """Step 2 finds nothing in the cache."""
        marks.append(len(server.requests))
        monkeypatch.undo()
        if step.number == 1:
            monkeypatch.setattr("rmlop_dask.io.scratch.scratch._CACHE.get", lambda key: None)

    job.interrupt("lift", **places, callback=count)
    # With no cache, a chunk reads its field, its own points and each neighbour's, and writes its own.
    chunks = job.expected.estimates["chunks"]
    assert marks[2] - marks[1] <= chunks * (chunks + 5) + 20
    assert np.diff(marks).min() <= chunks + 20
    assert not any(SECRET.encode() in content for content in s3.cat(s3.find(bucket)).values())
    with pytest.raises(StoreError, match="unfinished"):
        open_result(places["store"], server.options)
    job.check(result := job.run(**places))
    assert SECRET not in caplog.text + repr(result.summary) + repr(dict(result.points.dask))
    assert names(s3, bucket) == ["in.npy", "out.zarr"]


def test_a_publication_that_breaks_leaves_a_whole_result_and_is_completed(job, server, s3, bucket):
    places = {"store": f"{bucket}/out.zarr", "storage_options": server.options}
    job.run(n_points=500).save(places["store"], storage_options=server.options)
    server.fault = lambda method, path: method == "PUT" and "/out.zarr/tau/" in path and "403 AccessDenied"
    with pytest.raises(StoreError, match=r"cannot write s3://.*AccessDenied"):
        job.run(**places, force=True)
    server.fault = None
    with pytest.raises(StoreError, match="unfinished, in stage 'publish'"):
        open_result(places["store"], server.options)
    job.check(open_result(f"s3://{s3.glob(f'{bucket}/out.zarr.partial/*/result')[0]}", server.options))
    job.check(job.run(**places))
    assert names(s3, bucket) == ["in.npy", "out.zarr"]


def test_the_rules_for_outputs_hold_for_urls(job, server, s3, bucket):
    s3.pipe_file(f"{bucket}/mine.zarr/notes.txt", b"mine")
    options = {"storage_options": server.options, "force": True}
    with pytest.raises(InputError, match="not a result"):
        job.run(store=f"{bucket}/mine.zarr", **options)
    with pytest.raises(InputError, match="inside the input"):
        job.run(f"{bucket}/in.npy", store=f"{bucket}/in.npy", **options)
    with pytest.raises(StoreError, match="cannot write in s3://no-such-bucket"):
        job.run(store="s3://no-such-bucket/out.zarr", **options)
    job.run(store=f"{bucket}/out.npy", **options)
    assert np.array_equal(np.load(io.BytesIO(s3.cat(f"{bucket}/out.npy"))), job.expected.points)
    assert names(s3, bucket) == ["in.npy", "mine.zarr", "out.npy"]


def test_brackets_in_a_name_are_no_pattern(job, server, s3, bucket):
    secrets = {"storage_options": server.options}
    for suffix in ".zarr", ".npy":
        job.expected.save(f"{bucket}/scan1{suffix}", **secrets)
    before = s3.find(bucket)
    for force in False, True:
        for suffix in ".zarr", ".npy":
            job.expected.save(f"{bucket}/scan[1]{suffix}", force=force, **secrets)
    job.check(open_result(f"{bucket}/scan[1].zarr", server.options))
    assert [name for name in s3.find(bucket) if "[" not in name] == before
    assert not [name for name in s3.find(bucket) if "partial" in name]
    assert [file.path for file in File.at(f"{bucket}/scan[1].npy", server.options).matches()] == [
        f"{bucket}/scan[1].npy"
    ]


def test_a_tile_that_another_client_added_is_seen(server, s3, bucket):
    for count in 1, 2:
        s3.pipe_file(f"{bucket}/tiles[a]/{count}.npy", b"tile")
        assert len(File.at(f"{bucket}/tiles[a]/*.npy", server.options).matches()) == count


def test_the_parts_of_a_killed_upload_are_removed(job, server, s3, bucket):
    name = bucket.removeprefix("s3://")
    for key in "out.npy", "out.npy.theirs":
        s3.call_s3("create_multipart_upload", Bucket=name, Key=key)
    job.expected.save(f"{bucket}/out.npy", storage_options=server.options)
    assert [upload["Key"] for upload in s3.list_multipart_uploads(name)] == ["out.npy.theirs"]
    assert np.array_equal(np.load(io.BytesIO(s3.cat_file(f"{name}/out.npy"))), job.expected.points)
