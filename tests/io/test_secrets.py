"""A URL's password and signature, and the storage options, reach the file system and nothing else."""

import io
import logging

import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import rmlop_dask as rmlop
from rmlop_dask.cli import main
from rmlop_dask.io.common.files import File

OPTIONS = ["--storage-options", '{"token": "SECRET-option"}', "--n-points", "300", "--max-steps", "1"]


class Vault(MemoryFileSystem):
    """Files in memory, whose errors quote all that they were given."""

    protocol = "vault"

    @classmethod
    def _strip_protocol(cls, path):
        return "/" + path.rpartition("@")[2].removeprefix("vault://").partition("?")[0].strip("/")

    def _open(self, path, mode="rb", **options):
        if "locked" in path and mode == "rb":
            raise PermissionError(f"403 for {url('locked.npy')}, as me:SECRET-word with {self.storage_options}")
        return super()._open(path, mode, **options)


def url(name, query="?signature=SECRET-query"):
    return f"vault://me:SECRET-word@host/{name}{query}"


@pytest.fixture
def vault(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    caplog.set_level(logging.DEBUG, "rmlop_dask")
    fsspec.register_implementation("vault", Vault, clobber=True)
    np.save(stream := io.BytesIO(), rmlop.datasets.sphere(900).points)
    (store := Vault()).pipe({"host/scan.npy": stream.getvalue(), "host/locked.npy": b"?"})
    yield store
    store.rm("host", recursive=True)


def test_no_command_prints_logs_or_stores_a_secret(vault, tmp_path, capsys, caplog):
    stored = url("out.zarr", "")
    commands = [
        (0, "repair", url("scan.npy"), "out.zarr", "--report", "out.html", "--json", *OPTIONS),
        (0, "repair", url("scan.npy"), stored, "--scratch", url("scratch", ""), *OPTIONS),
        (1, "repair", url("scan.npy"), stored, *OPTIONS),
        (1, "repair", url("locked.npy"), "other.npy", *OPTIONS),
        (1, "repair", url("none.npy"), "other.npy", *OPTIONS),
        (1, "batch", url("scan.npy"), url("locked.npy"), "--out-dir", url("batch", ""), "--json", *OPTIONS),
        (0, "project", stored, url("scan.npy"), "projected.parquet", *OPTIONS[:2]),
        (0, "info", stored, *OPTIONS[:2]),
        (1, "info", url("none.zarr"), *OPTIONS[:2]),
    ]
    for status, *arguments in commands:
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        assert ended.value.code == status, capsys.readouterr().err

    def press(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rmlop.repair(url("scan.npy"), [], 300, store="cut.zarr", scratch=url("scratch", ""), callback=press)
    assert (tmp_path / "cut.zarr.partial/run.json").exists()
    printed = "".join(capsys.readouterr())
    assert "vault://host/locked.npy: cannot be read: 403" in printed
    assert "SECRET" not in printed + caplog.text
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} | vault.cat(vault.find("host"))
    assert [name for name, content in files.items() if b"SECRET" in content or "SECRET" in str(name)] == []


@pytest.mark.parametrize(
    ("given", "shown"),
    [
        ("s3://KEY:SE/CR+ET@bucket/a.laz", "s3://bucket/a.laz"),
        ("https://TOKEN@host/a.laz?sig=SECRET", "https://host/a.laz"),
        ("ftp://me@mail:SE@CRET@host:21/a.laz", "ftp://host:21/a.laz"),
        ("zip://a.laz::sftp://me:SECRET@host/all.zip", "zip://a.laz::sftp://host/all.zip"),
        ("https://host:8000/tiles/a@2x.laz", "https://host:8000/tiles/a@2x.laz"),
    ],
)
def test_a_url_is_shown_without_its_secrets(given, shown):
    assert str(File.at(given)) == repr(File.at(given)) == shown
