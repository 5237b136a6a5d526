"""Reading config files: hand-written ones, overrides, paths and errors. Nothing here trains."""

import shutil
from dataclasses import asdict
from pathlib import Path

import pytest
import tomli
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import lasagne_daps as daps
import wsdec_theano as wsdec
from lasagne_daps.cli.main import build_parser
from lasagne_daps.common.files import compute_checksum
from lasagne_daps.common.runs.config_file import DATA_KEYS, OPTION_KEYS
from lasagne_daps.common.runs.config_writer import build_config, format_config
from wsdec_theano.cli import main as wsdec_cli

THREE_KEYS = 'features = "data/features.hdf5"\ntrain = "data/train.json"\nrecipe = "tuned"\n'


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)


def write_file(text, name="run.toml", encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_bytes(text.encode(encoding))
    return Path(name).absolute()


def write_run_config(run, name="run.toml", **options):
    return write_file(format_config(build_config(run, **options)), name)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_three_keys_are_enough(data, encoding, newline):
    run = daps.open_run(config=write_file(THREE_KEYS.replace("\n", newline), encoding=encoding))
    assert run.settings == daps.RECIPES["tuned"]
    assert run.data.to_dict() == daps.Dataset(features=data.features, train=data.train).to_dict()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "is empty"),
        ('recipie = "tuned"', "unknown key `recipie`; did you mean `recipe`?"),
        ('recipe = "tund"', "unknown recipe 'tund'"),
        ("recipe = tuned", "line 1"),
        ('features = "C:\\data\\x"', "/ in paths"),
        ('feature_stride = "16"', "`feature_stride` is '16'; use an integer"),
        ("epochs = true", "`epochs` is True; use an integer"),
        ("fps = nan", "a number above 0"),
        ("train = []", "a path in quotes, or a list"),
        ("seed = [1, 1]", "seed=1 is given twice"),
        ("version = 2\nunknown = 1", "has version 2, which is too new; upgrade"),
        ("version = 0", "`version` is 0"),
        ("width = 8", "move it below the line [settings]"),
        ('[settings]\nrecipe = "tuned"', "move it above the first [table]"),
        ("[settings]\nwidht = 8", "did you mean width?"),
        ('[settings]\nwidth = "a\\nb"', "setting width=a b: use an integer"),
        ("[settings]\nK = 8\nk = 4", "`k` is given twice"),
        ("[trained_with]\nK = 8", "`K` is not an inference setting"),
        ("[sweep]\nK = 8", "give a list of values"),
        ("[sweep]\nscales = [1, 2]", "give a list of lists"),
        ('model_type = "wsdec"', "use the wsdec command"),
        ("evaluator_version = 2019", "has no effect on daps"),
        ('model = "m.npz"\nepochs = 1', "`epochs` has no effect with `model`"),
        ('weights = "w"', "has no effect without `videos`"),
        ('scheduler = "tcp://127.0.0.1:1"', "cannot be set in a file"),
        ('videos = "data"', "use `daps detector`"),
        ('features = "gone.hdf5"', "give its location with --features (FEATURES=)"),
        ('[checksums]\nfeatures = "abc"', "`checksums.features` is 'abc'; use a SHA-256"),
        (f'[checksums]\ninit = "{"0" * 64}"', "the run has 0; give the original with --init"),
        ("a = " + "[" * 5000, "is not valid TOML"),
    ],
    ids=lambda value: value[:30],
)
def test_an_invalid_file_gives_one_line_that_names_it(text, expected):
    with pytest.raises(daps.InputError) as error:
        daps.open_run(config=write_file(text))
    [message] = str(error.value).splitlines()
    assert "run.toml: " in message
    assert expected in message


def test_every_option_of_a_run_has_a_key():
    keys = {*DATA_KEYS, *OPTION_KEYS, "seed", "epochs", "sweep"}
    renamed = {"set", "version", "config", "scheduler", "handler", "trains"}
    commands = [(build_parser(), name) for name in ("test", "detector")]
    commands += [(wsdec_cli.build_parser(), name) for name in ("test", "captioner")]
    options = {option for parser, name in commands for option in vars(parser.parse_args([name]))}
    assert options - renamed == keys - {"video_fps", "evaluator_version"}


