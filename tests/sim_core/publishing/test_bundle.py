import json
import stat
import tempfile
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import simsweep
from benchmarks.fake_model import Fail, Say
from sim_core.errors import InputError
from sim_core.publishing import archive
from sim_core.store.layout import open_folder, owned
from sim_core.store.opening import open_view
from simsweep.publishing import bundle
from tests.support.bundles import Contents, files_in, replay
from tests.support.experiments import model_game, plugin_game, rule_game, world_with
from tests.support.inline import sweep_inline

KEY = "made-up-secret-0123456789"
PASTED_KEY = "sk-" + "a1" * 12


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    bundle(sweep_inline(rule_game(), folder).out, folder / "study.zip")
    return folder / "study.zip"


@pytest.fixture
def contents(original, tmp_path, monkeypatch):
    """A bundle to spoil. Making anywhere to unpack it fails the test."""
    monkeypatch.setattr(tempfile, "TemporaryDirectory", lambda **_: pytest.fail("it wrote"))
    contents = Contents(original)
    contents.file = tmp_path / "spoilt.zip"
    return contents


def test_a_bundle_holds_no_key_and_no_path(server, sweep, bundled, tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    (study := tmp_path / "ada lovelace" / "study").mkdir(parents=True)
    for name in ("young", "old"):
        (study.parent / f"{name}.csv").write_text(f"name;mood\nAl, {name};010\nBo;=1+1\n")
    (study.parent / "mine.py").write_text(
        f"# Lives in {study.parent}/mine.py, with {PASTED_KEY}\n"
        + world_with(f"""
    def metrics(self):
        assert self.kind == "plain", open({f"{study}/missing.txt"!r})
        return {{}}
""")
    )
    server.behaviour = lambda seen: Say('{"action": 1}', changes={"model": f"{tmp_path}/m.gguf"})
    grid = {
        "agents.subjects.personas": [f"{study.parent}/young.csv", "../old.csv"],
        "environment.world.kind": ["plain", "broken"],
    }
    experiment = model_game(
        server,
        model={"api_key_env": "MY_KEY"},
        environment={"world": {}},
        plugins=[f"{study.parent}/mine.py"],
        sweep={"grid": grid},
    )
    swept = sweep_inline(f"# export MY_KEY={KEY}, a private note\n{json.dumps(experiment)}", study)
    assert swept.column("runs", "status") == ["done", "failed"] * 2
    assert str(study) in swept.rows("runs")[1]["error"]

    contents = bundled(swept)
    text = contents.as_text()
    for private in (KEY, PASTED_KEY, "private note", "lovelace", tmp_path.name, "sim_core/engine"):
        assert private not in text
    assert contents.rows("calls")[0]["served_by"] == "m.gguf"
    assert "missing.txt" in contents.rows("runs")[1]["error"]
    assert replay(contents.file, trust=True).identical

    with zipfile.ZipFile(contents.file) as packed:
        packed.extractall(tmp_path / "unzipped")
    again = simsweep.check(tmp_path / "unzipped/experiment/experiment.yaml")
    assert [c["run_ids"][0] for c in again["conditions"]] == swept.column("runs", "run_id")


def test_the_paths_in_a_providers_words_are_not_published(server, sweep, bundled, tmp_path):
    said = f"content filter: see {tmp_path}/rules.txt and file:///srv/lovelace/filter.py"
    server.behaviour = lambda seen: Fail(400, said)
    swept = sweep(model_game(server, steps=1, agents=1))
    contents = bundled(swept)
    for text in (repr(swept.rows("calls")), contents.as_text()):
        assert "rules.txt" in text
        assert [name for name in (tmp_path.name, "lovelace") if name in text] == []
    assert replay(contents.file).identical


def test_a_key_in_a_comment_reaches_neither_the_store_nor_a_bundle(sweep, bundled, monkeypatch):
    monkeypatch.setenv("MY_KEY", KEY)
    comments = f"# Do {KEY} and {PASTED_KEY} work? Ask Ada.\n# password: open sesame\n"
    swept = sweep(comments + json.dumps(rule_game()))
    plan = open_view(open_folder(swept.out)).given.plan
    assert plan.origin.question == "Do [key] and [key] work?"
    kept = repr(plan) + repr(files_in(swept.out)) + bundled(swept).as_text()
    assert [text for text in (KEY, PASTED_KEY, "Ask Ada", "sesame") if text in kept] == []


def test_a_path_that_results_depend_on_is_refused_unless_it_is_kept(sweep, bundled, tmp_path):
    world = {"world": {"kind": f"{tmp_path}/weights.npy"}}
    swept = sweep(plugin_game(environment=world), plugin=world_with(""))
    with pytest.raises(InputError, match=r"weights\.npy, a path of this machine.*--keep-paths"):
        bundled(swept)
    assert not list(tmp_path.glob("*.zip"))
    assert replay(bundled(swept, keep_paths=True).file, trust=True).identical


@pytest.mark.parametrize(
    "changes",
    [
        {"policy": {"prompt": f"The key is {PASTED_KEY}. Act."}},
        {"model": {"options": {"extra_headers": {"Helicone-Auth": PASTED_KEY[3:]}}}},
    ],
)
def test_a_secret_that_the_first_release_stored_is_refused_and_not_shown(
    changes, server, sweep, bundled, monkeypatch
):
    with monkeypatch.context() as earlier:
        for name in ("refuse_keys", "refuse_secret_settings"):
            earlier.setattr(f"sim_core.experiment.secrets.{name}", lambda *given: None)
        swept = sweep(model_game(server, **changes))
    with pytest.raises(InputError, match="No bundle was written") as refusal:
        bundled(swept, keep_paths=True)
    assert PASTED_KEY[3:] not in str(refusal.value)


def test_the_methods_page_has_what_an_appendix_needs(server, sweep, bundled):
    server.behaviour = lambda seen: Say(
        "Hm." if (seen.step, seen.agent) == (2, 0) else '{"action": 1}',
        changes={"model": "fake-0613"},
    )
    model = {"temperature": 0.3, "price": {"input": 1000, "output": 2000}}
    policy = {"prompt": "You are agent {{ agent }}. This is step {{ step }}. ```<b>", "retries": 0}
    swept = sweep(model_game(server, model=model, policy=policy, seed=77, name="a|b <i>"))
    page = bundled(swept)["methods.md"].decode()
    for fact in (
        "# Methods: `a|b <i>`",
        "| Seed | `77` |",
        "`fake-0613` (6 replies)",
        "| Called (UTC) | 20",
        "| `temperature` | `0.3` |",
        "| `endowment` | `20` |",
        "| Input tokens | 600 |",
        "| Cost | $0.72 |",
        "replaced by `on_invalid` | 1 |",
        f"````text\n{policy['prompt']}\n````",
        "{{ rules }}",
        "| All | 1 | 0 | 0 | 0 |",
        f"| simsweep | {simsweep.__version__} |",
    ):
        assert fact in page


def test_only_a_bundle_is_written_over_and_only_from_a_folder_at_rest(sweep, tmp_path):
    swept, file = sweep(rule_game()), tmp_path / "study.zip"
    bundle(swept.out, file)
    first = file.read_bytes()
    bundle(swept.out, file)
    assert file.read_bytes() == first
    for target, message in (("experiment.yaml", "is no bundle"), ("no/study.zip", "no folder")):
        with pytest.raises(InputError, match=message):
            bundle(swept.out, tmp_path / target)
    with owned(open_folder(swept.out)), pytest.raises(InputError, match="is running"):
        bundle(swept.out, file)


@pytest.mark.parametrize("name", ["../up", "/tmp/up", "a/../../up", "C:/up", "a\\..\\up"])
def test_an_entry_that_points_outside_is_refused(name, contents):
    contents[name] = b"x"
    with pytest.raises(InputError, match="points outside"):
        replay(contents.save(redo_checksums=True))


def test_a_link_is_refused(contents):
    link = zipfile.ZipInfo("link")
    link.external_attr = stat.S_IFLNK << 16
    with zipfile.ZipFile(contents.save(), "a") as packed:
        packed.writestr(link, "..")
    with pytest.raises(InputError, match="points outside"):
        replay(contents.file)


@pytest.mark.parametrize("limit", ["MAX_BYTES", "ANY_RATIO_BYTES", "MAX_ENTRIES"])
def test_a_bundle_that_expands_past_a_limit_is_refused(limit, contents, monkeypatch):
    monkeypatch.setattr(archive, "MAX_RATIO", 10)
    monkeypatch.setattr(archive, limit, 5)
    contents["zeros"] = bytes(2_000_000)
    with pytest.raises(InputError, match="past the limit"):
        replay(contents.save(redo_checksums=True))


@pytest.mark.parametrize(
    ("spoil", "redo", "message"),
    [
        (lambda c: c.update({"methods.md": b"Better."}), False, "checksum.*methods.md"),
        (lambda c: c.update({"extra.py": b""}), False, "checksum.*extra.py"),
        (lambda c: c.pop("journal.jsonl"), False, "checksum.*journal.jsonl"),
        (lambda c: c.pop("SHA256SUMS"), False, "has no SHA256SUMS"),
        (lambda c: c.update({"bundle.json": b'{"format": 99}'}), True, "newer version"),
        (lambda c: c.update({"plan.json": b"[" * 100_000}), True, "plan.json"),
        (lambda c: c.pop("plan.json"), True, "lacks 'plan.json'"),
    ],
)
def test_an_altered_bundle_is_refused(spoil, redo, message, contents):
    spoil(contents)
    with pytest.raises(InputError, match=message):
        replay(contents.save(redo_checksums=redo))


@settings(max_examples=60)
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_no_truncation_or_flipped_byte_yields_other_contents(original, share, flip):
    content = bytearray(original.read_bytes())
    at = int(share * len(content))
    content[at:] = [content[at] ^ flip, *content[at + 1 :]] if flip % 4 else []
    (spoilt := original.with_name("spoilt.zip")).write_bytes(content)
    try:
        with archive.opened(spoilt) as opened:
            altered = opened.altered()
    except InputError:
        return
    assert altered or Contents(spoilt) == Contents(original)
