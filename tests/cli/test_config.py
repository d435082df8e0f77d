import importlib
from pathlib import Path

import pytest

from streamcp.engine import Refused
from streamcp.settings.files import load_settings

TOML = 'name = "fares"\n[fields]\ntarget = "fare"\n[conformal]\nwindow = 10\n'


def load(text=TOML, sets=(), overrides=None):
    path = Path("pipeline.toml")
    path.write_bytes(text.encode())
    return load_settings(path, list(sets), overrides)


def test_a_file_saved_on_windows_reads_the_same():
    assert load("\ufeff" + TOML.replace("\n", "\r\n")) == load()


def test_set_beats_a_flag_which_beats_the_file():
    settings = load(sets=["conformal.window=30"], overrides={"conformal.window": 20, "fields.target": "tip"})
    assert (settings.name, settings.fields.target, settings.conformal.window) == ("fares", "tip", 30)


def test_a_value_is_toml_or_else_text():
    sets = ["conformal.epsilon=[0.1, 0.01]", "kafka.bootstrap=a:1,b=2", "kafka.password=1.50", "seed=7"]
    settings = load(sets=[*sets, "fields.types.pm2.5=category", "conformal.smoothed=false"])
    assert (settings.conformal.levels, settings.conformal.smoothed, settings.seed) == ((0.1, 0.01), False, 7)
    assert (settings.kafka.bootstrap, settings.kafka.password) == ("a:1,b=2", "1.50")
    assert settings.fields.types == {"pm2.5": "category"}


def test_the_environment_fills_values_and_is_never_parsed(monkeypatch):
    awkward = 'a"\\\n${B}'
    monkeypatch.setenv("SECRET", awkward)
    settings = load(TOML + '# ${UNSET}\n[kafka]\npassword = "${SECRET}"\nusername = "$${SECRET}"\n')
    assert (settings.kafka.password, settings.kafka.username) == (awkward, "${SECRET}")


def test_an_unset_variable_is_refused_by_name(monkeypatch):
    monkeypatch.delenv("NOT_SET", raising=False)
    with pytest.raises(Refused, match=r"kafka\.password.*NOT_SET"):
        load(sets=["kafka.password=${NOT_SET}"])


@pytest.mark.parametrize(
    ("text", "sets"),
    [
        ("", ["kafka.sasl=${SECRET}"]),
        ("", ["kafka.connect_timeout=${SECRET}"]),
        ("", ["kafka.password:hunter2"]),
        ("", ["kafka.pasword=hunter2"]),
        ("[kafka]\npassword = hunter2\n", []),
    ],
)
def test_a_refusal_shows_no_secret(monkeypatch, text, sets):
    monkeypatch.setenv("SECRET", "hunter2")
    with pytest.raises(Refused) as refusal:
        load(TOML + text, sets)
    assert "hunter2" not in str(refusal.value)


def test_an_absent_file_is_refused():
    with pytest.raises(Refused, match=r"absent\.toml"):
        load_settings(Path("absent.toml"), [])


def test_modules_beside_the_file_and_in_the_working_folder_are_found():
    Path("job").mkdir()
    Path("job/pipeline.toml").write_text(TOML)
    Path("job/beside_the_file.py").write_text("N = 1")
    Path("in_working_folder.py").write_text("N = 2")
    load_settings(Path("job/pipeline.toml"), [])
    assert [importlib.import_module(name).N for name in ("beside_the_file", "in_working_folder")] == [1, 2]
