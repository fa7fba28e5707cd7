"""Runs a GitHub workflow's steps here, against a local remote. GitHub's own actions have stand-ins."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.fixtures.sandbox import CHECKOUT


class Runner:
    """A fresh machine for one job. `uploads` has what the job uploaded, by name."""

    def __init__(self, folder, remote, ref="main", **environment):
        self.workspace, self.temp, self.uploads = folder / "work space", folder / "temp", folder / "uploads"
        for each in (self.workspace, self.temp, self.uploads):
            each.mkdir(parents=True)
        self.remote, self.ref, self.failed, self.log = remote, ref, False, ""
        files = {f"GITHUB_{name}": str(self.temp / name) for name in ("STEP_SUMMARY", "OUTPUT", "PATH")}
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        own = {"RUNNER_TEMP": str(self.temp), "HOME": str(folder), "PATH": path}
        self.environ = os.environ | files | own | environment

    @property
    def summary(self):
        return (self.temp / "STEP_SUMMARY").read_text()

    def run(self, job):
        folder = job.get("defaults", {}).get("run", {}).get("working-directory", ".")
        self.steps(job["steps"], {}, self.workspace / folder)
        return self

    def steps(self, steps, inputs, folder, action=""):
        known = {"runner.temp": self.temp, "github.token": "token", "github.repository": "someone/toy"}
        known |= {f"inputs.{name}": value for name, value in inputs.items()}

        def filled(values):
            return {k: re.sub(r"\$\{\{ (\S+) }}", lambda m: str(known[m[1]]), str(v)) for k, v in values.items()}

        for step in steps:
            if not self._holds(step.get("if", ""), known):
                continue
            if "uses" in step:
                outputs = self._use(step["uses"].partition("@")[0], filled(step.get("with", {})))
            else:
                outputs = self._bash(step, folder, filled(step.get("env", {})) | {"GITHUB_ACTION_PATH": str(action)})
            known |= {f"steps.{step.get('id')}.outputs.{name}": value for name, value in (outputs or {}).items()}

    def _holds(self, condition, known):
        tests = re.findall(r"(\S+) ([=!])= '(.*?)'", condition)
        runs = not self.failed or "always()" in condition or "!cancelled()" in condition
        return runs and all((known[name] == value) == (sign == "=") for name, sign, value in tests)

    def _bash(self, step, folder, environ):
        output, path = (self.temp / name for name in ("OUTPUT", "PATH"))
        output.write_text("")
        path.write_text("")
        command = ["bash", "-eo", "pipefail", "-c", step["run"]]
        done = subprocess.run(command, cwd=folder, env=self.environ | environ, capture_output=True, text=True)
        self.log += f"$ {step['run']}\n{done.stdout}{done.stderr}"
        self.failed |= bool(done.returncode) and not step.get("continue-on-error")
        self.environ["PATH"] = os.pathsep.join([*path.read_text().splitlines(), self.environ["PATH"]])
        return dict(line.split("=", 1) for line in output.read_text().splitlines())

    def _use(self, name, given):
        if name.startswith("OWNER/convkit"):
            folder = CHECKOUT / name.removeprefix("OWNER/convkit").lstrip("/")
            action = yaml.safe_load((folder / "action.yml").read_text())
            assert given.keys() <= action["inputs"].keys()
            inputs = {key: about["default"] for key, about in action["inputs"].items()} | given
            return self.steps(action["runs"]["steps"], inputs, self.workspace, folder)
        if name == "actions/setup-python":
            return {"python-path": sys.executable}
        if name == "actions/checkout":
            return self._checkout(int(given.get("fetch-depth", 1)))
        source = self.workspace / given["path"]
        target = {"actions/upload-artifact": given.get("name"), "actions/upload-pages-artifact": "github-pages"}[name]
        (shutil.copytree if source.is_dir() else shutil.copy)(source, self.uploads / target)

    def _checkout(self, depth):
        """As the action does it: one commit by default, and no local branch for a pull request."""
        fetch = [f"--depth={depth}", "origin"] if depth else ["origin", "+refs/heads/*:refs/remotes/origin/*"]
        place = ["--detach"] if self.ref.startswith("refs/pull/") else ["-B", self.ref]
        for command in (
            ["init"],
            ["remote", "add", "origin", Path(self.remote).as_uri()],
            ["fetch", *fetch, f"+{self.ref}:refs/remotes/job"],
            ["checkout", *place, "refs/remotes/job"],
        ):
            subprocess.run(["git", *command], cwd=self.workspace, check=True, capture_output=True)
