import contextlib
import itertools
import json
import socket
import sys
import threading
import zipfile

import pytest
from typer.testing import CliRunner

from benchmarks.fake_bucket import FakeBucket
from sim_core.child_process import free_port
from sim_core.errors import InputError, StoreUnwritable
from sim_core.resolve.reading import resolve
from sim_core.store import layout
from sim_core.store.layout import open_folder
from simsweep.cli import app
from tests.s3.seaweed import KEY_ID, READER_ID, SECRET, files_in, point_boto_at
from tests.support.command import digests_in, everything_in, wait_until
from tests.support.experiments import model_game
from tests.support.inline import sweep_plan

OUT = "s3://lab/out"


@pytest.fixture
def faulty(monkeypatch):
    with contextlib.closing(FakeBucket()) as server:
        point_boto_at(server.url, monkeypatch)
        yield server


@pytest.fixture
def plan(server, tmp_path):
    (file := tmp_path / "e.json").write_text(json.dumps(model_game(server)))
    return resolve(file).plan


def refusal(out):
    with pytest.raises(InputError) as error, layout.owned(open_folder(out)):
        pass
    assert SECRET not in str(error.value)
    return str(error.value)


@pytest.mark.parametrize("condition", ["If-None-Match", "If-Match"])
def test_a_server_that_ignores_a_condition_is_refused(condition, faulty):
    faulty.ignored = {condition}
    assert "does not honour conditional writes" in refusal(OUT)
    assert not faulty.objects


@pytest.mark.parametrize("left", [None, b"", b"1 dead 1"], ids=["new", "used", "left locked"])
def test_a_server_that_takes_etags_only_without_quotes_works(left, faulty, plan, monkeypatch):
    monkeypatch.setattr("sim_core.store.lease.TERM_S", 1.0)
    faulty.spell = lambda etag: etag.strip('"')
    if left is not None:
        faulty.objects["out/store/lock"] = (left, 0)
    with layout.owned(open_folder(OUT)):
        first = faulty.objects["out/store/lock"]
        wait_until(lambda: faulty.objects["out/store/lock"] != first, 10)
        assert "another sweep is running" in refusal(OUT)
    assert not layout.is_busy(open_folder(OUT))
    assert sweep_plan(plan, open_folder(OUT)).summary.runs["done"] == 1


def test_a_server_on_which_no_etag_matches_is_refused_and_not_left_locked(faulty):
    faulty.spell = lambda etag: None
    assert "does not honour conditional writes" in refusal(OUT)
    assert not faulty.objects


def test_a_server_on_loopback_is_reached_past_a_proxy(faulty, monkeypatch):
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "")
    assert open_folder(OUT).names("") == []


@pytest.mark.slow
def test_a_server_that_knows_no_conditions_is_refused(faulty):
    faulty.fault = lambda method, key: 501 if method == "PUT" else None
    assert "does not honour conditional writes" in refusal(OUT)


