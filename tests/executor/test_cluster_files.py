"""The files in cluster/, against the schemas that Kubernetes and Ray publish."""

import json
import zipfile
from importlib.resources import files

import jsonschema
import kubernetes_validate
from ray._private.runtime_env.packaging import create_package
from ruamel.yaml import YAML

from tests.support.tools import ROOT


def read(name):
    return YAML(typ="safe").load(ROOT / "cluster" / name)


def test_the_schedule():
    job, cache = YAML(typ="safe").load_all(ROOT / "cluster/cronjob.yaml")
    assert all(kubernetes_validate.validate(each, "1.34", strict=True) for each in (job, cache))
    volumes = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["volumes"]
    assert volumes[-1]["persistentVolumeClaim"]["claimName"] == cache["metadata"]["name"]


def test_the_shipped_job_asks_for_gpus():
    settings = read("../configs/scheduled.yaml")
    assert settings["label"]["device"] == settings["train"]["device"] == "cuda"


def test_the_ray_jobs_pods_and_its_authentication():
    spec = read("rayjob.yaml")["spec"]["rayClusterSpec"]
    for group in [spec["headGroupSpec"], *spec["workerGroupSpecs"]]:
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}} | group["template"]
        assert kubernetes_validate.validate(pod, "1.34", strict=True)
    assert spec["authOptions"] == {"mode": "token"}
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    assert f"ray=={spec['rayVersion']}" in (ROOT / "constraints.txt").read_text()


def test_the_vm_cluster():
    content = read("aws.yaml")
    jsonschema.validate(
        content, json.loads((files("ray") / "autoscaler/ray-schema.json").read_text())
    )
    nodes = [kind["node_config"] for kind in content["available_node_types"].values()]
    assert all(node.keys() >= {"ImageId", "IamInstanceProfile"} for node in nodes)
    start = content["head_start_ray_commands"][-1]
    assert "RAY_AUTH_MODE=token" in start and "--dashboard-host=127.0.0.1" in start


def test_a_job_uploads_code_and_configs_alone(tmp_path):
    wanted = ["configs/a.yaml", "jobs/run.py", "sos_ray/cli/commands.py"]
    for name in [*wanted, "photos/a.jpg", "x/a.jpg", ".env", "mine.json"]:
        (tmp_path / "root" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "root" / name).touch()
    excludes = read("../jobs/env.yaml")["excludes"]
    create_package(str(tmp_path / "root"), tmp_path / "a.zip", False, excludes=excludes)
    assert sorted(zipfile.ZipFile(tmp_path / "a.zip").namelist()) == wanted
