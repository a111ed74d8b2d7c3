"""The scripts of the two CI jobs, on a shallow clone as their services make."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def job(project, tmp_path):
    """A change that gives another answer. It returns what runs a job's shell lines."""
    base = project.commit()
    project.commit(more="answer = lambda name: np.zeros(4)")
    for tool in ("gh", "curl"):
        (tmp_path / tool).write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/posted')
        (tmp_path / tool).chmod(0o755)
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])

    def run(lines, depth, **variables):
        if not (clone := tmp_path / "clone").exists():
            project.git("clone", f"--depth={depth}", f"file://{project.folder}", clone)
        own = {
            "SUITE": "suite.py",
            "DEVICE": "cpu",
            "PATH": path,
            "CI_MERGE_REQUEST_DIFF_BASE_SHA": base,
        }
        command = ["bash", "-ec", "\n".join(lines)]
        return subprocess.run(command, cwd=clone, env=os.environ | variables | own).returncode

    return run


def test_the_github_job_fails_and_comments(job, tmp_path):
    ab = yaml.safe_load((DEPLOY / "github/opwatch.yml").read_text())["jobs"]["ab"]
    checkout, measure, comment = ab["steps"]
    summary, depth = tmp_path / "summary", checkout["with"]["fetch-depth"]
    variables = ab["env"] | {"RUNNER_TEMP": str(tmp_path), "GITHUB_STEP_SUMMARY": str(summary)}
    assert job([measure["run"]], depth, **variables) == 1
    assert job([comment["run"]], depth, **variables, NUMBER="7") == 0
    assert summary.read_text().startswith("### Regression: 1 broken, of 1 benchmark.")
    assert f"pr comment 7 --body-file {tmp_path}/opwatch.md" in (tmp_path / "posted").read_text()


def test_the_gitlab_job_fetches_the_base_fails_and_comments(job, tmp_path):
    ab = yaml.safe_load((DEPLOY / "gitlab/opwatch.gitlab-ci.yml").read_text())["opwatch"]
    assert job(ab["script"], 1, **ab["variables"]) == 1
    assert job(ab["after_script"], 1, COMMENT_TOKEN="t", CI_MERGE_REQUEST_IID="7") == 0
    (report,) = ab["artifacts"]["paths"]
    assert (
        (tmp_path / "clone" / report)
        .read_text()
        .startswith("### Regression: 1 broken, of 1 benchmark.")
    )
    assert "merge_requests/7/notes" in (tmp_path / "posted").read_text()
