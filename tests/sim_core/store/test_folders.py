"""What every kind of folder promises."""

import errno
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sim_core.errors import InputError
from sim_core.store import layout
from sim_core.store.layout import open_folder
from tests.support.command import everything_in
from tests.support.experiments import model_game

OWNER = """
import sys, time
from sim_core.store import layout, lease
lease.TERM_S = 2.0
with layout.owned(layout.open_folder(sys.argv[1])):
    open("owned", "w").close()
    time.sleep(600)
"""


def test_files_are_read_whole_or_in_part_and_listed_by_level(folder):
    folder.replace("a/b/one", b"old")
    folder.replace("a/b/one", b"0123456789")
    for name in ("a/empty", "a/.hidden", "a-b/x", "a/50% & <é> +"):
        folder.replace(name, b"")
    ranges = [(0, -1), (3, 2), (8, 5), (8, -1), (3, 0), (10, 4)]
    parts = [folder.read("a/b/one", *part) for part in ranges]
    assert parts == [b"0123456789", b"34", b"89", b"89", b"", b""]
    assert folder.read("a/empty", 0, 200) == b""
    assert folder.names("none") == []
    assert folder.names("a") == ["50% & <é> +", "b", "empty"]
    for _ in range(2):
        folder.delete("a/empty")
    with pytest.raises(FileNotFoundError):
        folder.read("a/empty")


def test_of_many_who_create_a_file_at_once_one_succeeds(folder):
    with ThreadPoolExecutor(8) as pool:
        for name in "a" if folder.is_remote else "abcde":  # SeaweedFS has rivals wait long.
            won = list(pool.map(folder.create, [f"log/{name}"] * 8, [b"%d" % n for n in range(8)]))
            assert won.count(True) == 1
            assert folder.read(f"log/{name}") == b"%d" % won.index(True)


def test_there_is_one_owner_at_a_time(folder):
    other = open_folder(folder.root)
    with layout.owned(folder):
        assert layout.is_busy(other)
        with pytest.raises(InputError, match="another sweep is running"), layout.owned(other):
            pass
    assert not layout.is_busy(other)
    with layout.owned(other):
        assert layout.is_busy(folder)


@pytest.mark.slow
def test_the_death_of_its_owner_frees_a_folder(folder, lab, monkeypatch):
    monkeypatch.setattr("sim_core.store.lease.TERM_S", 2.0)
    owner = lab.spawn(sys.executable, "-c", OWNER, folder.root)
    owner.until((lab.folder / "owned").exists)
    owner.process.kill()
    owner.process.wait()
    with layout.owned(folder):
        folder.replace("store/mine", b"")


def failing_with(number):
    def fail(*arguments):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize("kind", ["folder"])
@pytest.mark.parametrize("number", [errno.EXDEV, errno.EPERM], ids=["AFS", "BeeGFS"])
def test_a_file_system_that_links_only_within_a_folder_works(number, server, sweep, monkeypatch):
    usual, link = sweep(model_game(server), out="usual").out, os.link
    monkeypatch.setattr(
        "os.link", lambda a, b: (link if a.parent == b.parent else failing_with(number))(a, b)
    )
    out = sweep(model_game(server)).out
    assert everything_in(out) == everything_in(usual)
    assert not list(out.rglob(".*"))


@pytest.mark.parametrize("kind", ["folder"])
@pytest.mark.parametrize("number", [524, errno.ENOSYS])
@pytest.mark.parametrize(("call", "missing"), [("fcntl.flock", "flock"), ("os.link", "hard links")])
def test_what_a_file_system_lacks_is_named_before_any_call(
    call, missing, number, server, sweep, monkeypatch
):
    monkeypatch.setattr(call, failing_with(number))
    with pytest.raises(InputError, match=f"file system without .*{missing}.*--out"):
        sweep(model_game(server))
    assert not server.seen


def test_other_files_are_left_alone(folder):
    folder.replace("thesis.tex", b"mine")
    with pytest.raises(InputError, match=r"holds other files"), layout.owned(folder):
        pass
    assert folder.read("thesis.tex") == b"mine"


@pytest.mark.parametrize("text", ["s3://lab/a/b", "S3://lab//a/b/", Path("s3://lab/a/b")])
def test_an_address_has_one_spelling(text):
    root = open_folder(text).root
    assert (root, root / "c", root.parent) == ("s3://lab/a/b", "s3://lab/a/b/c", "s3://lab/a")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("s3://", "not the name of a bucket"),
        ("s3://127.0.0.1:8333/lab", "AWS_ENDPOINT_URL"),
        ("s3://id:hunter/2@lab/x", "takes no credentials"),
        ("s3://lab/../x", "cannot hold"),
        ("s3://lab/" + "x" * 701, "limit of 700 bytes"),
        ("https://id:hunter2@example.org/x", "not at https://"),
    ],
)
def test_a_bad_address_is_refused_without_repeating_a_secret(text, cause):
    with pytest.raises(InputError, match=cause) as refusal:
        open_folder(text)
    assert "hunter" not in str(refusal.value)


@given(st.text("ab/.@: \n\ud800", max_size=12))
def test_any_address_is_refused_or_reads_back_as_itself(text):
    try:
        root = open_folder(f"s3://{text}").root
    except InputError:
        return
    assert open_folder(root).root == root