def test_the_metadata_address_is_asked_only_by_choice(faulty, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", faulty.url)
    monkeypatch.setenv("AWS_DEFAULTS_MODE", "auto")
    open_folder(OUT).names("")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "no credentials" in refusal(OUT)
    assert faulty.seen == [("GET", "/lab")]

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
    faulty.fault = lambda method, key: 404
    assert "no credentials" in refusal(OUT)
    assert ("PUT", "/latest/api/token") in faulty.seen


def test_a_missing_boto3_is_named(faulty, monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.config", None)
    assert "pip install boto3" in refusal(OUT)


@pytest.mark.slow
def test_wrong_settings_each_get_one_message(s3, monkeypatch):
    def with_setting(name, value):
        with monkeypatch.context() as patch:
            patch.setenv(name, value)
            return refusal(OUT)

    assert "There is no bucket 'absent'" in refusal("s3://absent/out")
    assert "refuses the credentials" in with_setting("AWS_ACCESS_KEY_ID", "UNKNOWN")
    assert "refuses the credentials" in with_setting("AWS_SECRET_ACCESS_KEY", SECRET + "x")
    assert "may not write" in with_setting("AWS_ACCESS_KEY_ID", READER_ID)
    assert "nobody" in with_setting("AWS_PROFILE", "nobody")
    assert "must be an address" in with_setting("AWS_ENDPOINT_URL", "127.0.0.1:1")
    assert "no connection" in with_setting("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with socket.create_server(("127.0.0.1", 0)) as mute:
        url = f"http://me:{SECRET}@127.0.0.1:{mute.getsockname()[1]}"
        assert "timed out" in with_setting("AWS_ENDPOINT_URL", url)
    assert [bucket["Name"] for bucket in s3.client.list_buckets()["Buckets"]] == ["lab"]
    assert not s3.objects(OUT)


@pytest.mark.slow
def test_failed_requests_and_lost_answers_change_nothing(
    faulty, plan, server, tmp_path, monkeypatch
):
    monkeypatch.setattr("sim_core.store.s3.FIRST_BACKOFF_S", 0.001)
    clean = sweep_plan(plan, open_folder(tmp_path / "clean"))
    server.seen.clear()
    faults = itertools.cycle([None, None, "forget", None, 503, None, "drop"])
    faulty.fault = lambda method, key: next(faults)
    swept = sweep_plan(plan, open_folder(OUT))
    assert (swept.summary.runs["done"], swept.notices, len(server.seen)) == (1, [], 6)
    for key, (content, _) in faulty.objects.items():
        open_folder(tmp_path).replace(key, content)
    assert everything_in(tmp_path / "out") == everything_in(clean.out)


@pytest.mark.slow
def test_replies_are_reused_from_a_bucket_in_few_requests(faulty, server, tmp_path):
    def swept(**policy):
        game = model_game(server, agents=20, steps=5, replicates=20, policy=policy)
        game["models"]["main"]["limits"] = {"concurrency": 400}
        (file := tmp_path / "e.json").write_text(json.dumps(game))
        return sweep_plan(resolve(file).plan, open_folder(OUT))

    swept()
    reads = []
    faulty.fault = lambda method, key: reads.append(key) if method == "GET" else None
    assert swept(retries=1).summary.runs["done"] == 20
    assert len(server.seen) == 2000
    assert 0 < sum("journal/" in key for key in reads) <= 50


@pytest.mark.slow
def test_an_outage_stops_the_sweep_and_the_same_command_resumes(faulty, plan, server, monkeypatch):
    monkeypatch.setattr("sim_core.store.s3.PATIENCE_S", 0.5)
    monkeypatch.setattr("sim_core.store.lease.TERM_S", 2.0)
    faulty.fault = lambda method, key: "drop" if len(server.seen) > 2 else None
    with pytest.raises(StoreUnwritable, match=r"does not answer.*same command"):
        sweep_plan(plan, open_folder(OUT))
    faulty.fault = lambda method, key: None
    assert sweep_plan(plan, open_folder(OUT)).summary.runs["done"] == 1
    assert len(server.seen) <= 6 + 2


@pytest.mark.slow
@pytest.mark.parametrize("rival", [True, False], ids=["taken over", "not taken over"])
def test_an_owner_that_was_cut_off_writes_only_if_it_is_still_the_owner(rival, s3, monkeypatch):
    monkeypatch.setattr("sim_core.store.lease.TERM_S", 2.0)
    first, second = open_folder(out := s3.new_out()), open_folder(out)
    connected, put = threading.Event(), first._bucket.put
    with layout.owned(first), contextlib.ExitStack() as stack:
        first._bucket.put = lambda *args, **options: connected.wait() and put(*args, **options)
        stack.callback(connected.set)
        wait_until(lambda: not layout.is_busy(second))
        if rival:
            stack.enter_context(layout.owned(second))
        connected.set()
        for write in (first.replace, first.create, lambda *_: first.delete(layout.MARKER)):
            refused = pytest.raises(StoreUnwritable, match="took over")
            with refused if rival else contextlib.nullcontext():
                write("store/late", b"")
        assert ("store/late" in s3.objects(out)) != rival
        assert (layout.MARKER in s3.objects(out)) == rival


@pytest.mark.slow
def test_a_prefix_that_was_emptied_counts_as_new(s3, plan):
    sweep_plan(plan, folder := open_folder(s3.new_out()))
    s3.upload({}, folder.root)
    swept = sweep_plan(plan, folder)
    assert (swept.summary.runs["done"], swept.summary.runs["reused"], swept.notices) == (1, 0, [])


@pytest.mark.slow
def test_a_folder_of_more_files_than_one_listing_holds_is_listed_whole(s3):
    folder, names = open_folder(s3.new_out()), [f"{number:04}" for number in range(1005)]
    list(folder.each(lambda name: folder.replace(f"many/{name}", b""), names))
    assert folder.names("many") == names


@pytest.mark.slow
def test_the_commands_work_on_a_bucket_and_store_no_credential(s3, server, lab, monkeypatch):
    def call(*line, expect=0):
        result = CliRunner().invoke(app, [*map(str, line), "--json"], catch_exceptions=False)
        assert result.exit_code == expect, result.output
        said.append(result.output)
        return result.stdout

    monkeypatch.chdir(lab.folder)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    grid = {"environment.public_goods.multiplier": [1.2, 2.0]}
    lab.write(model_game(server, steps=2, replicates=2, sweep={"grid": grid}))
    dated = s3.new_out()
    said = [lab.run("--workers", 1, out=(out := f"{dated}/2026-01-31T020000Z"))]
    assert (said[0].json["out"], said[0].json["report"]) == (out, f"{out}/report.html")
    copy = s3.download(out, lab.folder / "copy")
    s3.upload({name: text for name, text in files_in(copy).items() if name != "report.html"}, out)

    for command, *arguments in [
        ["status"],
        ["query", "select step, count(*) from calls group by 1 order by 1"],
        ["show", min(digests_in(copy))],
        ["compare", "--metric", "mean_payoff", "--by", "multiplier"],
        ["report"],
        ["replay"],
    ]:
        expected = call(command, copy, *arguments).replace(str(copy), out)
        assert call(command, out, *arguments) == expected
    assert b"mean_payoff" in s3.objects(out)["report.html"]
    planned = json.loads(call("plan", lab.file, "--out", out, "--set", "replicates=3"))
    assert (planned["runs"], planned["model_calls"]) == (2, 8)
    assert json.loads(call("bundle", out, "study.zip"))["replies"] == 16
    assert json.loads(call("replay", "study.zip"))["identical"]
    counted = call("query", dated, "select folder, count(*) n from runs group by 1")
    assert json.loads(counted) == [{"folder": "2026-01-31T020000Z", "n": 4}]
    assert "not its tables" in call("status", f"{out}/tables", expect=2)
    assert "holds no results" in call("replay", f"{dated}/absent", expect=2)

    assert not list(lab.folder.glob("s3*"))
    with zipfile.ZipFile(lab.folder / "study.zip") as bundle:
        bundled = list(map(bundle.read, bundle.namelist()))
    assert dated not in repr(bundled)
    for secret in (KEY_ID, SECRET):
        assert secret not in repr([said, s3.objects(out), bundled])