def test_arguments_override_the_file(data):
    path = write_file(f"{THREE_KEYS}Feature-Stride = 16\nseed = [1, 2]\n[settings]\nK = 4\nN = 4")
    run = daps.open_run(
        daps.Dataset(stride=8), config=path, overrides="K=8", seed=5, recipe="paper"
    )
    assert run.settings == daps.RECIPES["paper"].override("K=8 N=4 seed=5")
    assert (run.data.stride, Path(run.data.features).resolve()) == (8, data.features)
    with pytest.raises(daps.InputError, match="seed has several values"):
        daps.open_run(config=path)


def test_another_recipe_keeps_only_the_changes_of_a_runs_file(data):
    path = write_run_config(daps.open_run(data, recipe="tuned", overrides="width=9"))
    run = daps.open_run(config=path, recipe="paper")
    assert run.settings == daps.RECIPES["paper"].override("width=9")


@pytest.mark.parametrize("package", [daps, wsdec])
@settings(max_examples=8, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(rate=st.floats(1e-9, 1), seed=st.integers(0, 2**32 - 1), recipe_index=st.integers(0, 11))
def test_every_setting_round_trips_exactly(data, package, rate, seed, recipe_index):
    recipe = list(package.RECIPES)[recipe_index % len(package.RECIPES)]
    run = package.open_run(data, recipe=recipe, overrides={"learning_rate": rate}, seed=seed)
    path = write_run_config(run)
    assert tomli.loads(path.read_text())["settings"].keys() == asdict(run.settings).keys()
    reopened = package.open_run(config=path)
    assert (reopened.settings, reopened.directory) == (run.settings, run.directory)


def test_a_portable_file_works_in_a_clone(data, tmp_path, monkeypatch):
    path = write_run_config(daps.open_run(data), "results/run.toml", portable=True)
    config = tomli.loads(path.read_text())
    assert str(tmp_path) not in path.read_text()
    assert config["features"] == "data/features.hdf5"
    assert config["checksums"]["train"] == compute_checksum(data.train)
    (clone := tmp_path / "clone").mkdir()
    for name in "data", "results":
        shutil.move(name, clone)
    monkeypatch.chdir(clone)
    run = daps.open_run(config="results/run.toml")
    assert Path(run.data.features).resolve() == clone / "data/features.hdf5"


def test_moved_data_can_be_named_and_changed_data_is_rejected(data):
    path = write_run_config(daps.open_run(data))
    moved = daps.Dataset(train=data.train.rename("moved.json"))
    with pytest.raises(daps.InputError, match=r"give its location with --train \(TRAIN=\)"):
        daps.open_run(config=path)
    assert daps.open_run(moved, config=path).data.train == Path("moved.json")
    moved.train.write_text(moved.train.read_text() + " ")
    with pytest.raises(daps.InputError, match=r"moved.json: its checksum .*`checksums.train`"):
        daps.open_run(moved, config=path)


def test_only_a_test_file_that_is_named_may_differ(data):
    path = write_run_config(daps.open_run(data))
    data.test.write_text(data.test.read_text() + " ")
    with pytest.raises(daps.InputError, match=r"test.json: its checksum differs"):
        daps.open_run(config=path)
    assert daps.open_run(daps.Dataset(test=data.test), config=path).data.tests == (data.test,)


def test_a_checksum_resolves_an_ambiguous_path(data):
    shutil.copytree("data", "configs/data")
    Path("configs/data/train.json").write_text("{}")
    with pytest.raises(daps.InputError, match=r"`features` could be .* or .*; choose one"):
        daps.open_run(config=write_file(THREE_KEYS, "configs/run.toml"))
    run = daps.open_run(config=write_run_config(daps.open_run(data), "configs/run.toml"))
    assert Path(run.data.train).resolve() == data.train
