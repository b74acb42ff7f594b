import json
import os

import pytest

from tests.kit.command import hardpoint

CONFIG = """
resources:
  lab.example/x: {paths: [/dev/null, /dev/zero], env: {WHICH: "{id}"}, mounts: [{hostPath: /opt, readOnly: true}]}
  lab.example/many: {paths: /dev/full, slots: 2000}
"""


def pod(limits="{lab.example/x: 1}", key="limits"):
    return f"{{containers: [{{name: main, resources: {{{key}: {limits}}}}}]}}"


@pytest.fixture
def attempt(folder):
    def run(manifest, *flags, config=CONFIG):
        (folder / "c.yaml").write_text(config)
        (folder / "pod.yaml").write_text(manifest or "")
        return hardpoint("try", "-c", folder / "c.yaml", *[folder / "pod.yaml"] * bool(manifest), *flags)

    return run


def test_the_example_leaves_nothing_behind(folder):
    result = hardpoint("try", env={"TMPDIR": str(folder), "HARDPOINT_PLUGIN_DIR": f"{folder}/unused"}, cwd=folder)
    assert (result.returncode, result.stderr) == (0, "")
    assert "/dev/entropy from /dev/random (rw)" in result.stdout
    assert os.listdir(folder) == []


def test_without_pods_it_asks_for_one_of_each(attempt):
    result = json.loads(attempt(None, "--json").stdout)
    assert [pod["containers"][0]["ids"] for pod in result["pods"]] == [
        {"lab.example/x": ["null"]},
        {"lab.example/many": ["full"]},
    ]
    assert result["pods"][0]["containers"][0]["mounts"] == [
        {"hostPath": "/opt", "containerPath": "/opt", "readOnly": True}
    ]


def test_reads_workloads_lists_and_quantities(attempt):
    many = "lab.example/many"
    big = pod(f"{{{many}: 1Ki, cpu: 500m}}")
    result = attempt(
        f"""
kind: Service
metadata: {{name: web}}
---
kind: Deployment
metadata: {{name: web}}
spec: {{replicas: 2, template: {{spec: {pod()}}}}}
---
kind: List
items:
  - {{kind: CronJob, metadata: {{name: cron}}, spec: {{jobTemplate: {{spec: {{template: {{spec: {big}}}}}}}}}}}
  - {{kind: Pod, metadata: {{name: cron}}, spec: {pod(f'{{{many}: "2000m"}}')}}}
""",
        "--json",
    )
    report = json.loads(result.stdout)
    assert result.returncode == 0
    counts = [(p["name"], sum(map(len, p["containers"][0]["ids"].values()))) for p in report["pods"]]
    assert counts == [("web-0", 1), ("web-1", 1), ("cron", 1024), ("cron-0", 2)]
    assert "pod.yaml:2: skipped Service web" in report["skipped"][0]


@pytest.mark.parametrize(
    ("limits", "words"),
    [
        ("{lab.example/x: 3}", ["UnexpectedAdmissionError", "Requested: 3, Available: 2", "more devices than"]),
        ("{lab.example/typo: 1}", ["nothing serves lab.example/typo", "Pending"]),
    ],
)
def test_a_refusal_is_exit_1_with_an_explanation(attempt, limits, words):
    result = attempt(f"kind: Pod\nspec: {pod(limits)}")
    assert result.returncode == 1
    assert all(word in result.stdout for word in words)


def test_a_resource_that_cannot_be_served_is_exit_1(attempt):
    result = attempt(None, config="resources: {lab.example/x: {paths: [/dev/null, /dev/zero], slots: 200000}}")
    assert result.returncode == 1
    assert "not served" in result.stdout
    assert "4 MiB" in result.stdout


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (
            f"kind: Pod\nspec: {pod('{lab.example/x: 0.5}')}",
            "pod.yaml:2: spec.containers[0].resources: limits of lab.example/x",
        ),
        (f"kind: Pod\nspec: {pod(key='requests')}", "needs a limit equal to its request"),
        (f"kind: Pod\nspec: {pod('{gpu: 1}')}", "exactly one slash"),
        ("kind: Pod\nspec: {containers: 3}", "expected a list"),
        ("kind: Job\nspec: {}", "has no spec.template.spec"),
        (f"kind: Deployment\nspec: {{replicas: 1000000, template: {{spec: {pod()}}}}}", "limit is 1,000"),
        ("kind: Service", "there is no pod"),
        (CONFIG, "a config goes after -c"),
    ],
)
def test_a_bad_manifest_is_exit_2(attempt, manifest, words):
    result = attempt(manifest)
    assert result.returncode == 2
    assert words in result.stderr


def test_a_slow_first_list_is_waited_for(attempt):
    assert attempt(None, config="resources: {a.b/c: {fake: 1, health: {command: [sleep, 1.3]}}}").returncode == 0
