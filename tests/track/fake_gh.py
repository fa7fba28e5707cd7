"""The few calls of `gh api` that convkit makes, answered from a JSON file."""

import argparse
import json
import subprocess
import sys
from pathlib import Path

parser = argparse.ArgumentParser()
for name in ("state", "api", "path"):
    parser.add_argument(name)
for name in ("--method", "--input", "--field", "--jq"):
    parser.add_argument(name)
for name in ("--paginate", "--slurp", "--silent"):
    parser.add_argument(name, action="store_true")
args = parser.parse_args()

state = json.loads(Path(args.state).read_text())
parts = args.path.removeprefix("repos/{owner}/{repo}/").partition("?")[0].split("/")
items = state["comments" if "comments" in parts else parts[0]]
body = json.load(sys.stdin) if args.input else {}
if args.field:
    body = {"body": Path(args.field.removeprefix("body=@")).read_text()}

if args.method == "POST":
    number = len(items) + 1
    items.append({"number": number, "id": number, "state": "open", "user": {"login": "github-actions[bot]"}, **body})
    answer = items[-1]
elif args.method == "PATCH":
    answer = items[int(parts[-1]) - 1]
    answer.update(body)
    if "state" in body:
        answer["closed_by"] = answer["user"] if body["state"] == "closed" else None
else:
    items = items[int(parts[-1]) - 1] if parts[-1].isdecimal() else items
    answer = [items] if args.slurp else items
Path(args.state).write_text(json.dumps(state))
if args.jq:
    subprocess.run(["jq", "-r", args.jq], input=json.dumps(answer), text=True, check=True)
elif not args.silent:
    print(json.dumps(answer))
