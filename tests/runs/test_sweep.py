import pytest
import yaml

from kneeoa.runs import finish
from kneeoa.runs.interruption import Interrupted
from kneeoa.spreadsheet import read_csv
from tests.support import kneeoa, metrics, same_weights, start, sweep, tiny, train


def test_a_job_equals_the_same_run_alone(tmp_path, capsys):
    assert sweep(tmp_path / "sweep", "task=3class,oa") == 0
    assert "task.name" in capsys.readouterr().out
    assert train(tmp_path / "alone", "task=oa") == 0
    assert same_weights(tmp_path / "sweep/1", tmp_path / "alone")
    assert sweep(tmp_path / "sweep", "seed=1,2") == 1
    assert "already holds a sweep" in capsys.readouterr().err


def test_a_failed_job_costs_no_other(tmp_path):
    assert sweep(tmp_path / "sweep", "optim.lr=-1,0.001") == 1
    rows = {row["runs"]: row for row in read_csv(tmp_path / "sweep/comparison/comparison.csv")}
    assert rows["1"]["status"] == "ok"
    assert rows["0"]["status"].startswith("failed: reason A")


def test_resume_skips_only_jobs_that_still_match(own_knees, tmp_path):
    folder, write = tmp_path / "sweep", finish.write_json

    def cut_second_job(path, content):
        if path.parent.name == "1":
            raise Interrupted(15)
        write(path, content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(finish, "write_json", cut_second_job)
        assert sweep(folder, f"data.source={own_knees}", "seed=0,1,2") == 143
    first = (folder / "0/metrics.json").stat().st_mtime_ns
    second = (folder / "1/checkpoints/last.ckpt").stat().st_mtime_ns
    assert kneeoa("train", f"resume={folder}") == 0
    assert (folder / "0/metrics.json").stat().st_mtime_ns == first
    assert (folder / "1/checkpoints/last.ckpt").stat().st_mtime_ns == second
    assert read_csv(folder / "comparison/comparison.csv")[0]["runs"] == "0 1 2"

    config = folder / "2/config.yaml"
    config.write_text(config.read_text().replace("weight_decay: 0.05", "weight_decay: 0.5"))
    assert kneeoa("train", f"resume={folder}") == 0
    assert [path.name for path in folder.glob("*superseded*")] == ["2.superseded-1"]
    min(own_knees.glob("val/0/*")).unlink()
    assert kneeoa("train", f"resume={folder}") == 0
    assert metrics(folder / "0")["val"]["n"] == metrics(folder / "0.superseded-1")["val"]["n"] - 1


def test_optuna_maximises_validation_qwk(tmp_path):
    pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")
    folder = tmp_path / "search"
    options = ["experiment=search", "hydra.sweeper.n_trials=2", f"hydra.sweep.dir={folder}"]
    assert kneeoa("train", "-m", *tiny(*options)) == 0
    found = [metrics(folder / job) for job in "01"]
    best = yaml.safe_load((folder / "optimization_results.yaml").read_text())["best_value"]
    assert best == max(job["val"]["qwk"] for job in found)
    assert not any("test" in job for job in found)


def test_the_slurm_config_composes(capsys):
    pytest.importorskip("submitit")
    assert kneeoa("train", "hydra/launcher=slurm", "--cfg", "hydra") == 0
    assert "SlurmLauncher" in capsys.readouterr().out


@pytest.mark.parametrize("launcher", ["parallel", "submitit_local"])
def test_launchers(launcher, tmp_path):
    pytest.importorskip("joblib" if launcher == "parallel" else "submitit")
    options = [f"hydra/launcher={launcher}"]
    process = start("-m", *tiny("seed=0,1", *options, f"hydra.sweep.dir={tmp_path / 'sweep'}"))
    said, _ = process.communicate(timeout=200)
    assert process.returncode == 0, said
    assert read_csv(tmp_path / "sweep/comparison/comparison.csv")[0]["runs"] == "0 1"
