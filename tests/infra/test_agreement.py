"""The files in infra/ agree with each other, with Beam and with the product. `infra/check` validates their form."""

import os
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.options.pipeline_options_validator import PipelineOptionsValidator
from apache_beam.runners.dataflow.dataflow_runner import DataflowRunner

from platelog.models.head_files import HEADS_VARIABLE, SHIPPED_HEADS_DIRECTORY
from platelog.schemas.signatures import MODELS
from platelog.serving import configs, credentials

INFRA_DIRECTORY = Path(__file__).parents[2] / "infra"
TERRAFORM_OUTPUTS = {
    "PROJECT": "cohort-project",
    "REGION": "europe-west3",
    "STUDY": "gs://cohort-study",
    "LOG": "gs://cohort-log",
    "WORK": "gs://cohort-work",
    "SUBSCRIPTION": "projects/cohort-project/subscriptions/cohort-watch",
    "WRITER": "cohort-writer@cohort-project.iam.gserviceaccount.com",
}
USER_VARIABLES = {"IMAGE": "platelog-worker:1", "SERVING": "grpcs://localhost:443"}


def read_infra_file(path):
    return (INFRA_DIRECTORY / path).read_text()


def parse_beam_options(flags):
    """Return the options of `flags`, and assert that Beam defines all of them."""
    options = PipelineOptions(flags)
    assert options.get_all_options(retain_unknown_options=True) == options.get_all_options()
    return options


@pytest.fixture
def run_launch_script(tmp_path):
    """Return a function that runs dataflow/launch with a `platelog` executable that prints its arguments."""
    executable = tmp_path / "platelog"
    executable.write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    executable.chmod(0o755)

    def run_script(*arguments, **overrides):
        environment = TERRAFORM_OUTPUTS | USER_VARIABLES | overrides | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return subprocess.run(
            [INFRA_DIRECTORY / "dataflow/launch", *arguments], env=environment, capture_output=True, text=True
        )

    return run_script


@pytest.mark.parametrize(
    "command", [["run"], ["watch", f"--subscription={TERRAFORM_OUTPUTS['SUBSCRIPTION']}"]], ids=["run", "watch"]
)
def test_dataflow_accepts_launch_options(run_launch_script, command):
    # A dry run keeps Beam from querying Cloud Storage for the bucket.
    arguments = run_launch_script(command[0], "--max_num_workers=3", "--dry_run=1").stdout.splitlines()
    expected_prefix = [
        *command,
        TERRAFORM_OUTPUTS["STUDY"],
        TERRAFORM_OUTPUTS["LOG"],
        f"--serving={USER_VARIABLES['SERVING']}",
    ]
    assert arguments[: len(expected_prefix)] == expected_prefix
    options = parse_beam_options(arguments[len(expected_prefix) :])
    assert PipelineOptionsValidator(options, DataflowRunner()).validate() == []
    assert options.get_all_options()["max_num_workers"] == 3


def test_launch_requires_every_terraform_output(run_launch_script):
    assert set(re.findall(r"^ +([A-Z]+) += ", read_infra_file("terraform/outputs.tf"), re.MULTILINE)) == set(
        TERRAFORM_OUTPUTS
    )
    for name in TERRAFORM_OUTPUTS | USER_VARIABLES:
        result = run_launch_script("watch", **{name: ""})
        assert (result.returncode, result.stdout) == (1, "")
        assert f"{name}: " in result.stderr


def test_launch_accepts_heads_only_in_bucket(run_launch_script):
    assert run_launch_script("run", PLATELOG_HEADS="gs://cohort-work/heads").returncode == 0
    result = run_launch_script("run", PLATELOG_HEADS="/data/heads")
    assert (result.returncode, result.stdout) == (2, "")
    assert "PLATELOG_HEADS is /data/heads" in result.stderr


def test_compose_gives_same_heads_to_server_workers_and_watcher():
    services = yaml.safe_load(read_infra_file("compose.yaml"))["services"]
    sources = {services[name]["build"]["additional_contexts"]["heads"] for name in ("serving-cpu", "serving-gpu")}
    for service in (services["workers"], services["watcher"]):
        mounts = {volume["target"]: volume["source"] for volume in service["volumes"]}
        sources.add(mounts[service["environment"][HEADS_VARIABLE]])
    assert sources == {f"${{{HEADS_VARIABLE}:-{os.path.relpath(SHIPPED_HEADS_DIRECTORY, INFRA_DIRECTORY)}}}"}


def test_beam_accepts_compose_watcher_options():
    command = yaml.safe_load(re.sub(r"\$\{\w+:-(\w+)}", r"\1", read_infra_file("compose.yaml")))["services"]["watcher"][
        "command"
    ]
    assert command[:4] == ["watch", "/study", "/log", "--serving=serving:8500"]
    assert parse_beam_options(command[4:]).get_all_options()["environment_type"] == "EXTERNAL"


def test_image_tags_match_installed_beam_version():
    tags = re.findall(r"apache/beam_\S+:(\S+)", read_infra_file("Dockerfile") + read_infra_file("compose.yaml"))
    assert tags == [version("apache-beam")] * 2


def test_images_and_probes_use_package_constants():
    dockerfile = read_infra_file("Dockerfile")
    assert set(re.findall(r"=/models/([\w.]+)", dockerfile)) == {configs.MODELS_CONFIG, configs.BATCHING_CONFIG}
    assert set(re.findall(r"PLATELOG_\w+", dockerfile)) == {
        credentials.TOKEN_FILE_VARIABLE,
        credentials.CA_FILE_VARIABLE,
        HEADS_VARIABLE,
    }
    assert set(re.findall(r"/v1/models/(\w+)", read_infra_file("kubernetes/serving.yaml"))) == set(MODELS)
