"""The script that keeps one comment on a pull request."""

import json
import shutil
import subprocess

import pytest

from tests.fixtures.sandbox import CHECKOUT


@pytest.mark.skipif(not shutil.which("jq"), reason="the stand-in for gh needs jq")
def test_one_comment_is_kept_up_to_date(gh, tmp_path):
    def comment(commit):
        subprocess.run([CHECKOUT / ".github" / "comment.sh", commit, report], check=True)
        return [item["body"] for item in json.loads(gh.read_text())["comments"]]

    forged = {"id": 1, "user": {"login": "someone"}, "body": "<!-- convkit-check -->"}
    gh.write_text(json.dumps({"comments": [forged], "pulls": [{"number": 7, "head": {"sha": "abc"}}]}))
    report = tmp_path / "report.md"
    assert len(comment("no-pull-request")) == 1
    assert "could not run" in comment("abc")[1]
    report.write_text("$(exit 1) " * 10_000)
    untouched, ours = comment("abc")
    assert untouched == forged["body"]
    assert "$(exit 1)" in ours
    assert len(ours) < 65_536
